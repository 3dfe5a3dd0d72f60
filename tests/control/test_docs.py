"""The manual's examples, as a reader would run them."""

import os
import re
import shlex
import sys
from functools import partial
from types import SimpleNamespace

import httpx
import pytest

from stepward.controller import replies
from stepward.models.runs import Status
from stepward.testing import answer, call, conversation
from tests.ops.support import logged, two_ports
from tests.support.docs import ROOT, examples
from tests.support.fleet import Fleet
from tests.support.waiting import until

SUPPORT, FIRST_TEST, PRODUCER = examples("docs/first-flow.md")
TICKET = {"account_id": "acct_1", "message": "Help."}


@pytest.fixture(autouse=True)
def readers_folder(tmp_path, monkeypatch):
    (tmp_path / "support.py").write_text(SUPPORT)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name in [name for name in os.environ if name.startswith("STEPWARD_")]:
        monkeypatch.delenv(name)
    yield
    sys.modules.pop("support", None)


def run(*blocks):
    names = {"__name__": "example"}
    for block in blocks:
        exec(compile(block, "example", "exec"), names)
    return SimpleNamespace(**names)


def test_the_first_test_passes():
    run(FIRST_TEST).test_a_large_refund_waits_for_a_person()


def test_the_first_flow_runs_from_the_command_line_and_from_python(tmp_path):
    def second(request):
        return call("refund", cents=4900) if "cancelled" in request.input["message"] else answer(text="Yes.")

    script = conversation(call("get_invoice"), second, answer(text="Refunded."))
    with Fleet(tmp_path, "support", script) as fleet:
        fleet.start_worker()
        (session,) = examples("docs/first-flow.md", "sh")
        submit, listing, approve, show = (shlex.split(line)[1:] for line in session.splitlines())
        run_id = re.search(r"run_\w+", fleet.cli(*submit).stdout)[0]
        fleet.cli(*approve[:-1], re.search(r"rev_\w+", fleet.cli(*listing).stdout)[0])
        until(lambda: fleet.client.run(run_id).outcome().status == "completed", 60, fleet.log)
        assert "Refunded 4900 cents of in_acct_1." in fleet.cli(*show[:-1], run_id).stdout
        assert fleet.spawn("-c", PRODUCER).wait(120) == 0
        assert "completed text='Yes.'" in fleet.log()


@pytest.mark.parametrize("page", ["routing", "reviews", "outcomes"])
def test_a_page_that_asserts_its_own_claims(page):
    run(*examples(f"docs/{page}.md"))


def test_the_testing_page(tmp_path, monkeypatch):
    page = run(*examples("docs/testing.md"))
    page.test_no_refund_is_larger_than_the_invoice()
    page.test_an_outage_is_waited_out()
    page.test_each_account_gets_its_own_invoice()
    page.test_through_a_real_worker(tmp_path, monkeypatch)


def test_the_guards_of_the_tools_page(play):
    page = run(*examples("docs/tools.md"))
    script = [call("get_invoice"), call("get_payments", invoice_id="in_acct_1")]
    harness = play(page.guarded, *script, answer(text="It is refunded."), answer(text="You paid twice."))
    assert harness.run(TICKET, caller={"accounts": []}).status == "blocked"
    outcome = harness.run(TICKET, caller={"accounts": ["acct_1"]})
    assert (outcome.output.text, outcome.tools) == ("You paid twice.", ("get_invoice", "get_payments"))


def test_the_lifespan_of_the_tools_page(play, monkeypatch):
    billing = httpx.MockTransport(lambda request: httpx.Response(200, json=dict(request.url.params)))
    monkeypatch.setattr(httpx, "AsyncClient", partial(httpx.AsyncClient, transport=billing))
    harness = play(run(*examples("docs/tools.md")).connected, call("get_plan"), answer(text="Basic."))
    harness.run(TICKET)
    assert harness.trace().calls[0].output == {"account": "acct_1"}


def test_dev_plays_the_testing_pages_script_with_no_key_and_reads_it_again(tmp_path):
    (script,) = [block for block in examples("docs/testing.md") if "\nscript = " in block]
    (tmp_path / "model.py").write_text(script)
    command = re.search(r"`(stepward dev .*?)`", (ROOT / "docs/testing.md").read_text())[1].split()
    with Fleet(tmp_path, "unused", env={"GEMINI_API_KEY": ""}) as fleet:
        port, flower_port = two_ports()
        dev = fleet.spawn("-m", *command, "--port", port, "--flower-port", flower_port)
        logged(fleet, "Model +The script model:script, not Gemini", dev)
        assert fleet.client.submit("support", TICKET).wait(90).reason == "approval_required"
        (tmp_path / "model.py").write_text(f"{script}\nscript = conversation(answer(text='Hello.'))")
        logged(fleet, "The worker is ready", dev)
        assert fleet.client.submit("support", TICKET).wait(90).output == {"text": "Hello."}
        assert fleet.gemini.requests == []


def test_the_write_of_the_tools_page(play):
    page, credits = run(*examples("docs/tools.md")), {}

    def credit_and_hang_up(account, cents, key):
        credits[key] = {"cents": cents}
        raise ConnectionError

    billing = SimpleNamespace(
        in_maintenance=False,
        is_frozen=lambda account: False,
        credit=credit_and_hang_up,
        find_credit=lambda reference: credits.get(reference),
    )
    flow = page.support.replace(tools=[page.get_invoice, page.credit])
    harness = play(flow, call("get_invoice"), call("credit", cents=5), answer(text="Done."), deps=billing)
    harness.run(TICKET)
    assert [harness.advance(60).status for _ in range(3)] == ["running", "running", "completed"]
    assert (harness.trace().calls[-1].via, list(credits.values())) == ("reconcile", [{"cents": 5}])


def test_every_status_and_reason_is_in_the_manual():
    page = (ROOT / "docs/outcomes.md").read_text()
    files = [*(ROOT / "stepward/controller").glob("*.py"), *(ROOT / "workers").glob("*.py")]
    given = r'(?:Concern\(\s*reason=|Ended\([^()]*reason=|escalate\(\s*state, |Kind\.\w+,\s*)"(\w+)"'
    reasons = {reason for file in files for reason in re.findall(given, file.read_text())}
    assert len(reasons) > 15
    assert [word for word in (*Status, *reasons, *replies.RETRIES) if f"`{word}`" not in page] == []
