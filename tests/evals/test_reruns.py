"""From a stored run to a retry, a fork, a replay or a case."""

import json

import pytest
from typer.testing import CliRunner

from stepward import Approval, Contract, Escalate, Flow, Refuse, Route, read
from stepward.cli import build
from stepward.errors import Conflict, InvalidInput, NotFound
from stepward.evals import Case, case_from, evaluate, load, replay
from stepward.testing import Harness, answer, call, conversation, finish, parallel, route, say
from tests.evals.support import passes
from tests.support.fleet import Fleet
from tests.support.shop import DONE, TICKET, Reply, Ticket, flow, get_invoice, refund_tool, shop

LOOK, PAY, GIVE_UP = call("get_invoice"), call("refund", cents=100), call("escalate", reason="Hard")


def position(run, kind):
    return next(n for n, step in enumerate(run.trace().steps) if step.step == kind)


def desk(*tools):
    return Flow(Contract("desk", input=Ticket, output=Reply), prompt="Refund.", tools=[get_invoice, *tools])


@pytest.mark.parametrize(("key", "handed"), [("t-1", False), (None, False), (None, True)])
def test_a_retry_puts_a_repeat_write_to_a_person(key, handed):
    ledger = []
    tool = refund_tool(ledger)
    paying = [call("desk", **TICKET), LOOK, PAY] if handed else [LOOK, PAY]
    script = [*paying, *[DONE] * handed, GIVE_UP, *paying, *paying]
    with Harness(shop(desk(tool) if handed else tool), script) as harness:
        harness.run(TICKET, key=key)
        first = harness.last
        with pytest.raises(Conflict, match="failed or cancelled"):
            first.retry()
        with pytest.raises(Conflict, match="could still write"):
            first.fork(live=True)
        harness.cancel()
        harness.last = second = first.retry()
        assert harness.resume().reason == "repeat_write" and second.trace().job.request.origin == first.id
        harness.cancel()
        harness.last = second.retry()
        assert harness.resume().reason == "repeat_write" and len(ledger) == 1
        harness.gemini.script = lambda request: DONE
        harness.reviews.approve(harness.reviews.list()[0].id, by="ann")
        assert harness.resume().status == "completed" and len(ledger) == 2


def test_two_retries_of_a_run_that_had_not_written_write_once():
    ledger = []
    with Harness(shop(refund_tool(ledger)), [finish("SAFETY")]) as harness:
        assert harness.run(TICKET).status == "failed"
        harness.gemini.script = conversation(LOOK, PAY, DONE)
        with pytest.raises(NotFound):
            harness.client.for_tenant("other").run(harness.last.id).retry()
        retries = [harness.last.retry(), harness.last.retry()]
        harness.work()
        harness.advance(60)
        assert sorted(run.outcome().status for run in retries) == ["completed", "in_review"]
        assert len(ledger) == 1


@pytest.mark.parametrize("live", [False, True])
def test_no_fork_from_any_step_writes_again_without_a_person(live):
    ledger = []
    with Harness(shop(refund_tool(ledger, approval=Approval())), conversation(LOOK, PAY, DONE)) as harness:
        harness.run(TICKET)
        harness.reviews.approve(harness.reviews.list()[0].id, by="ann")
        assert harness.resume().status == "completed"
        run, steps = harness.last, harness.trace().steps
        forks = [run.fork(at=at, live=live) for at in range(len(steps))]
        harness.work()
        for _ in forks:  # They take turns on the subject.
            harness.advance(60)
        before = position(run, "intent") + 2
        stop = "repeat_write" if live else "write_proposed"
        assert [fork.outcome().reason for fork in forks] == [stop] * before + [None] * (len(steps) - before)
        assert forks[-1].trace().steps[:-1] == steps[:-1] and forks[-1].outcome().output == Reply(
            text="Done."
        )
        assert len(ledger) == 1 and run.trace().steps == steps
        assert len(harness.reviews.list()) == before * live


def test_a_rehearsal_is_no_way_round_the_ledger():
    ledger = []
    with Harness(shop(refund_tool(ledger)), conversation(LOOK, PAY, DONE)) as harness:
        harness.run(TICKET)
        run = harness.last
        rehearsal, late = run.fork(), run.fork(at=position(run, "intent") + 2)
        harness.work()
        with pytest.raises(Conflict, match=f"only rehearses {run.id}"):
            rehearsal.fork(live=True)
        with pytest.raises(Conflict, match=f"live steps of {run.id}"):
            replay(late, harness.flow)
        assert len(ledger) == 1


def test_a_fork_stays_on_its_release_unless_it_names_another():
    with Harness(flow, lambda request: answer(text=request.system.split()[0])) as harness:
        harness.run(TICKET)
        run = harness.last
        harness.deploy(flow.replace(prompt="Curt.", version="v2"))
        same, other = run.fork(), run.fork(release="v2")
        harness.work()
        assert (same.outcome().output.text, other.outcome().output.text) == ("Help", "Curt.")
        for options in ({"at": 99}, {"at": -1}, {"at": 1, "release": "v2"}):
            with pytest.raises(InvalidInput):
                run.fork(**options)
        with pytest.raises(Conflict, match="not live"):
            same.retry()


def eventful(touched, limit=5000, found="Article"):
    @read
    def search(query: str) -> str:
        """Search the help centre."""
        touched.append(query)
        if query == "fraud":
            raise Escalate("Suspicious", code="fraud", flag="fraud")
        if query == "secret":
            raise Refuse("Not that.")
        return f"{found} {1 / len(query)}"

    refund = refund_tool(touched, approval=Approval(), check=lambda ctx, cents: cents <= limit)
    routes = [Route("refund", "Money back", tools=[get_invoice, search, refund])]
    return shop(search, refund, routes=routes, ask=True)


def test_a_replay_touches_nothing_and_shows_where_todays_code_differs():
    touched = []
    searches = parallel(*(call("search", query=query) for query in ("a", "", "secret", "bb")))
    script = [
        route("refund"),
        searches,
        call("ask_customer", question="Which?"),
        call("search", query="fraud"),
    ]
    script += [LOOK, call("refund", cents=9000), PAY, say("oops"), DONE, route("refund"), DONE]
    with Harness(eventful(touched), script) as harness:
        harness.run(TICKET)
        run = harness.last
        assert replay(run, harness.flow).cut_short == "it has not ended yet"
        harness.reply("That one")
        harness.reviews.send_back(harness.reviews.list()[0].id, by="ann", guidance="Go on")
        harness.resume()
        harness.reviews.approve(harness.reviews.list()[0].id, by="ann", arguments={"cents": 50})
        assert harness.resume().status == "completed"
        assert harness.run(TICKET, follows=run.id).status == "completed"
        touched.clear()
        requests = len(harness.gemini.requests)

        same = replay(harness.last, harness.flow)
        assert (same.divergence, same.cut_short) == (None, None) and same.matched > 25
        stricter = replay(run, eventful(touched, limit=10)).divergence
        assert (stricter.recorded.what["kind"], stricter.replayed.what["error"]["type"]) == (
            "approval",
            "refused",
        )
        assert touched == [] and len(harness.gemini.requests) == requests

        changed = replay(run, eventful(touched, found="Page"), real=["search"]).divergence
        assert (changed.recorded.what["output"], changed.replayed.what["output"]) == (
            "Article 1.0",
            "Page 1.0",
        )
        with pytest.raises(InvalidInput, match="Only a read"):
            replay(run, harness.flow, real=["refund"])


def test_a_run_that_nobody_corrected_becomes_a_case_that_passes_and_replays():
    touched = []

    def flaky(ctx, cents):
        return {"found": True} if cents == 2 else None

    tool = refund_tool(touched, reconcile=flaky, confirm=lambda ctx, cents: "Sure?")
    with Harness(
        shop(desk(tool)), [call("desk", **TICKET), LOOK, PAY, DONE, DONE, finish("SAFETY")]
    ) as harness:
        harness.run(TICKET | {"extra": 1}, caller={"role": "owner"}, key="t-1")
        assert harness.confirm().status == "completed"
        runs = [harness.last]
        assert harness.run(TICKET).status == "failed"
        runs.append(harness.last)
        harness.gemini.script = conversation(LOOK, DONE)
        runs.append(harness.last.fork())
        harness.work()
        cases = [case_from(run, replies=True) for run in runs]
        assert cases[0].tools["refund"][0].returns == {"refunded": 100, "invoice": "in_acct_1"}
        assert cases[0].expect.arguments == {"refund": {"cents": 100}} and cases[0].caller == {
            "role": "owner"
        }
        written = cases[0].as_data()["expect"]
        assert (written["status"], written["called"]) == ("completed", ["desk"])
        passes(harness.flow, cases)
        assert [replay(run, harness.flow).divergence for run in runs] == [None] * 3
        assert len(touched) == 1


def test_a_correction_becomes_a_case_that_the_old_behaviour_fails_and_the_right_one_passes():
    corrections = {
        "edit": (PAY, "approve", {"arguments": {"cents": 50}}, [call("refund", cents=50), DONE]),
        "reject": (PAY, "reject", {"reason": "Not due"}, [DONE]),
        "resolve": (GIVE_UP, "resolve", {"output": {"text": "paid"}}, [answer(text="paid")]),
        "send back": (GIVE_UP, "send_back", {"guidance": "Just answer"}, [DONE]),
    }
    cases = []
    with Harness(shop(refund_tool([], approval=Approval()))) as harness:
        for name, (wrong, verb, details, _) in corrections.items():
            harness.gemini.script = [LOOK, wrong, DONE]
            harness.run(TICKET | {"message": name})
            getattr(harness.reviews, verb)(harness.reviews.list()[0].id, by="ann", **details)
            harness.resume()
            cases.append(case_from(harness.last, name=name))

    def model(turns):
        return lambda request: conversation(LOOK, *turns(corrections[request.input["message"]]))(request)

    assert evaluate(harness.flow, cases, script=model(lambda each: [each[0], DONE])).failed == list(
        corrections
    )
    passes(harness.flow, cases, script=model(lambda each: each[3]))
    assert "Just answer" in cases[3].note and cases[2].reference == {"text": "paid"}


def test_the_commands_on_real_workers(servers, tmp_path, monkeypatch):
    with Fleet(tmp_path, "tests.support.shop", [finish("SAFETY"), LOOK, DONE, DONE], **servers) as fleet:
        fleet.start_worker()
        for name, value in fleet.env.items():
            monkeypatch.setenv(name, value)

        def runs(*words):
            result = CliRunner().invoke(build(), ["runs", *map(str, words)])
            assert result.exit_code == 0, result
            return result.stdout

        failed = fleet.client.submit(flow, TICKET)
        assert failed.wait(60).status == "failed"
        again = json.loads(runs("retry", failed.id, "--wait", "--json"))
        assert (again["status"], again["mode"]) == ("completed", "live")
        at = position(fleet.client.run(again["id"]), "called") + 1
        fork = json.loads(runs("fork", again["id"], "--at", at, "--wait", "--json"))
        assert (fork["status"], fork["mode"], fork["tools"]) == ("completed", "rehearsal", ["get_invoice"])
        assert "is the same" in runs("replay", again["id"], "tests.support.shop")
        runs("case", again["id"], "--to", tmp_path / "set.yaml", "--replies")
        printed = Case.model_validate_json(runs("case", again["id"], "--replies", "--json"))
        assert load(tmp_path / "set.yaml").cases == (printed,)
