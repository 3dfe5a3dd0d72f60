"""The commands in docs/ticket-files.md, run on an export from each helpdesk."""

import argparse
import json
import re
import shlex
from pathlib import Path

import pytest
from pydantic import BaseModel

from stepward.errors import InvalidInput
from stepward.producers.tickets import Mapping, open_tickets, read_tickets

EXPORTS = Path(__file__).parent / "data" / "exports"
PAGE = (Path(__file__).parents[1] / "docs" / "ticket-files.md").read_text(encoding="utf-8")
EXPECTED = json.loads((EXPORTS / "expected.json").read_text(encoding="utf-8"))
DOCUMENTED_AS = {
    "01": "zendesk.json",
    "02": "zendesk.json",
    "03": "freshdesk.csv",
    "04": "freshdesk.csv",
    "05": "freshdesk.csv",
    "06": "jira.csv",
    "07": "jira-fr.csv",
    "08": "intercom.json",
    "09": "helpscout.json",
}


class Ticket(BaseModel):
    account_id: str
    user_id: str
    message: str
    locale: str | None = None


SCHEMA = Ticket.model_json_schema()


def documented_mappings():
    parser = argparse.ArgumentParser()
    parser.add_argument("file")
    for flag in ("--map", "--set", "--html"):
        parser.add_argument(flag, action="append")
    for flag in ("--key", "--rows", "--encoding"):
        parser.add_argument(flag)
    commands = re.findall(r"^stepward batch run billing (.+)", PAGE.replace("\\\n", ""), re.MULTILINE)
    parsed = [vars(parser.parse_args(shlex.split(command))) for command in commands]
    return {flags.pop("file"): Mapping.from_flags(**flags) for flags in parsed}


def export(number):
    return next(EXPORTS.glob(f"{number}_*"))


def documented(number):
    return open_tickets(export(number), SCHEMA, documented_mappings()[DOCUMENTED_AS[number]])


def test_every_documented_command_is_tested():
    assert set(documented_mappings()) == set(DOCUMENTED_AS.values())


@pytest.mark.parametrize("number", DOCUMENTED_AS)
def test_the_documented_command_gives_the_expected_tickets(number):
    rows = list(documented(number))
    tickets = {row.key: row.input for row in rows if row.input}

    assert list(tickets) == [ticket["ticket_id"] for ticket in EXPECTED]
    assert len(rows) == (7 if number == "02" else 5)
    assert "slow payer" not in repr(rows)
    for expected in EXPECTED:
        ticket = tickets[expected["ticket_id"]]
        assert ticket["message"].startswith(expected["message"])
        history = ticket["message"].removeprefix(expected["message"])
        assert re.fullmatch(r"|\n+(On Thu|Am 04)[^\r]*", history)
        assert {**ticket, "ticket_id": expected["ticket_id"], "message": expected["message"]} == expected


def test_a_deleted_ticket_is_rejected_and_a_repeated_one_is_passed_on():
    rows = list(documented("02"))
    assert [row.key for row in rows] == ["1041", "1042", "1043", "1043", "1040", "1044", "1045"]
    assert [(row.number, row.reason) for row in rows if row.reason] == [
        (5, "the ticket was deleted in the helpdesk")
    ]


def test_an_export_without_messages_is_refused_with_its_columns():
    mapping = Mapping.from_flags(map=["account_id=Account ID [txt]", "user_id=Requester external id"])
    with pytest.raises(InvalidInput, match=r"(?s)No column for message.*'Subject'.*'Plan \[list\]'"):
        read_tickets(export("10"), SCHEMA, mapping)


def test_a_refusal_suggests_the_flag():
    with pytest.raises(InvalidInput, match=re.escape("--map account_id='Custom field (Account ID)'?")):
        read_tickets(export("06"), SCHEMA)


def test_the_choices_are_there_for_a_preview():
    tickets = documented("05")
    assert tickets.description == "text separated by tabs, header in row 1"
    assert tickets.key_source == "Ticket ID"
    assert tickets.sources == {
        "account_id": "Account ID",
        "user_id": "Unique external ID",
        "message": "Description",
        "locale": "Language",
    }
    assert [row.number for row in tickets] == [row.number for row in tickets] == [2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    "source", ["comments", "comments[].body", "comments[1]", "length(id) || abs(comments)"]
)
def test_a_careless_source_leaks_no_private_note(source):
    mapping = Mapping.from_flags(map=[f"message={source}"], set=["account_id=a", "user_id=u"])
    try:
        shown = repr(list(read_tickets(export("01"), SCHEMA, mapping)))
    except InvalidInput as error:
        shown = str(error)
    assert "slow payer" not in shown


def test_the_python_example_runs(tmp_path, monkeypatch, capsys):
    (tmp_path / "freshdesk.csv").write_bytes(export("03").read_bytes())
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], {"Ticket": Ticket})
    assert "Ticket ID" in capsys.readouterr().out
    assert (tmp_path / "rejected.xlsx").exists()
