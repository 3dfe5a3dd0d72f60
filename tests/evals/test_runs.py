"""Whole evals: who answers, outages, records and the command."""

import itertools
import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from stepward import Approval, Client, Unavailable, read
from stepward.cli import build
from stepward.errors import ConfigurationError, Conflict, DatabaseUnavailable, InvalidInput
from stepward.evals import evaluate, load
from stepward.models.migrations import migrate
from stepward.models.store import evals, registry
from stepward.testing import OfflineGemini, answer, fault, hang
from tests.evals.support import LOOK, REFUND, SAY, case, passes
from tests.support.docs import examples
from tests.support.shop import DONE, TICKET, flow, refund_tool, shop


@pytest.fixture(autouse=True)
def gemini(tmp_path, monkeypatch):
    """Stands where the SDK's variables point, so that an eval takes it for the real one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("STEPWARD_HOME", str(tmp_path / "home"))
    with OfflineGemini(lambda request: DONE) as server:
        for name, value in (server.env | {"GEMINI_API_KEY": "dummy"}).items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def client():
    with Client() as client:
        migrate(client.backend.database)
        yield client


def records(client):
    with client.backend.database.read() as tx:
        return evals.records(tx, "shop")


def polite(request):
    return answer(text="Sorry." if "Help" in request.system else "No.")


def test_the_report_says_who_answered(gemini):
    cases = [case("own", SAY), case("other")]
    mixed = passes(flow, cases)
    assert (mixed.live, mixed.answered_by) == (False, {"scripted turns": 1, flow.model: 1})
    assert len(gemini.requests) == 1 and "partly offline" in str(mixed)

    offline = passes(flow, cases, script=polite)
    assert len(gemini.requests) == 1 and offline.usd == 0 and str(offline).endswith("PASSED offline")
    assert [t.trace.replies[0].model for t in offline.trials] == [
        "offline: scripted turns",
        "offline: polite",
    ]

    live = passes(flow, cases, live=True)
    assert len(gemini.requests) == 3 and live.record.live and live.usd > 0 and "offline" not in str(live)


def test_a_stand_in_that_the_variables_point_at_is_not_taken_for_gemini(gemini, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", gemini.env["GEMINI_API_KEY"])
    report = passes(flow, [case()], live=True)
    assert not report.record.live and report.usd == 0 and "stand-in" in str(report)


def test_without_a_key_there_is_no_fallback(monkeypatch):
    monkeypatch.delenv("GEMINI_API_KEY")
    with pytest.raises(ConfigurationError, match="credentials"):
        evaluate(flow, [case()])


def test_a_case_passes_only_if_every_repeat_does():
    texts = itertools.cycle(["yes", "yes", "yes", "no"])

    def flaky(request):
        return answer(text=next(texts))

    cases = [case("flaky", expect={"contains": "yes"}), case("steady", SAY)]
    report = evaluate(flow, cases, script=flaky, repeats=4, threshold=0.5)
    assert [report.pass_power(k) for k in (1, 2, 4)] == [0.875, 0.75, 0.5]
    assert report.passed and report.failed == ["flaky"] and "1 of 4 repeats" in str(report)


def test_a_passing_outage_is_waited_out(gemini):
    gemini.script = [fault(503), DONE]
    assert passes(flow, [case()]).live


@pytest.mark.parametrize(
    ("turn", "patience"), [(fault(400, reason="API_KEY_INVALID"), 3600), (fault(503), 0), (hang(), 0)]
)
def test_a_lasting_outage_is_neither_a_pass_nor_a_failure(gemini, client, monkeypatch, turn, patience):
    monkeypatch.setenv("STEPWARD_MODEL_TIMEOUT", "0.2")
    gemini.script = lambda request: turn
    with Client() as impatient:
        cases = [case(f"c{n}") for n in range(20)]
        report = evaluate(flow, cases, client=impatient, patience=patience, concurrency=2)
    assert (report.verdict, report.failed, len(report.unfinished)) == ("unfinished", [], 20)
    assert len(gemini.requests) <= 4 and records(client) == []


def test_a_real_read_that_is_down_is_an_outage_and_hides_no_failure():
    @read
    def status() -> str:
        """Say how the service is."""
        raise Unavailable("Maintenance")

    cases = [case("down", {"call": "status"}), case("wrong", SAY, expect={"max_words": 0})]
    report = evaluate(shop(status), cases, patience=0)
    assert (report.verdict, report.failed, report.unfinished) == ("failed", ["wrong"], ["down"])


def test_runs_scores_and_the_record_are_kept_and_nothing_else(servers, tmp_path):
    url = servers["postgres"].create_database() if servers else None
    with Client(database_url=url, broker_url=(servers and servers["redis"].url) or None) as client:
        migrate(client.backend.database)
        parking = shop(
            refund_tool([], approval=Approval()), version="v2", on_outcome=lambda ctx, outcome: None
        )
        cases = [
            case("parks", LOOK, REFUND, key="t-1", input=TICKET | {"message": "a\0b"}),
            case("fine", SAY),
        ]
        report = evaluate(parking, cases, client=client)

        (record,) = records(client)
        assert (record.version, record.pass_rate, record.failures) == ("v2", 0.5, {"parks": ("status",)})
        assert (record.prompt_hash, record.live) == (report.release.prompt_hash, False)
        trace = client.run(report.trials[0].outcome.id).trace()
        assert trace.scores == report.trials[0].scores and trace.steps == report.trials[0].trace.steps
        assert trace.outcome.mode == "eval" and trace.release == report.release
        assert client.stats.report().total.runs == 0
        with client.backend.database.read() as tx:
            for table in ("reviews", "deliveries", "work", "writes", "flows", "workers"):
                assert tx.value(f"SELECT count(*) FROM stepward_{table}") == 0


def test_a_live_failure_blocks_promotion_until_a_live_pass_of_the_whole_set(gemini, client, tmp_path):
    (tmp_path / "s.jsonl").write_text(
        "\n".join(json.dumps(case(n, expect={"contains": "sorry"})) for n in "ab")
    )
    cases = load("s.jsonl")
    with client.backend.database.write() as tx:
        registry.publish(tx, flow.interface(), flow.release(""))
    release = evaluate(flow, cases, client=client).release.id
    gemini.script = polite
    passes(flow, cases, client=client, script=polite)
    passes(flow, cases.only(["a"]), client=client)
    passes(flow, [case("another set")], client=client)
    with pytest.raises(Conflict, match="failed"):
        client.releases.promote("shop", release, by="me")
    passes(flow, cases, client=client)
    client.releases.promote("shop", release, by="me")
    assert [record.passed for record in records(client)] == [True, True, True, False]


def test_a_regression_fails_whatever_the_threshold(client):
    cases = [case("sorry", expect={"contains": "sorry"}), case("any")]
    old = passes(flow, cases, client=client, script=polite).release.id
    worse = flow.replace(prompt="Be curt.")
    report = evaluate(worse, cases, client=client, script=polite, against=old, threshold=0)
    assert not report.passed and records(client)[0].regressions == ("sorry",)
    assert passes(worse, cases, client=client, script=polite, release=old).release.id == old
    assert passes(flow, cases, script=polite, against=worse).regressions == []
    with pytest.raises(InvalidInput, match="itself"):
        evaluate(flow, cases, against=flow)
    with pytest.raises(ConfigurationError, match="cannot run the release"):
        evaluate(shop(tools=[]), cases, client=client, release=old)


def test_a_missing_database_is_found_before_any_model_call(gemini):
    with Client() as client, pytest.raises(DatabaseUnavailable):
        evaluate(flow, [case()], client=client)
    assert gemini.requests == []


def test_the_command_reports_to_a_person_to_ci_and_by_its_exit_code(gemini, client, tmp_path):
    loud = {"answer": {"text": "<b>&\x1b[31m\x0b\ufffe"}}
    cases = [
        case("good", SAY, tags=["fast"]),
        case("bad \x1b<", loud, expect={"forbidden": "<b>"}),
        case("live"),
    ]
    (tmp_path / "s.jsonl").write_text("\n".join(map(json.dumps, cases)))

    def run(*options):
        return CliRunner().invoke(build(), ["eval", "s.jsonl", "tests.support.shop", *options])

    result = run("--junit", "out/junit.xml")
    assert result.exit_code == 1 and 'forbidden: "<b>" is in' in result.stdout and "\x1b" not in result.stdout
    suite = ElementTree.parse("out/junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), len(suite.findall("*/failure"))) == ("3", "1", 1)
    run_id = result.stdout.split("stepward runs show ")[1].split()[0]
    assert "forbidden" in CliRunner().invoke(build(), ["runs", "show", run_id]).stdout

    result = run("--tag", "fast", "--json")
    assert result.exit_code == 0 and not json.loads(result.stdout)["recorded"]
    gemini.script = lambda request: fault(401)
    assert run("--threshold", "0.5").exit_code == 3
    assert len(records(client)) == 1


def test_the_manual(tmp_path):
    app, tests = examples("docs/evals.md")
    (tmp_path / "refunds.py").write_text(app)
    (tmp_path / "refunds.yaml").write_text(examples("docs/evals.md", "yaml")[0])
    (tmp_path / "test_refunds.py").write_text(tests)
    try:
        result = CliRunner().invoke(build(), ["eval", "refunds.yaml"])
    finally:
        sys.modules.pop("refunds", None)
    assert result.exit_code == 0 and "2 of 2 passed" in result.stdout
    assert "Nothing was stored" in result.stderr and not (tmp_path / "home").exists()
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
    )
    assert "3 passed" in done.stdout, done.stdout
