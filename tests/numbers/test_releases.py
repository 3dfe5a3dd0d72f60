"""Which release a run gets, and what happens when the code moves on."""

import json
import sys
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from pydantic import BaseModel, PositiveInt, create_model

from stepward import Approval, Budget, Contract, Flow, Route, read
from stepward.errors import Conflict, InvalidInput, NotFound
from stepward.flow import fit
from stepward.flow.loading import by_name
from stepward.models.evals import EvalRecord
from stepward.models.promotions import Pin
from stepward.models.runs import Job, Request
from stepward.models.store import evals, registry
from stepward.producers import submission
from stepward.testing import Harness, answer, call, conversation
from stepward.workers.inline import InlineWorker
from tests.support.docs import examples
from tests.support.shop import DONE, TICKET, Reply, Ticket, get_invoice, refund_tool, shop

V1, V2, V3 = (shop(prompt=f"Prompt {n}.", version=f"v{n}") for n in (1, 2, 3))
REFUND = conversation(call("get_invoice"), call("refund", cents=100), lambda r: answer(text=r.system))


def echo(request):
    return answer(text=request.system)


def served(harness):
    """The version whose prompt a new run sends to the model."""
    outcome = harness.run(TICKET)
    release = harness.client.releases.get("shop", outcome.release)
    assert release.prompt in outcome.output.text
    return release.version


def refunding(ledger, **options):
    return shop(
        refund_tool(ledger, approval=Approval()), **{"prompt": "Prompt 1.", "version": "v1"} | options
    )


def test_new_runs_follow_deploys_and_reverts():
    with Harness(V1, echo) as harness:
        seen = [served(harness)]
        for flow in (V2, V1):
            harness.deploy(flow)
            seen.append(served(harness))
        assert seen == ["v1", "v2", "v1"]
        assert [(r.version, r.percent, r.pinned) for r in harness.client.releases.list()] == [
            ("v2", 0, False),
            ("v1", 100, False),
        ]


def test_rollbacks_go_further_back_and_hold_until_unpin(store):
    with Harness(V1, echo, **store) as harness:
        releases = harness.client.releases
        harness.deploy(V2)
        releases.add(shop(prompt="Never deployed."))
        harness.deploy(V3)
        releases.rollback("shop", by="ada")
        assert served(harness) == "v2"
        releases.rollback("shop", by="ada", note="Still wrong")
        assert served(harness) == "v1"
        with pytest.raises(Conflict, match="no earlier release"):
            releases.rollback("shop", by="ada")
        harness.deploy(shop(prompt="Prompt 4.", version="v4"))
        assert served(harness) == "v1"
        releases.unpin("shop", by="bo")
        assert served(harness) == "v4"
        with pytest.raises(Conflict, match="not pinned"):
            releases.unpin("shop", by="bo")
        assert [(c.action, c.by, c.note) for c in releases.history("shop")][:3] == [
            ("unpin", "bo", None),
            ("deploy", None, None),
            ("rollback", "ada", "Still wrong"),
        ]
        releases.rollback("shop", by="bo")
        assert served(harness) == "v1"


def test_a_new_worker_knows_the_pin_before_its_first_step():
    with Harness(V1, echo) as harness:
        harness.deploy(V2)
        back = harness.client.releases.rollback("shop", by="ada").release
        harness.deploy(V2)
        job = Job(id="run_1", tenant="default", flow="shop", input={}, request=Request())
        assert harness.worker.engine.releases.choose(job) == back


@pytest.mark.parametrize("deployed", [False, True])
def test_a_canary_gets_only_its_share_whether_or_not_it_is_deployed(deployed):
    with Harness(V1, echo) as harness:
        releases = harness.client.releases
        harness.deploy(V2) if deployed else releases.add(V2)
        releases.promote("shop", "v2", percent=50, by="ada")
        harness.deploy(V2)
        assert {r.version: r.percent for r in releases.list("shop")} == {"v1": 50, "v2": 50}
        runs = harness.client.submit_many("shop", [TICKET] * 40)
        harness.work()
        assert len({run.outcome().release for run in runs}) == 2
        releases.rollback("shop", by="ada")
        assert {served(harness) for _ in range(5)} == {"v1"}


def test_a_key_keeps_its_side_as_the_canary_widens():
    def chosen(percent, ids):
        pin = Pin(flow="shop", release="old", canary="new", percent=percent)
        jobs = (
            Job(id=f"{ids}{n}", key=f"zd-{n}", tenant="t", flow="shop", input={}, request=Request())
            for n in range(4000)
        )
        return {job.key for job in jobs if pin.choose(job) == "new"}

    assert chosen(10, "a") == chosen(10, "b") < chosen(50, "c")
    assert [len(chosen(percent, "a")) for percent in (10, 50)] == pytest.approx([400, 2000], rel=0.12)


def test_a_run_that_names_a_release_gets_it_whatever_is_pinned():
    with Harness(V1, echo) as harness:
        client, backend = harness.client, harness.client.backend
        wanted = client.releases.add(V2).id
        client.releases.promote("shop", "v1", by="ada")
        target = submission.Target.of(backend, "shop")
        job = submission.make_job(backend, target, submission.Submission(TICKET), release=wanted)
        submission.store(backend, target, [job])
        assert [each.runs for each in client.releases.check([V1.replace(tools=[])]) if not each.pinned] == [
            (job.id,)
        ]
        harness.work()
        assert "Prompt 2." in client.run(job.id).outcome().output["text"]


def test_a_run_parked_for_a_week_finishes_on_its_own_release():
    ledger = []
    with Harness(refunding(ledger), REFUND) as harness:
        began = harness.run(TICKET).release
        harness.deploy(refunding(ledger, prompt="Prompt 2.", budget=Budget(model_calls=1)))
        harness.advance(timedelta(days=7))
        harness.reviews.approve(harness.review.id, by="ada")
        outcome = harness.resume()
        assert (outcome.status, outcome.release, len(ledger)) == ("completed", began, 1)
        assert "Prompt 1." in outcome.output.text


def test_a_rollback_removes_no_approval():
    ledger = []
    with Harness(shop(refund_tool(ledger), version="v1"), REFUND) as harness:
        harness.deploy(refunding(ledger, version="v2"))
        back = harness.client.releases.rollback("shop", by="ada").release
        outcome = harness.run(TICKET)
        assert (outcome.release, outcome.status, ledger) == (back, "in_review", [])


def approve_after_the_tool_is_gone(harness):
    harness.run(TICKET)
    harness.deploy(V2)
    harness.reviews.approve(harness.review.id, by="ada")
    harness.resume()


def test_an_unfit_worker_leaves_the_step_for_one_that_fits():
    ledger = []
    with Harness(refunding(ledger), REFUND) as harness:
        approve_after_the_tool_is_gone(harness)
        assert not harness.advance(timedelta(hours=5)).status.settled
        assert (ledger, len(harness.gemini.requests)) == ([], 2)
        gemini = {"base_url": harness.gemini.url, "api_key": "offline", "enterprise": False}
        old = InlineWorker(by_name([refunding(ledger)]), harness.settings, harness.database, gemini=gemini)
        harness.database.clock_offset += 60
        old.work()
        old.close()
        assert (harness.last.outcome().status, len(ledger)) == ("completed", 1)


@pytest.mark.parametrize("then", ["resolve", "send_back"])
def test_with_no_worker_that_fits_the_run_goes_to_review_after_the_grace_period(then):
    ledger = []
    with Harness(refunding(ledger), REFUND) as harness:
        approve_after_the_tool_is_gone(harness)
        harness.advance(timedelta(hours=6, minutes=1))
        outcome = harness.advance(60)
        assert (outcome.status, outcome.reason, ledger) == ("in_review", "release_unfit", [])
        assert "the tool refund is gone" in outcome.message
        if then == "resolve":
            harness.reviews.resolve(harness.review.id, by="ada", output={"text": "Refunded by hand."})
        else:
            harness.deploy(refunding(ledger))
            harness.reviews.send_back(harness.review.id, by="ada", guidance="The tool is back.")
        assert harness.resume().status == "completed"


def test_check_lists_what_a_deploy_would_strand(store, cli, monkeypatch):
    flow = refunding([])
    other = Flow(Contract("other", input=Ticket, output=Reply), prompt="Another.")
    with Harness(flow, REFUND, **store) as harness:
        client = harness.client
        parked, queued = harness.run(TICKET), client.submit("shop", TICKET)
        assert client.releases.check([flow.replace(prompt="Anything else.")]) == []
        (found,) = client.releases.check([V2])
        assert (found.release, found.runs, found.reason) == (
            parked.release,
            (parked.id,),
            "the tool refund is gone",
        )
        assert {id for each in client.releases.check([other]) for id in each.runs} == {parked.id, queued.id}
        assert client.releases.check([other], partial=True) == []
        assert client.for_tenant("acme").releases.check([V2]) == []
        client.releases.promote("shop", "v1", by="ada")
        monkeypatch.setitem(sys.modules, "next_flows", SimpleNamespace(flow=V2))
        shown = cli(client, "releases check next_flows", code=1)
        assert parked.id in shown and "pinned" in shown


def test_check_lists_runs_whose_input_the_new_code_would_refuse():
    class Stricter(Ticket):
        locale: str

    with Harness(refunding([]), REFUND) as harness:
        client = harness.client
        parked, queued = harness.run(TICKET), client.submit("shop", TICKET)
        client.submit("shop", TICKET | {"locale": "de"})
        stricter = Flow(
            Contract("shop", input=Stricter, output=Reply),
            prompt="Help.",
            tools=[get_invoice, refund_tool([])],
        )
        found = client.releases.check([stricter])
        assert {id for each in found for id in each.runs} == {parked.id, queued.id}
        assert {each.reason for each in found} == {"their input is no longer valid (locale: missing)"}


def test_a_release_that_cannot_meet_a_new_prerequisite_does_not_fit():
    @read
    def verify() -> bool:
        """Verify the customer."""

    refund, guarded = refund_tool([]), refund_tool([], after=[get_invoice, verify])
    with Harness(shop(refund)) as harness:
        harness.deploy(shop(verify, guarded))
        with pytest.raises(Conflict, match="refund now comes after verify, which the release does not offer"):
            harness.client.releases.rollback("shop", by="ada")
    routed = shop(verify, refund, routes=[Route("back", "Money back", phases=[get_invoice, refund, verify])])
    assert "its route back" in fit.misfit(routed.release(""), shop(verify, guarded))
    assert fit.misfit(routed.release(""), routed) is None
    assert fit.misfit(shop(verify, refund).release(""), shop(verify, guarded)) is None


class Node(BaseModel):
    below: "list[Node]"


@pytest.mark.parametrize(
    ("then", "now", "misfit"),
    [
        (int, float, None),
        (int, int | None, None),
        (int, PositiveInt, None),
        (Node, Node, None),
        (Reply | Ticket | None, Ticket | Reply | None, None),
        (float, int, "value has another type"),
        (int | None, int, "value has another type"),
        (list[str], list[int], "value has another type"),
        (dict[str, str], dict[str, int], "value has another type"),
        (Reply | None, Ticket | None, "account_id is new and required"),
        (list[Ticket] | None, list[Reply] | None, "text is new and required"),
    ],
)
def test_which_changes_of_type_fit(then, now, misfit):
    old, new = (
        Flow(Contract("shop", input=Ticket, output=create_model("Out", value=(kind, ...))), prompt="Help.")
        for kind in (then, now)
    )
    assert fit.misfit(old.release(""), new) == (misfit and f"in the output, {misfit}")


def test_a_rollback_that_is_sent_twice_goes_back_once():
    with Harness(V1, echo) as harness:
        releases = harness.client.releases
        assert releases.previous("shop") is None
        harness.deploy(V2)
        harness.deploy(V3)
        back = releases.previous("shop")
        releases.rollback("shop", by="ada", to=back)
        with pytest.raises(Conflict, match="Nothing changed"):
            releases.rollback("shop", by="ada", to=back)
        assert served(harness) == "v2"


@pytest.mark.parametrize(("published", "later", "back"), [(V3, 0, "v2"), (V1, 60, "v1")])
def test_rollback_beside_a_worker_that_is_just_starting_or_long_gone(published, later, back):
    with Harness(V1) as harness:
        harness.deploy(V2)
        with harness.database.write() as tx:
            registry.publish(tx, published.interface(), published.release(harness.settings.router_model))
        harness.database.clock_offset += later
        harness.work()
        releases = harness.client.releases
        assert releases.previous("shop") == releases.resolve("shop", back)
        assert releases.rollback("shop", by="ada").release == releases.resolve("shop", back)


def test_a_release_that_no_worker_fits_is_not_promoted():
    with Harness(refunding([]), [DONE]) as harness:
        harness.deploy(V2)
        releases = harness.client.releases
        with pytest.raises(Conflict, match="the tool refund is gone"):
            releases.rollback("shop", by="ada")
        for name, percent in (("v1", 100), ("v2", 10)):
            with pytest.raises(Conflict, match="the tool refund is gone"):
                releases.promote("shop", name, percent=percent, by="ada")
        assert harness.run(TICKET).status == "completed"


def test_a_failed_eval_needs_an_override(cli):
    with Harness(V1) as harness:
        client = harness.client
        release = client.releases.add(V2)
        fields = release.model_dump(include={"flow", "version", "model", "settings"})
        fields |= dict.fromkeys(("id", "prompt_hash", "schema_hash", "dataset", "dataset_hash"), "billing")
        fields |= dict.fromkeys(("cases", "repeats", "threshold"), 1)
        fields |= dict.fromkeys(("pass_rate", "trial_rate", "usd", "passed", "live"), 0)
        record = EvalRecord(
            **fields, release=release.id, answered_by={"script": 1}, failures={}, created_at=datetime.now(UTC)
        )
        with harness.database.write() as tx:
            evals.add(tx, record)
        assert (client.releases.evals("shop"), client.releases.evals("shop", "v1")) == ([record], [])
        with pytest.raises(Conflict, match="override"):
            client.releases.promote("shop", "v2", percent=1, by="ada")
        cli(client, "releases promote shop v2 --override-eval --by ada")
        shown = cli(client, "releases list")
        assert record.summary in shown and "over a failed eval" in shown and "ada" in shown


def test_names_and_bad_input(store):
    with Harness(V1, **store) as harness:
        releases = harness.client.releases
        id = releases.resolve("shop", "v1")
        assert releases.resolve("shop", id) == releases.resolve("shop", id[:4]) == id
        for flow, name in (("shop", id[:3]), ("shop", "v9"), ("shop", "%"), ("sh\0p", id)):
            with pytest.raises(NotFound):
                releases.get(flow, name)
        with pytest.raises(NotFound, match="no two releases"):
            releases.diff("shop")
        with pytest.raises(Conflict, match="no other release"):
            releases.promote("shop", id, percent=5, by="ada")
        releases.add(V1.replace(prompt="The author forgot the label."))
        with pytest.raises(Conflict, match=id):
            releases.get("shop", "v1")
        bad = [{"percent": n} for n in (0, 101, float("nan"), "5", True)] + [
            {"by": " "},
            {"note": "x" * 2001},
        ]
        for options in bad:
            with pytest.raises(InvalidInput):
                releases.promote("shop", id, **{"by": "ada"} | options)
        scoped = harness.client.for_tenant("acme").releases
        for change in (scoped.rollback, scoped.unpin, lambda flow, by: scoped.promote(flow, id, by=by)):
            with pytest.raises(InvalidInput, match="every tenant"):
                change("shop", by="ada")
        assert [change.action for change in scoped.history()] == ["deploy"]


def test_diff_names_each_part_that_changed(cli):
    @read
    def get_plan() -> str:
        """Return the plan."""

    with Harness(V1) as harness:
        harness.deploy(
            shop(get_plan, prompt="Prompt 1.\n\x1b[2JBe brief.", budget=Budget(usd=1), version="v1")
        )
        found = {each.part: each.lines for each in harness.client.releases.diff("shop").differences}
        assert found.keys() == {"prompt", "budget", "tools.get_plan"}
        assert found["prompt"][1:] == (" Prompt 1.", "+\x1b[2JBe brief.")
        assert "+\\x1b[2JBe brief." in cli(harness.client, "releases diff shop")


def test_the_manual(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "flows", SimpleNamespace(flow=V2))
    with Harness(V1, echo) as harness:
        lines = examples("docs/releases.md", "sh")[0].splitlines()
        shown = [cli(harness.client, line.removeprefix("stepward ")) for line in lines]
        assert "+Prompt 2." in shown[1] and shown[2].startswith("10% of new runs of shop get")
        assert json.loads(cli(harness.client, "releases list --json"))["history"][0]["action"] == "unpin"
    with Harness(V1, echo) as harness:
        exec(examples("docs/releases.md")[0], {"client": harness.client, "flow": V1})
