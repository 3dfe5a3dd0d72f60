import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from stepward import Approval, Budget, Conflict, InvalidInput, NotFound, Refuse, write
from stepward.testing import answer, call, conversation, parallel
from tests.control.parts import READ, amounts, errors, refunding, stop, told
from tests.support.shop import DONE, TICKET, Reply, refund_tool, shop
from tests.support.waiting import until

ESCALATE = call("escalate", reason="Odd.")


def guarded(ledger, *more, expires=None, **rules):
    approval = Approval(queue="finance", when=lambda cents: cents > 100, expires=expires)
    return shop(refund_tool(ledger, approval=approval, **rules), *more)


def test_an_approval_covers_one_call_on_what_the_reviewer_saw(play_on_both, ledger):
    turns = [READ, refunding(50), refunding(500), refunding(500), DONE]
    harness = play_on_both(guarded(ledger, repeatable=True), *turns)
    assert stop(harness.run(TICKET)) == ("in_review", "approval_required")
    (first,) = harness.reviews.list(queue="finance")
    assert (first.tool, first.arguments, amounts(ledger)) == ("refund", {"cents": 500}, [50])
    harness.reviews.approve(first.id, by="ana")
    assert harness.last.outcome().status == "queued"  # So that `wait` waits for what follows.
    assert (harness.resume().status, amounts(ledger)) == ("in_review", [50, 500])
    assert [each.tool for each in harness.reviews.evidence(first.id)] == ["get_invoice", "refund"]

    with pytest.raises(Conflict, match="approve, by ana"):  # From a page that still shows the first.
        harness.reviews.approve(first.id, by="bo")
    assert (harness.resume().status, amounts(ledger)) == ("in_review", [50, 500])


def test_a_when_that_forgets_to_return_asks_for_approval(play, ledger):
    harness = play(shop(refund_tool(ledger, approval=Approval(when=lambda: None))), READ, refunding(1))
    assert (harness.run(TICKET).status, ledger) == ("in_review", [])


def test_a_call_that_fails_its_check_troubles_no_reviewer(play, ledger):
    harness = play(guarded(ledger, check=lambda: "Too much."), READ, refunding(500), DONE)
    assert (harness.run(TICKET).status, harness.reviews.list()) == ("completed", [])


def test_after_an_edit_the_model_is_told_and_cannot_retry_the_original(play, ledger):
    """langchain-ai/langchain#33787"""
    harness = play(guarded(ledger), READ, refunding(500), refunding(500), DONE)
    harness.run(TICKET)
    harness.reviews.approve(harness.review.id, by="ana", arguments={"cents": 200})
    assert (harness.resume().status, amounts(ledger)) == ("completed", [200])
    assert 'changed the arguments to {"cents":200}' in str(harness.gemini.requests[2].contents[-1])
    assert errors(harness)[-1] == "duplicate_write"


@pytest.mark.parametrize(
    "edit", [{"tool": "wire_money"}, {"name": "wire_money"}, {"cents": -1}, {"cents": "9"}, [1]]
)
def test_an_edit_changes_valid_arguments_only(play, ledger, edit):
    """langchain-ai/langchain#40166"""
    harness = play(guarded(ledger), READ, refunding(500))
    harness.run(TICKET)
    with pytest.raises(InvalidInput):
        harness.reviews.approve(harness.review.id, by="ana", arguments=edit)
    assert (harness.resume().status, ledger) == ("in_review", [])


def test_an_edit_is_checked_again(play, ledger):
    harness = play(guarded(ledger, check=lambda cents: cents < 1000), READ, refunding(500), DONE)
    harness.run(TICKET)
    harness.reviews.approve(harness.review.id, by="ana", arguments={"cents": 9000})
    assert (harness.resume().status, told(harness).error["type"], ledger) == ("completed", "refused", [])


def test_a_deploy_that_changes_the_call_voids_its_approval(play, ledger):
    @write(approval=Approval())
    def refund(cents: int, and_close_account: bool = True) -> None:
        """Refund."""
        ledger.append(cents)

    harness = play(guarded(ledger), READ, refunding(500), DONE)
    harness.run(TICKET)
    harness.deploy(shop(refund))
    harness.reviews.approve(harness.review.id, by="ana")
    assert (harness.resume().status, ledger) == ("in_review", [])
    assert harness.review.arguments == {"cents": 500, "and_close_account": True}
    harness.reviews.approve(harness.review.id, by="ana")
    assert (harness.resume().status, ledger) == ("completed", [500])


def test_a_deploy_strands_no_run_and_brings_its_guards(play, ledger):
    """decocms/studio#4143"""
    harness = play(shop(refund_tool(ledger)), READ, ESCALATE, refunding(500), DONE)
    began_on = harness.run(TICKET).release
    harness.deploy(guarded(ledger).replace(prompt="Another prompt."))
    harness.reviews.send_back(harness.review.id, by="ana", guidance="Go on.")
    assert stop(harness.resume()) == ("in_review", "approval_required")
    harness.reviews.approve(harness.review.id, by="ana")
    assert (harness.resume().release, amounts(ledger)) == (began_on, [500])
    assert {request.system for request in harness.gemini.requests} == {"Help the customer."}


def test_parallel_calls_get_a_review_each_and_a_sibling_runs_once(play, ledger):
    """langchain-ai/langgraph#6533, LibreChat-AI/agents#294"""
    turn = parallel(refunding(1), refunding(200), refunding(200), refunding(300))
    harness = play(guarded(ledger, repeatable=True), READ, turn, DONE)
    harness.run(TICKET)
    assert harness.reviews.reject(harness.review.id, by="ana", reason="No.").arguments == {"cents": 200}
    harness.resume()
    assert harness.reviews.approve(harness.review.id, by="ana").arguments == {"cents": 300}
    assert (harness.resume().status, amounts(ledger)) == ("completed", [1, 300])
    assert errors(harness) == [None, None, "rejected", "rejected", None]


def test_a_rejection_is_final_even_under_the_threshold(play, ledger):
    """google/adk-python#7148"""
    harness = play(guarded(ledger), READ, refunding(500), refunding(500), refunding(99), DONE)
    harness.run(TICKET)
    harness.reviews.reject(harness.review.id, by="ana", reason="Used already.")
    assert (harness.resume().status, ledger) == ("completed", [])
    assert "Used already." in harness.gemini.requests[2].results[-1].error["message"]
    assert "refund" not in harness.gemini.requests[2].declared


def test_expiry_never_approves(play, ledger):
    harness = play(guarded(ledger, expires=3600), READ, refunding(500), refunding(99))
    harness.run(TICKET)
    item = harness.review
    harness.database.clock_offset += 3601
    for act in (harness.reviews.approve, harness.reviews.claim):  # The sweeper has not been round yet.
        with pytest.raises(Conflict, match="expired"):
            act(item.id, by="ana")
    assert stop(harness.resume()) == ("in_review", "approval_expired")
    harness.reviews.send_back(harness.review.id, by="ana", guidance="Try again.")
    assert (stop(harness.resume()), ledger) == (("in_review", "approval_required"), [])


def test_a_cancelled_runs_item_cannot_be_approved(play_on_both, ledger):
    harness = play_on_both(guarded(ledger), READ, refunding(500))
    harness.run(TICKET)
    item = harness.review
    harness.last.cancel()
    with pytest.raises(Conflict, match="cancelled"):
        harness.reviews.approve(item.id, by="ana")
    assert harness.reviews.claim_next(by="ana") is None
    assert (harness.resume().status, harness.reviews.list(), ledger) == ("cancelled", [], [])
    assert [act.action for act in harness.reviews.audit(item.id)] == ["withdraw"]
    assert harness.last.cancel() is False


def at_once(*acts):
    """Each act's result, or None if it lost."""
    start = threading.Barrier(len(acts))

    def attempt(act):
        start.wait()
        try:
            return act()
        except Conflict:
            return None

    with ThreadPoolExecutor(len(acts)) as pool:
        return list(pool.map(attempt, acts))


def test_of_reviewers_acting_at_once_exactly_one_wins(play_on_both, ledger):
    harness = play_on_both(guarded(ledger), conversation(READ, refunding(500), DONE))
    reviews, expected = harness.reviews, []
    harness.client.submit_many("shop", [TICKET | {"account_id": f"acct_{n}"} for n in range(6)])
    harness.work()
    claimed = at_once(*(partial(reviews.claim_next, by=name) for name in "abcdef"))
    assert sorted(item.id for item in claimed) == [item.id for item in reviews.list()]
    for item in claimed:
        reviews.release(item.id, by=item.claimed_by)
        (winner,) = filter(
            None,
            at_once(
                partial(reviews.approve, item.id, by="200", arguments={"cents": 200}),
                partial(reviews.approve, item.id, by="300", arguments={"cents": 300}),
                partial(reviews.reject, item.id, by="no", reason="No."),
            ),
        )
        assert [act.by for act in reviews.audit(item.id)][2:] == [winner.decided_by]
        expected += [int(winner.decided_by)] if winner.action == "approve" else []
    harness.work()
    assert sorted(amounts(ledger)) == sorted(expected)


def test_a_claim_keeps_others_off_until_it_lapses_and_every_act_is_recorded(play_on_both, ledger):
    harness = play_on_both(guarded(ledger), READ, refunding(500))
    harness.run(TICKET)
    reviews, id = harness.reviews, harness.review.id
    assert reviews.claim(id, by="ana").claimed_by == "ana"
    for act in (reviews.claim, reviews.approve, reviews.release):
        with pytest.raises(Conflict, match="ana has claimed"):
            act(id, by="bo")
    reviews.claim(id, by="ana", seconds=0.05)
    until(lambda: reviews.get(id).claimed_by is None)
    decided = reviews.approve(id, by="bo", arguments={"cents": 200})
    trail = reviews.audit(id)
    assert [(act.by, act.action) for act in trail] == [("ana", "claim"), ("ana", "claim"), ("bo", "approve")]
    assert trail[-1].detail == {"arguments": {"cents": 200}}
    assert decided.created_at <= trail[0].at <= decided.decided_at <= trail[-1].at
    assert reviews.list(decided=True) == [decided]


def test_an_escalation_is_resolved_sent_back_or_rejected(play):
    harness = play(shop(budget=Budget(model_calls=1)), READ, READ, DONE, READ)
    reviews = harness.reviews
    harness.run(TICKET)
    reviews.resolve(harness.review.id, by="ana", output=Reply(text="From Ana."))
    outcome = harness.resume()
    assert (*stop(outcome), outcome.output.text) == ("completed", "resolved", "From Ana.")

    harness.run(TICKET)
    reviews.send_back(harness.review.id, by="ana", guidance="Just answer.")
    assert (harness.resume().model_calls, harness.resume().status) == (2, "completed")
    assert "Just answer." in harness.gemini.requests[-1].texts[-1]

    harness.run(TICKET)
    reviews.reject(harness.review.id, by="ana", reason="Spam.")
    outcome = harness.resume()
    assert (*stop(outcome), outcome.message) == ("failed", "rejected", "Spam.")


def test_a_bad_act_is_refused_and_changes_nothing(play):
    harness = play(shop(), ESCALATE)
    harness.run(TICKET)
    reviews, item = harness.reviews, harness.review
    for act in [
        partial(reviews.resolve, item.id, by="ana", output={"words": "Hi"}),
        partial(reviews.approve, item.id, by="ana"),
        partial(reviews.settle, item.id, by="ana", happened=True),
        partial(reviews.send_back, item.id, by="ana", guidance=" "),
        partial(reviews.reject, item.id, by="", reason="Spam."),
        partial(reviews.claim, item.id, by="ana", seconds=float("nan")),
        partial(reviews.list, limit=-1),
    ]:
        with pytest.raises(InvalidInput):
            act()
    other = harness.client.for_tenant("other").reviews
    for act in (other.get, other.audit, other.evidence, partial(other.reject, by="eve", reason="No.")):
        with pytest.raises(NotFound):
            act(item.id)
    assert (other.list(), other.claim_next(by="eve")) == ([], None)
    assert (harness.review, reviews.audit(item.id)) == (item, [])


def test_a_final_answer_can_need_approval(play):
    approval = Approval(queue="tone", when=lambda ctx, reply: "sorry" in reply.text)
    harness = play(shop(approval=approval), DONE, answer(text="We are sorry."))
    assert harness.run(TICKET).status == "completed"
    outcome = harness.run(TICKET)
    assert (*stop(outcome), outcome.output) == ("in_review", "answer_approval", None)
    assert (harness.review.queue, harness.review.draft) == ("tone", {"text": "We are sorry."})
    harness.reviews.approve(harness.review.id, by="ana")
    outcome = harness.resume()
    assert (*stop(outcome), outcome.output.text) == ("completed", "approved", "We are sorry.")


def test_a_draft_from_before_a_write_is_not_offered(play, ledger):
    def never(ctx, reply):
        raise Refuse("Refund them first.")

    turns = [answer(text="No refund."), READ, refunding(5), ESCALATE]
    harness = play(shop(refund_tool(ledger), checks=[never]), *turns)
    harness.run(TICKET)
    assert (amounts(ledger), harness.review.draft) == ([5], None)
