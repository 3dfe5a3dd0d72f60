import pytest
from pydantic import BaseModel

from stepward import Approval, Budget, Contract, Flow, Submission, handoff
from stepward.producers import submission
from stepward.testing import answer, call
from tests.control.parts import READ, amounts, errors, refunding, stop, told
from tests.support.shop import DONE, TICKET, Reply, Ticket, get_invoice, refund_tool, shop


class Task(BaseModel):
    """Settle a billing matter."""

    account_id: str
    goal: str


SETTLED = answer(text="Settled.")


def delegating(goal="Refund", account_id="acct_1"):
    return call("clerk", account_id=account_id, goal=goal)


def clerk(*tools, **options):
    contract = Contract("clerk", input=Task, output=Reply, subject="account_id")
    return Flow(contract, prompt="Be a clerk.", tools=[get_invoice, *tools], **options)


def test_a_child_has_its_own_context_typed_values_and_a_linked_trace(play_on_both):
    seen = []
    child = clerk(authorize=lambda ctx: seen.extend([ctx.input, ctx.caller]))
    flow = shop(child, checks=[lambda ctx, reply: seen.append(ctx.result(child))])
    harness = play_on_both(flow, delegating(), READ, SETTLED, DONE)
    outcome = harness.run(TICKET, caller="sam")
    assert (outcome.status, outcome.tools) == ("completed", ("clerk",))
    assert seen == [Task(account_id="acct_1", goal="Refund"), "sam", Reply(text="Settled.")]
    request = harness.gemini.requests[1]
    assert (request.system, len(request.contents)) == ("Be a clerk.", 1)
    assert "charged twice" not in str(request.body)
    (linked,) = harness.trace().children
    assert (linked.parent_id, linked.model_calls) == (outcome.id, 2)


def test_a_child_is_paid_from_its_parents_budget(play):
    harness = play(
        shop(clerk(), budget=Budget(model_calls=3)), delegating(), READ, READ, delegating(), READ, SETTLED
    )
    parent = harness.run(TICKET)
    assert (stop(parent), harness.review.flow) == (("in_review", "budget_model_calls"), "clerk")
    parent = harness.run(TICKET)
    assert (stop(parent), harness.review.flow) == (("in_review", "budget_model_calls"), "shop")


def test_a_child_with_no_tool_calls_left_can_still_answer(play):
    harness = play(shop(clerk(), budget=Budget(tool_calls=1, usd=1)), delegating(), SETTLED, DONE)
    assert harness.run(TICKET).status == "completed"


def test_a_handoff_is_guarded_like_a_tool(play):
    flow = shop(handoff(clerk(), after=[get_invoice], check=lambda goal: goal != "Close"))
    harness = play(flow, delegating(), READ, delegating(account_id="acct_2"), delegating("Close"), DONE)
    harness.run(TICKET)
    assert errors(harness) == ["prerequisite_missing", None, "invalid_arguments", "refused"]
    assert harness.trace().children == ()


def test_a_childs_questions_show_on_the_root(play_on_both, ledger):
    child = clerk(refund_tool(ledger, approval=Approval(), confirm="Sure?"))
    harness = play_on_both(shop(child), delegating(), READ, refunding(5), SETTLED, DONE)
    assert stop(harness.run(TICKET)) == ("in_review", "approval_required")
    harness.reviews.approve(harness.review.id, by="ana")
    assert harness.last.outcome().status == "queued"
    assert harness.resume().question == "Sure?"
    assert (harness.confirm().status, amounts(ledger)) == ("completed", [5])


def test_children_are_cancelled_with_their_parent(play_on_both, ledger):
    middle = Flow(
        Contract("middle", input=Task, output=Reply),
        prompt="Pass it on.",
        tools=[clerk(refund_tool(ledger, approval=Approval()))],
    )
    turns = [call("middle", account_id="acct_1", goal="Refund"), delegating(), READ, refunding(5)]
    harness = play_on_both(shop(middle), *turns)
    assert harness.run(TICKET).status == "in_review"
    assert harness.cancel().status == "cancelled"
    (child,) = harness.trace().children
    (grandchild,) = harness.client.run(child.id).trace().children
    assert (child.status, grandchild.status) == ("cancelled", "cancelled")
    assert (harness.reviews.list(), ledger) == ([], [])


def test_a_child_that_fails_sends_its_parent_to_a_person(play):
    harness = play(shop(clerk(authorize=lambda ctx: False)), delegating())
    assert stop(harness.run(TICKET)) == ("in_review", "handoff_failed")


def test_a_second_child_cannot_repeat_a_write(play, ledger):
    work = [READ, refunding(5), SETTLED]
    refund = refund_tool(ledger)
    turns = [delegating(), *work, delegating(), delegating("Refund again"), *work, READ, refunding(5), DONE]
    harness = play(shop(clerk(refund), refund), *turns)
    assert (harness.run(TICKET).status, amounts(ledger)) == ("completed", [5])
    assert errors(harness) == [None, "duplicate_write", None, None, "duplicate_write"]


@pytest.mark.parametrize(
    ("decision", "status", "refunded"), [("reject", "completed", []), ("approve", "in_review", [500])]
)
def test_a_second_child_is_no_way_round_a_reviewer(play, ledger, decision, status, refunded):
    child = clerk(refund_tool(ledger, approval=Approval(when=lambda cents: cents > 100)))
    turns = [
        delegating(),
        READ,
        refunding(500),
        SETTLED,
        delegating("Less"),
        READ,
        refunding(99),
        SETTLED,
        DONE,
    ]
    harness = play(shop(child), *turns)
    harness.run(TICKET)
    getattr(harness.reviews, decision)(
        harness.review.id, by="ana", **{"reason": "No."} if decision == "reject" else {}
    )
    assert (harness.resume().status, amounts(ledger)) == (status, refunded)


def test_a_child_has_its_own_subject_if_its_parent_has_none(play):
    flow = Flow(Contract("front", input=Ticket, output=Reply), prompt="Help.", tools=[clerk()])
    harness = play(flow, delegating(), SETTLED, DONE)
    assert harness.run(TICKET).subject is None
    assert harness.trace().children[0].subject == "acct_1"


def rehearse(harness):
    backend = harness.client.backend
    target = submission.Target.of(backend, harness.flow)
    job = submission.make_job(backend, target, Submission(TICKET)).model_copy(update={"mode": "rehearsal"})
    harness.last = harness.client.run(submission.store(backend, target, [job])[0])
    return harness.resume()


@pytest.mark.parametrize("through_a_child", [False, True])
def test_a_rehearsal_calls_no_write_and_tells_nobody(play_on_both, ledger, through_a_child):
    refund = refund_tool(ledger, approval=Approval())
    hooks = dict.fromkeys(["on_outcome", "on_escalate"], lambda ctx, about: ledger.append(about))
    flow = shop(clerk(refund, **hooks) if through_a_child else refund, **hooks)
    start = [delegating()] if through_a_child else []
    harness = play_on_both(flow, *start, READ, refunding(5), *start, call("escalate", reason="Odd."))
    assert stop(rehearse(harness)) == ("completed", "write_proposed")
    trace = harness.trace()
    trace = harness.client.run(trace.children[0].id).trace() if through_a_child else trace
    assert [(each.arguments, each.needs_approval) for each in trace.state().proposals] == [
        ({"cents": 5}, True)
    ]
    assert stop(rehearse(harness)) == ("in_review", "model_escalated")
    assert (ledger, harness.reviews.list()) == ([], [])


def test_a_rehearsal_goes_on_with_a_writes_stand_in(play, ledger):
    refund = refund_tool(ledger, rehearse=lambda ctx, cents: {"pretend": ctx.rehearsal})
    harness = play(shop(refund), READ, refunding(5), DONE)
    assert (stop(rehearse(harness)), told(harness).output, ledger) == (
        ("completed", None),
        {"pretend": True},
        [],
    )
