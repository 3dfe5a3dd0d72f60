"""Files as people save them give the same tickets, or a message that names the cause."""

import csv
import json
import re
import tracemalloc
import zipfile
from datetime import datetime

import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from stepward.errors import InvalidInput
from stepward.producers.tickets import Mapping, Row, delimited, documents, open_tickets, text, workbooks


class Ticket(BaseModel):
    account_id: str
    message: str
    locale: str | None = None


SCHEMA = Ticket.model_json_schema()
HEADER = "id,account_id,message\n"
CLEAN = HEADER + '1,007,"Grüße, £5\nback"\n2,008,Thanks\n'
TICKETS = [
    ("1", {"account_id": "007", "message": "Grüße, £5\nback"}),
    ("2", {"account_id": "008", "message": "Thanks"}),
]
OBJECTS = [{"id": int(key), **ticket} for key, ticket in TICKETS]
ONE, TWO = map(json.dumps, OBJECTS)


@pytest.fixture
def load(tmp_path):
    def load(content, name="tickets.csv", **flags):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return open_tickets(path, SCHEMA, Mapping.from_flags(**flags))

    return load


@pytest.fixture
def workbook(tmp_path):
    def workbook(sheets):
        path = tmp_path / "book.xlsx"
        with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
            for name, rows in sheets.items():
                sheet = book.add_worksheet(name)
                for r, row in enumerate(rows):
                    for c, cell in enumerate(row):
                        if isinstance(cell, tuple):
                            sheet.write(r, c, cell[0], book.add_format({"num_format": cell[1]}), *cell[2:])
                        else:
                            sheet.write(r, c, cell)
        return path.read_bytes()

    return workbook


def tickets(rows):
    return [(row.key, row.input or row.reason) for row in rows]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("ü", "u\u0308").replace(" £", "\xa0£"),
        CLEAN.replace(HEADER, " ID ,Account-Id,MESSAGE:\n"),
        CLEAN + "\n  \n,,\n",
        f"```csv\n{CLEAN}```\n",
        'Tickets, December\n"Exported" by us\n\n,Customer,\n' + CLEAN,
        'sep=;\nid;account_id;message\n1;007;"Grüße, £5\nback"\n2;008;Thanks\n',
        'id|account_id|message|\n1|007|"Grüße, £5\nback"|\n2|008|Thanks|\n',
        'id, account_id, message, locale\n1, 007, "Grüße, £5\nback"\n2, 008 , Thanks\n',
        ',id,account_id,message\n0,1,007,"Grüße, £5\nback"\n1,2,008,Thanks\n',
        'id\tlocale\taccount_id\tmessage\n1\t\t007\t"Grüße, £5\nback"\n2\t\t008\tThanks\n',
    ],
)
def test_delimited_text_as_people_save_it(load, content):
    assert tickets(load(content)) == TICKETS


@pytest.mark.parametrize(
    "content",
    [
        f"{ONE}\n{TWO}\n",
        f"// export\r\n{ONE}\r\n\r\n{TWO}",
        f"{ONE}\n{TWO}\n".encode("utf-16"),
        f"[\n{ONE},\n{TWO}\n]",
        f"[{ONE}]\n[{TWO}]\n",
        "\n".join(json.dumps(ticket, indent=2) for ticket in OBJECTS),
        json.dumps({"tickets": OBJECTS, "message": "ok"}),
        json.dumps({"_embedded": {"conversations": OBJECTS}}, indent=1),
        f'{{"data": [{ONE}]}}\n{{"data": [{TWO}]}}\n{{"data": []}}\n',
        f"{ONE}\n{TWO.replace('account_id', 'Account ID')}\n",
        f"{ONE}\n{TWO}\n".replace('"id": 1', '"id": 1.0'),
    ],
)
@pytest.mark.parametrize("name", ["tickets.json", "tickets.txt"])
def test_json_as_people_save_it(load, content, name):
    assert tickets(load(content, name)) == TICKETS


def test_another_encoding_is_named_and_never_guessed(load):
    with pytest.raises(InvalidInput, match=r"line 2 has the byte 0xFC.*--encoding windows-1252"):
        load(CLEAN.encode("cp1252"))
    assert tickets(load(CLEAN.encode("cp1252"), encoding="cp1252")) == TICKETS


@pytest.mark.parametrize(
    ("content", "name", "flags", "message"),
    [
        ("", "a.csv", {}, "is empty"),
        (b"\xef\xbb\xbf", "a.csv", {}, "is empty"),
        ("\n\n", "a.json", {}, "is empty"),
        (b"\x1f\x8b\x08", "a.csv", {}, "compressed"),
        (b"\xd0\xcf\x11\xe0", "a.xls", {}, "old or password-protected"),
        (b"PK\x03\x04cut", "a.xlsx", {}, "not a readable xlsx"),
        ("Report\nid;account_id;subject\n1;2;3", "a.csv", {}, "columns are: 'id', 'account_id', 'subject'"),
        (HEADER + '1,a,"open\n2,b,"next"\n3,c,x\n', "a.csv", {}, "Row 2 .* opens a quote"),
        (HEADER + "1,a,x\n" * 50 + '1,a,"cut\noff', "a.csv", {}, "Row 52 .* opens a quote"),
        pytest.param(
            (HEADER + "1,a,x\n" * 50_000).encode() + b"\xe9\n", "a.csv", {}, "line 50002", id="late"
        ),
        ("Account ID,account-id,message\n", "a.csv", {}, "could be 'Account ID' or 'account-id'"),
        (CLEAN, "a.csv", {"map": ["locale=Langauge"]}, "Nothing matches --map locale=Langauge"),
        (CLEAN, "a.csv", {"key": "ref"}, "Nothing matches --key ref"),
        (CLEAN, "a.csv", {"map": ["body=message"]}, "fields are account_id, message, locale"),
        (CLEAN, "a.csv", {"map": ["message"]}, "FIELD=SOURCE"),
        (CLEAN, "a.csv", {"map": ["locale=id"], "set": ["Locale=en"]}, "given twice"),
        (CLEAN, "a.csv", {"rows": "tickets"}, "--rows applies to JSON and xlsx"),
        (CLEAN, "a.csv", {"encoding": "klingon"}, "not a known encoding"),
        (f"[{ONE},\n{TWO}", "a.json", {}, "not valid JSON .*line 2"),
        pytest.param("[" * 100_000, "a.json", {}, "not valid JSON", id="deep"),
        ('{"id": 1, "body": "x", "items": []}', "a.json", {}, "No column for account_id"),
        ("[1, 2]", "a.json", {}, "not a JSON object"),
        (f"[{ONE}]", "a.json", {"map": ["message=parts[?a=="]}, "not valid JMESPath"),
        (f"[{ONE}]", "a.json", {"map": ["message=nope(id)"]}, "not valid JMESPath"),
        (f"[{ONE}]", "a.json", {"map": ["locale=user.locale"]}, "Nothing matches --map locale=user.locale"),
        (f'{{"comments": [{ONE}]}}', "a.json", {}, "If the tickets are in comments, say so with --rows"),
        (f'{{"data": [{ONE}], "items": [{TWO}]}}', "a.json", {}, "could be data or items"),
        (f'{{"data": [{ONE}]}}', "a.json", {"rows": "tickets"}, "the lists are: data"),
    ],
)
def test_a_file_is_refused_before_any_row(load, content, name, flags, message):
    with pytest.raises(InvalidInput, match=message):
        load(content, name, **flags)


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(InvalidInput, match="No such file"):
        open_tickets(tmp_path / "nope.csv", SCHEMA)
    with pytest.raises(InvalidInput, match="folder"):
        open_tickets(tmp_path, SCHEMA)


def test_bad_rows_have_their_spreadsheet_number_and_the_rest_run(load):
    rows = load(
        HEADER + '1,a,"two\nlines"\n\n2,b,one, two\n3,c\n4,,x\n5,e,"Team" plan\n'
        "id,account_id,message\n6,3.82114E+13,x\n7,g,#NAME?\n,h,x\n8,i,fine\n",
        key="id",
    )
    assert [(row.number, row.reason and row.reason.split(";")[0]) for row in rows] == [
        (2, None),
        (4, "it has 4 cells and the header has 3"),
        (5, "it has 2 cells and the header has 3"),
        (6, "account_id is empty"),
        (7, "its quotes do not pair up"),
        (8, "it repeats the header"),
        (9, "account_id: '3.82114E+13' is an id that was rewritten as a number"),
        (10, "message: a spreadsheet replaced the value with #NAME?"),
        (11, "the key (id) is empty"),
        (12, None),
    ]


def test_bad_json_lines_have_their_line_number(load):
    half = json.dumps({"account_id": "a", "message": "cut \ud83d"})
    rows = list(load(f'{{"id": \n{ONE}\n\n[1]\n{half}\n{TWO}\n', "a.jsonl"))
    assert [(row.number, bool(row.input)) for row in rows] == [
        (1, False),
        (2, True),
        (4, False),
        (5, False),
        (6, True),
    ]


def test_a_field_that_only_late_tickets_have(load):
    lines = ['{"message": "x"}'] * 300 + ['{"message": "x", "org": {"ref": 7}, "Locale": "de"}']
    *early, last = load("\n".join(lines), "a.jsonl", map=["account_id=org.ref"])
    assert {row.reason for row in early} == {"account_id (org.ref) is empty"}
    assert last.input == {"account_id": "7", "message": "x", "locale": "de"}


def test_an_optional_source_may_be_null_throughout(load):
    content = json.dumps([{**ticket, "user": {"locale": None}} for ticket in OBJECTS])
    assert tickets(load(content, "a.json", map=["locale=user.locale"])) == TICKETS


def test_json_names_that_are_not_expressions(load):
    content = json.dumps([{"Account ID": "a", "body.text": "x", "Ticket-No": 5}])
    flags = {"map": ["account_id=account id", "message=body.text"], "key": "ticket-no"}
    assert tickets(load(content, "a.json", **flags)) == [("5", {"account_id": "a", "message": "x"})]


def test_which_column_is_the_key(load):
    assert load("id,Ticket ID,account_id,message\n").key_source == "Ticket ID"
    assert load("id,message\n", map=["account_id=id"]).key_source is None
    assert list(load("id,account_id,message\n1,a,x", key="")) == [
        Row(2, None, {"account_id": "a", "message": "x"})
    ]


@pytest.mark.parametrize("key", ["1.041E+03", "1,041E+03", "1041.0", "1,041", "1.041", "1\u202f041"])
def test_a_key_that_a_spreadsheet_rewrote_never_passes_for_a_new_ticket(load, key):
    rewritten, wide = load(f'{HEADER}"{key}",a,x\n１０４１,a,x\n')
    assert "rewritten as a number" in rewritten.reason
    assert wide.key == "1041"


def test_a_single_column_with_constants(load):
    rows = load("text\nOne; two\nThree|four\n", map=["message=text"], set=["account_id=007"])
    assert [row.input for row in rows] == [
        {"account_id": "007", "message": "One; two"},
        {"account_id": "007", "message": "Three|four"},
    ]


def test_a_file_with_no_rows(load):
    assert list(load(HEADER)) == list(load("[]", "a.json")) == list(load('{"tickets": []}', "a.json")) == []


def test_a_cell_longer_than_the_csv_module_allows(load):
    (row,) = load(HEADER + "1,a," + "é" * 600_000)
    assert row.input["message"] == "é" * 600_000


def test_the_limits(load, workbook, monkeypatch):
    monkeypatch.setattr(documents, "MAX_TEXT", 10)
    with pytest.raises(InvalidInput, match="Convert it to JSON Lines"):
        load(f"[{ONE}]", "a.json")
    monkeypatch.setattr(workbooks, "MAX_UNPACKED", 10)
    with pytest.raises(InvalidInput, match="unpacks to over"):
        load(workbook({"A": []}))
    with pytest.raises(InvalidInput, match=r"Row 2 .* a cell of over 16 MB"):
        load(HEADER + "1,a," + "x" * (delimited.MAX_CELL + 1))
    monkeypatch.setattr(text, "MAX_TEXT", 10)
    with pytest.raises(InvalidInput, match="a line of over"):
        load("x" * 100)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_file_is_never_held_whole(tmp_path, name):
    message = "x" * 10_000
    line = f"1,a,{message}" if name == "a.csv" else json.dumps({"account_id": "a", "message": message})
    path = tmp_path / name
    path.write_text(HEADER * (name == "a.csv") + f"{line}\n" * 2000)
    tracemalloc.start()
    try:
        assert sum(1 for row in open_tickets(path, SCHEMA) if row.input) == 2000
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 3
    finally:
        tracemalloc.stop()


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.text("a,;\t|\"' \n\\é🙏"), min_size=1, max_size=5), st.sampled_from(",;\t|"))
def test_whatever_the_csv_module_writes_is_read_back(tmp_path_factory, bodies, delimiter):
    path = tmp_path_factory.mktemp("csv") / "a.csv"
    messages = [f"<{body}>" for body in bodies]
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(
            [("message", "account_id"), *((m, "a") for m in messages)]
        )
    assert [row.input["message"] for row in open_tickets(path, SCHEMA)] == messages


def test_workbook_cells_are_what_the_sheet_shows(load, workbook):
    rows = [
        ["Tickets"],
        [],
        [None, "id", "account_id", "message"],
        [None, 1, (7310, "000000"), "a\r\nb"],
        [None, 2, (12345, "000\\-000"), datetime(2026, 12, 3)],
        [],
        [None, 3, 38211400550417, 0.1 + 0.2],
        [None, 4, 1234567890123456789, "x"],
        [None, 5, "a", ("=-refund", "General", "#NAME?")],
    ]
    found = list(load(workbook({"Notes": [["Read me"]], "Data": rows})))
    assert [(row.number, row.key, *row.input.values()) for row in found[:3]] == [
        (4, "1", "007310", "a\nb"),
        (5, "2", "012-345", "2026-12-03"),
        (7, "3", "38211400550417", "0.3"),
    ]
    assert "lost digits" in found[3].reason
    assert "#NAME?" in found[4].reason


def test_tickets_on_two_sheets_need_a_choice(load, workbook):
    content = workbook({name: [["account_id", "message"], ["a", name]] for name in ("May", "June")})
    with pytest.raises(InvalidInput, match="several sheets: 'May', 'June'"):
        load(content)
    assert [row.input["message"] for row in load(content, rows="june")] == ["June"]
    with pytest.raises(InvalidInput, match="sheets are: May, June"):
        load(content, rows="July")


def test_a_workbook_that_understates_its_size_loses_no_row(load, workbook, tmp_path):
    workbook({"A": [["account_id", "message"], ["a", "x"], ["b", "y"]]})
    with zipfile.ZipFile(tmp_path / "book.xlsx") as old, zipfile.ZipFile(tmp_path / "new.zip", "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb'<dimension ref="[^"]*"', b'<dimension ref="A1"', old.read(name)))
    assert [row.input["message"] for row in load((tmp_path / "new.zip").read_bytes())] == ["x", "y"]
