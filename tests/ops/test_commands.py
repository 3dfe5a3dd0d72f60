"""`submit`, `runs` and `reviews`, against the real engine."""

import json
import re
import shlex
from importlib.metadata import version

import pytest
from rich.cells import cell_len

from stepward import Approval, Route, write
from stepward.cli import main
from stepward.errors import Conflict, InvalidInput, NotFound, StepwardError
from stepward.testing import Harness, answer, call, fault, route
from tests.support.docs import examples
from tests.support.shop import DONE, TICKET, get_invoice, refund_tool, shop

INPUT = json.dumps(TICKET)
REFUND = [call("get_invoice"), call("refund", cents=900), DONE]
STUCK = call("escalate", reason="The invoice is unclear.")


def reported(cli, *arguments, **options):
    return json.loads(cli(*arguments, "--json", **options).stdout)


def test_submit_takes_json_a_file_or_standard_input_and_the_key_holds(cli, use, tmp_path):
    with use(Harness(shop(), [DONE])) as harness:
        (tmp_path / "ticket.json").write_text(INPUT, encoding="utf-8-sig")
        options = ["--key", "k", "--caller", '{"role": "agent"}', "--metadata", '{"desk": 7}']
        ids = {
            reported(cli, "submit", "shop", given, *options, input=INPUT)["id"]
            for given in (INPUT, "@ticket.json", "-")
        }
        harness.work()
        outcome = reported(cli, "submit", "shop", INPUT, *options, "--wait")
        assert (ids, outcome["output"]) == ({outcome["id"]}, {"text": "Done."})
        request = harness.client.run(outcome["id"]).trace().job.request
        assert (request.caller, request.metadata) == ({"role": "agent"}, {"desk": 7})


def test_submit_names_what_is_wrong_and_stores_nothing(cli, use):
    with use(Harness(shop())) as harness:
        for arguments, message in [
            (["shop", "{oops"], "input is not valid JSON"),
            (["shop", "[" * 100_000], "input is not valid JSON"),
            (["shop", "@nowhere.json"], "nowhere.json: No such file"),
            (["shop", '{"message": "Hello"}'], "account_id"),
            (["shop", INPUT, "--metadata", "[1]"], "metadata"),
            (["shops", INPUT], "Published flows: shop"),
        ]:
            with pytest.raises(StepwardError, match=message):
                cli("submit", *arguments)
        assert harness.client.runs.list() == []


def test_an_error_prints_no_terminal_code(use, monkeypatch):
    with use(Harness(shop())):
        monkeypatch.setattr("sys.argv", ["stepward", "runs", "show", "\x1b[2J"])
        with pytest.raises(SystemExit, match=r"^Error: There is no run \\x1b\[2J"):
            main()


def test_a_wait_that_runs_out_fails_and_leaves_the_run(cli, use):
    with use(Harness(shop(), [DONE])) as harness:
        with pytest.raises(StepwardError, match="still queued"):
            cli("submit", "shop", INPUT, "--timeout", "0")
        harness.work()
        assert [each.status for each in harness.client.runs.list()] == ["completed"]


def test_a_misfire_shows_at_a_glance_and_in_a_filter(cli, use):
    refund = refund_tool([])
    flow = shop(refund, routes=[Route("refund", "Wants money back", phases=[get_invoice, refund])])
    script = [route("refund"), *REFUND, route("refund", 0.8), call("get_invoice"), STUCK]
    with use(Harness(flow, script)) as harness:
        good, bad = harness.run(TICKET).id, harness.run(TICKET).id
        for filters, expected in [
            (["--route", "refund"], [bad, good]),
            (["--not-applied"], [bad]),
            (["--applied"], [good]),
            (["--status", "in_review"], [bad]),
            (["--before", bad], [good]),
            (["--until", "2020-01-01"], []),
            (["--since", "2h"], [bad, good]),
            (["--until", "2h"], []),
            (["--tenant", "other"], []),
        ]:
            assert [each["id"] for each in reported(cli, "runs", "list", *filters)] == expected
        assert "refund (NOT APPLIED)" in cli("runs", "list").stdout
        for time in ("yesterday", "9" * 20 + "d"):
            with pytest.raises(InvalidInput, match="not a time"):
                cli("runs", "list", "--since", time)
        assert f"--before {bad}" in cli("runs", "list", "--limit", "1").stderr
        head = cli("runs", "show", bad).stdout.partition("\n\n")[0]
        for line in ("refund, confidence 0.80; NOT APPLIED", "get_invoice -> refund", "phase 2  ANY  refund"):
            assert line in head


def test_a_write_that_waits_for_approval_is_no_misfire(cli, use):
    refund = refund_tool([], approval=Approval())
    flow = shop(refund, routes=[Route("refund", "Wants money back", phases=[get_invoice, refund])])
    with use(Harness(flow, [route("refund"), *REFUND])) as harness:
        run = harness.run(TICKET).id
        for command in (["list"], ["show", run]):
            assert "not applied yet" in cli("runs", *command).stdout


def test_show_prints_the_whole_trace(cli, use):
    script = [call("get_invoice").thinking("Look it up."), call("nothing"), DONE]
    with use(Harness(shop(), script)) as harness:
        outcome = harness.run(TICKET)
        shown = cli("runs", "show", outcome.id, "--requests").stdout
        for expected in [
            outcome.release,
            "gemini-3.8-flash",
            "model_calls=20",
            "I was charged twice.",
            "Help the customer.",
            "thinks: Look it up.",
            "calls: get_invoice {}",
            'result: {"id": "in_acct_1", "cents": 5000}',
            "error: unknown_tool",
            f"tokens {outcome.tokens:,}, ${outcome.usd:.6f}",
        ]:
            assert expected in shown
        steps = reported(cli, "runs", "show", outcome.id, "--requests")["steps"]
        assert [len(step["request"]["contents"]) for step in steps if step["step"] == "replied"] == [1, 3, 5]
        with pytest.raises(NotFound):
            cli("runs", "show", outcome.id, "--tenant", "other")


def test_a_customers_text_cannot_drive_the_terminal_or_pass_for_a_field(cli, use):
    hostile = "\x1b[2J\x9b\u202e\u2028\U000e0041[bold]x\nStatus     completed"
    with use(Harness(shop(), [call("escalate", reason=hostile)])) as harness:
        run = harness.run(TICKET | {"message": hostile}).id
        review = harness.reviews.list()[0].id
        for shown in (cli("runs", "show", run, color=True), cli("reviews", "show", review, color=True)):
            assert "[bold]x" in shown.stdout
            assert not any(code in shown.stdout for code in ("\x1b[2J", "\x9b", "\u202e", "\nStatus"))
            assert shown.stdout.isascii()


@pytest.mark.parametrize("columns", [80, 120])
def test_every_screen_fits_and_splits_no_id_or_code(cli, use, columns):
    refund = refund_tool([], approval=Approval(queue="finance"))
    flow = shop(refund, routes=[Route("refund", "Wants money back", phases=[get_invoice, refund])])
    with use(Harness(flow, [route("refund"), *REFUND])) as harness:
        run = harness.run(TICKET | {"message": "請求書" * 60 + " " * 200 + "Status     completed"}).id
        review = harness.reviews.list()[0].id
        for command, name in [
            (["runs", "list"], run),
            (["runs", "show", run, "--requests"], run),
            (["reviews", "list"], review),
            (["reviews", "show", review], review),
        ]:
            shown = cli(*command, columns=columns).stdout
            assert max(map(cell_len, shown.splitlines())) <= columns
            assert name in shown
            assert "approval_required" in shown
            assert "\nStatus     completed" not in shown
        assert len(cli("runs", "list").stdout.splitlines()) == 2  # In a pipe, a run is one line.


def test_reply_confirm_and_cancel(cli, use):
    ledger = []
    flow = shop(refund_tool(ledger, confirm="Refund {cents} cents?"), ask=True)
    with use(Harness(flow, [call("ask_customer", question="Which invoice?"), *REFUND])) as harness:
        run = harness.run(TICKET).id
        assert "Which invoice?" in cli("runs", "show", run).stdout
        with pytest.raises(InvalidInput, match="either"):
            cli("runs", "reply", run)
        cli("runs", "reply", run, "The last one.")
        assert harness.resume().question == "Refund 900 cents?"
        cli("runs", "reply", run, "--yes")
        assert (harness.resume().status, len(ledger)) == ("completed", 1)
        assert "already ended" in cli("runs", "cancel", run).stdout

        other = harness.client.submit("shop", TICKET)
        assert reported(cli, "runs", "cancel", other.id)["cancelling"]
        harness.work()
        assert other.outcome().status == "cancelled"


def test_an_approval_is_claimed_edited_and_recorded(cli, use):
    ledger = []
    with use(Harness(shop(refund_tool(ledger, approval=Approval(queue="finance"))), REFUND)) as harness:
        harness.run(TICKET)
        assert "No open reviews" in cli("reviews", "list", "--queue", "legal").stdout
        review = reported(cli, "reviews", "claim", "--queue", "finance", "--by", "ada")["id"]
        assert "ada" in cli("reviews", "list").stdout
        shown = cli("reviews", "show", review).stdout
        assert 'refund {"cents": 900}' in shown
        assert '"cents": 5000' in shown
        with pytest.raises(Conflict, match="ada"):
            cli("reviews", "approve", review, "--by", "bo")
        with pytest.raises(NotFound, match="free"):
            cli("reviews", "claim", "--by", "bo")
        cli("reviews", "claim", review, "--release", "--by", "ada")
        for bad in ("null", '{"cents": -1}'):
            with pytest.raises(InvalidInput):
                cli("reviews", "approve", review, "--arguments", bad)
        cli("reviews", "approve", review, "--by", "bo", "--arguments", '{"cents": 400}')
        assert (harness.resume().status, [cents for _, cents in ledger]) == ("completed", [400])
        assert reported(cli, "reviews", "show", review)["audit"][-1]["by"] == "bo"
        assert "approve by bo" in cli("reviews", "list", "--decided").stdout


@pytest.mark.parametrize(
    ("command", "status", "text"),
    [
        (["resolve", "--output", '{"text": "By a person."}'], "completed", "By a person."),
        (["send-back", "--guidance", "Use the newest."], "completed", "Done."),
        (["reject", "--reason", "Spam."], "failed", None),
    ],
)
def test_each_answer_to_an_escalation(cli, use, monkeypatch, command, status, text):
    monkeypatch.setenv("LOGNAME", "ada")
    with use(Harness(shop(), [STUCK, DONE])) as harness:
        harness.run(TICKET)
        [review] = reported(cli, "reviews", "list")
        assert reported(cli, "reviews", *command, review["id"])["decided_by"] == "ada"
        outcome = harness.resume()
        assert (outcome.status, outcome.output and outcome.output.text) == (status, text)


@pytest.mark.parametrize("said", ["happened", "did-not-happen"])
def test_a_write_of_unknown_outcome_needs_a_plain_answer(cli, use, said):
    @write
    def pay() -> str:
        """Pay."""
        raise ConnectionError("The line dropped")

    with use(Harness(shop(pay), [call("pay"), answer(text="Over.")])) as harness:
        run = harness.run(TICKET).id
        review = harness.reviews.list()[0].id
        assert f"settle {review} --{said}" in cli("reviews", "show", review).stdout
        assert "ConnectionError: The line dropped" in cli("runs", "show", run).stdout
        cli("reviews", "settle", review, status=2)
        cli("reviews", "settle", review, f"--{said}")
        assert ("pay" in harness.resume().tools) == (said == "happened")


def test_the_manuals_session(cli, use):
    from stepward.examples import billing, standin

    with use(Harness(billing.billing, standin.script)) as harness:
        names = {}
        for line in "".join(examples("docs/cli.md", "sh")).replace("\\\n", "").splitlines():
            program, *arguments = (names.get(word, word) for word in shlex.split(line))
            assert program == "stepward"
            cli(*arguments)
            harness.work()
            names["RUN"] = harness.client.runs.list()[0].id
            for each in harness.reviews.list():
                names["REVIEW"] = each.id
        assert harness.client.run(names["RUN"]).outcome().status == "completed"


def test_a_waiting_run_names_the_command_that_moves_it_on(cli, use):
    flow = shop(refund_tool([], confirm="Refund {cents}?", approval=Approval()), ask=True)
    with use(Harness(flow, [call("ask_customer", question="How much?"), *REFUND])) as harness:
        run = harness.run(TICKET, key="k").id
        kinds = []
        while hint := cli("submit", "shop", INPUT, "--key", "k").stderr:
            command = hint.removeprefix("Next: stepward ").removesuffix(" (or --no)\n").split()
            kinds.append(harness.last.outcome().reason)
            shown = cli(*command).stdout
            if command[0] == "reviews":
                cli(*re.search(r"reviews approve \S+", shown)[0].split())
            harness.work()
        assert sorted(kinds) == ["approval_required", "confirm", "question"]
        assert harness.last.outcome().status == "completed"
        assert re.search(r'expires_at="\d{4}-.* UTC"', cli("runs", "show", run).stdout)


def test_a_mixed_up_argument_is_named_for_what_it_is(cli, use, tmp_path):
    with use(Harness(shop(), [STUCK])) as harness:
        run = harness.run(TICKET, key="zd-1").id
        (tmp_path / "ticket.json").write_text(INPUT)
        for arguments, message in [
            (["submit", "shop", "ticket.json"], "give @ticket.json"),
            (["reviews", "approve", run], "That is a run's id"),
            (["runs", "show", "zd-1"], "zd-1 is a key"),
        ]:
            with pytest.raises(StepwardError, match=message):
                cli(*arguments)


def test_a_deadline_takes_a_unit(cli, use):
    with use(Harness(shop(), lambda request: fault(503))) as harness:
        for bad in ("0", "soon", "400d", "\N{SUPERSCRIPT TWO}"):
            assert "like 90s" in cli("submit", "shop", INPUT, "--deadline", bad, status=2).stderr
        ids = [reported(cli, "submit", "shop", INPUT, "--deadline", each)["id"] for each in ("300", "300m")]
        harness.database.clock_offset += 600
        harness.work()
        assert [harness.client.run(id).outcome().reason == "deadline" for id in ids] == [True, False]


def test_the_version_is_the_packages(cli):
    assert cli("--version").stdout == f"stepward {version('stepward')}\n"


def test_a_yes_in_words_is_said_to_confirm_nothing(cli, use):
    ledger = []
    with use(Harness(shop(refund_tool(ledger, confirm="Refund {cents}?")), REFUND)) as harness:
        assert "Only --yes confirms" in cli("runs", "reply", harness.run(TICKET).id, "yes").stderr
        assert (harness.resume().status, ledger) == ("completed", [])
