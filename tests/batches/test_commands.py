"""The commands as people type them, in the test's own process."""

import json
import re
import shlex

import pytest
from typer.testing import CliRunner

from stepward import InvalidInput
from stepward.cli import build
from stepward.examples import standin
from stepward.examples.billing import billing
from stepward.examples.refunds import refunds
from stepward.producers.batches import Batches
from tests.batches.test_results import read
from tests.support.docs import examples
from tests.test_ticket_files_exports import DOCUMENTED_AS, EXPECTED, export

pytestmark = pytest.mark.parametrize("servers", ["sqlite"], indirect=True)
APP = build()


@pytest.fixture
def cli(site, tmp_path, monkeypatch):
    """Whoever waits for a batch finds that the worker has been at it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STEPWARD_HOME", str(tmp_path))
    for name in ("APP", "DATABASE_URL", "BROKER_URL"):
        monkeypatch.delenv(f"STEPWARD_{name}", raising=False)
    wait = Batches.wait

    def work_then_wait(*arguments, **options):
        site.work()
        return wait(*arguments, **options)

    monkeypatch.setattr(Batches, "wait", work_then_wait)

    def cli(line, status=0):
        words = shlex.split(line.removeprefix("stepward batch "))
        done = CliRunner().invoke(APP, ["batch", *words], catch_exceptions=False, env={"COLUMNS": "120"})
        assert done.exit_code == status, done.output
        return json.loads(done.stdout) if "--json" in words else done.output

    return cli


def test_each_helpdesks_command_gives_the_expected_tickets(site, cli, tmp_path):
    site.deploy(billing)
    site.gemini.script = standin.script
    lines = [block.replace("\\\n", "") for block in examples("docs/ticket-files.md", "sh")]
    for number, name in DOCUMENTED_AS.items():
        (line,) = (line for line in lines if f" {name} " in line)
        cli(line.replace(name, shlex.quote(str(export(number)))) + " --out out.jsonl")
        rows = read(tmp_path / "out.jsonl")
        assert [row["key"] for row in rows if row["run_id"]] == [each["ticket_id"] for each in EXPECTED]
        unrun = [row["status"] for row in rows if not row["run_id"]]
        assert unrun == (["duplicate", "rejected"] if number == "02" else [])
    with site.database.read() as tx:
        assert not tx.value("SELECT count(*) FROM stepward_runs WHERE input LIKE '%slow payer%'")
    with pytest.raises(InvalidInput, match=r"(?s)No column for message.*'Subject'"):
        cli(f"run billing {shlex.quote(str(export('10')))}")


def test_the_manuals_other_examples_run(site, cli, tmp_path, capsys):
    site.deploy(refunds)
    site.gemini.script = standin.script
    (tmp_path / "tickets.csv").write_text(examples("docs/batches.md", "csv")[0])
    exec(examples("docs/batches.md")[0], scope := {})
    assert "1043 rejected" in capsys.readouterr().out
    assert len(read(tmp_path / "results.xlsx")) == 4

    diff, stored = examples("docs/batches.md", "text")
    other = cli("run refunds tickets.csv --live --json")["id"]
    shown = cli(diff.replace("BATCH_A", scope["batch"].id).replace("BATCH_B", other))
    assert re.search(r"Compared +3 tickets", shown) and (tmp_path / "changes.xlsx").exists()
    cli(stored)
    in_review = [row.key for row in site.batches.results(other) if row.status == "in_review"]
    assert [row["key"] for row in read(tmp_path / "again.csv")] == in_review
    assert "kept, 0 new" in cli(stored)


def test_a_batch_is_steered_from_the_command_line(site, cli, tmp_path):
    site.file("hello", "fail", *"abcd")
    id = cli("run shop tickets.csv --no-wait --json")["id"]
    assert f"stepward batch resume {id}" in cli(f"pause {id}")
    assert "0 of 6 runs done" in cli("run shop tickets.csv", status=3)
    assert cli(f"resume {id} --max-usd 0.0001 --wait --json", status=3)["state"] == "capped"
    assert cli(f"cancel {id} --by desk --json")["counts"] == {"cancelled": 5, "completed": 1}
    assert "5 rows to run again" in cli(f"retry {id}")
    assert "5 completed, 1 failed" in cli(f"resume {id} --no-cap --out out.csv")
    assert cli(f"export {id} --out out.xlsx --json")["rows"] == len(read(tmp_path / "out.csv")) == 6
    assert cli("list --json") == [cli(f"status {id} --json")]
    assert "6/6" in cli("list") and "No batches" in cli("list --tenant other")


def test_a_diff_shows_both_sides(site, cli):
    a = site.run(site.file("hello", "pay 5"))
    b = site.run(site.file("bye", "pay 6"), new=True)
    shown = cli(f"diff {a.id} {b.id}")
    assert '- text: "hello"' in shown and 'pay {"cents": 5} -> pay {"cents": 6}' in shown


def test_a_tickets_text_cannot_drive_the_terminal(site, cli):
    file = site.file("\x1b[2J[bold]hello")
    file.write_text(file.read_text() + "\x1b[2J,acct_2,\n")
    shown = cli("run shop tickets.csv --preview")
    assert "\x1b" not in shown and "[bold]hello" in shown and "Nothing was run" in shown


def test_mistakes_are_refused_before_anything_is_paid_for(site, cli):
    site.file("hello")
    for flags, error in {
        "tickets.csv --out tickets.csv": "would replace the tickets",
        "tickets.csv --out out.pdf": "xlsx",
        "tickets.csv --out nowhere/out.csv": "nowhere",
        "tickets.csv --out out.csv --no-wait": "needs the command to wait",
        "tickets.csv --status failed": "need --from-runs",
        "--from-runs --key id": "are for files",
        "": "Give a file",
    }.items():
        with pytest.raises(InvalidInput, match=error):
            cli(f"run shop {flags}")
    assert site.batches.list() == []


def test_the_command_says_when_there_is_no_worker(site, cli):
    site.file("hello")
    with site.database.write() as tx:
        tx.run("DELETE FROM stepward_workers")
    assert "No worker has the flow shop" in cli("run shop tickets.csv --no-wait")
