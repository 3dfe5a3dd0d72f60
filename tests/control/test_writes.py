import threading
from typing import Annotated

import pytest
from pydantic import AfterValidator, SecretStr

from stepward import Approval, Context, Refuse, Unavailable, write
from stepward.testing import call, conversation, parallel
from tests.control.parts import READ, amounts, errors, refunding, stop, told
from tests.support.shop import DONE, TICKET, refund_tool, shop
from tests.support.waiting import until


def flaky(ledger, *faults, **rules):
    """A refund that is called, and then raises each of these in turn."""
    faults = list(faults)

    @write(**rules)
    def refund(ctx: Context, cents: int) -> str:
        """Refund."""
        ledger.append((ctx.idempotency_key, cents))
        if faults:
            raise faults.pop(0)
        return "refunded"

    return refund


def test_writes_of_one_turn_run_in_order_and_an_identical_one_only_once(play, ledger):
    turn = parallel(refunding(3), refunding(1), refunding(3), refunding(2))
    harness = play(shop(refund_tool(ledger)), READ, turn, refunding(1.0), DONE)
    harness.run(TICKET)
    assert amounts(ledger) == [3, 1, 2]
    assert len({key for key, _ in ledger}) == 3
    assert errors(harness).count("duplicate_write") == 2


def test_a_tool_can_allow_identical_writes(play, ledger):
    play(shop(refund_tool(ledger, repeatable=True)), READ, refunding(3), refunding(3), DONE).run(TICKET)
    assert amounts(ledger) == [3, 3]


def test_a_write_beside_a_fresh_read_of_its_prerequisite_is_refused(play, ledger):
    harness = play(shop(refund_tool(ledger)), READ, parallel(READ, refunding(3)), DONE)
    harness.run(TICKET)
    assert (errors(harness)[-1], ledger) == ("prerequisite_missing", [])


def test_the_intent_is_committed_before_the_call(play):
    stored = []

    @write
    def refund(ctx: Context, cents: int) -> None:
        """Refund."""
        stored.append((harness.client.run(ctx.run_id).trace().steps[-1].key, ctx.idempotency_key))

    harness = play(shop(refund), refunding(1), DONE)
    key = f"{harness.run(TICKET).id}-0"
    assert stored == [(key, key)]


def test_a_slow_write_keeps_its_lease_and_runs_once(play, ledger):
    """langchain-ai/langgraph#7417"""

    def lease():
        with harness.database.read() as tx:
            return tx.value("SELECT lease_until FROM stepward_work")

    @write
    def refund(cents: int) -> None:
        """Refund, once the lease has been renewed."""
        first = lease()
        until(lambda: lease() > first)
        ledger.append(cents)

    harness = play(shop(refund), refunding(1), DONE, lease_seconds=5)
    assert (harness.run(TICKET).status, ledger) == ("completed", [1])


def test_an_idempotent_write_is_retried_with_its_key_and_without_its_guards(play, ledger):
    refund = flaky(ledger, OSError(), Refuse("Busy."), idempotent=True, check=lambda: not ledger)
    harness = play(shop(refund), refunding(5), DONE)
    harness.run(TICKET)
    harness.advance(10)
    assert (harness.advance(10).status, told(harness).output) == ("completed", "refunded")
    assert ledger == [ledger[0]] * 3


def test_a_key_is_not_trusted_past_its_time(play, ledger):
    harness = play(shop(flaky(ledger, *[OSError()] * 9, idempotent=600)), refunding(5))
    harness.run(TICKET)
    before = len(ledger)
    assert (stop(harness.advance(601)), len(ledger)) == (("in_review", "unknown_write"), before)


def test_retries_are_bounded(play, ledger):
    harness = play(shop(flaky(ledger, *[OSError()] * 9, idempotent=True)), refunding(5))
    harness.run(TICKET)
    outcomes = [harness.advance(60) for _ in range(5)]
    assert (stop(outcomes[-1]), len(ledger)) == (("in_review", "unknown_write"), 4)


@pytest.mark.parametrize(
    ("reconcile", "status"),
    [
        (lambda cents: f"found {cents}", "completed"),
        (lambda: True, "completed"),
        (lambda: None, "in_review"),
        (lambda: False, "in_review"),
        (lambda: filter(None, []), "in_review"),
        (lambda: 1 / 0, "in_review"),
    ],
)
def test_reconcile_can_only_confirm(play, ledger, reconcile, status):
    harness = play(shop(flaky(ledger, OSError(), reconcile=reconcile)), refunding(5), DONE)
    assert (harness.run(TICKET).status, len(ledger)) == (status, 1)


@pytest.mark.parametrize(("happened", "calls"), [(True, 1), (False, 2)])
def test_a_person_says_whether_an_unknown_write_happened(play, ledger, happened, calls):
    harness = play(shop(flaky(ledger, OSError())), refunding(5), refunding(5), DONE)
    assert stop(harness.run(TICKET, key="t1")) == ("in_review", "unknown_write")
    assert ledger[0][0] in harness.review.message
    harness.reviews.settle(harness.review.id, by="ana", happened=happened)
    assert (harness.resume().status, len(ledger)) == ("completed", calls)
    with harness.database.read() as tx:
        assert tx.tuples("SELECT key FROM stepward_writes") == [(ledger[-1][0],)]


def test_a_write_that_times_out_is_unknown(play):
    release = threading.Event()

    @write(timeout=1)
    def refund(cents: int) -> None:
        """Hang."""
        release.wait()

    try:
        assert stop(play(shop(refund), refunding(5)).run(TICKET)) == ("in_review", "unknown_write")
    finally:
        release.set()


def test_a_write_that_says_nothing_happened_is_checked_again_and_retried(play, ledger):
    checks = []
    harness = play(shop(flaky(ledger, Unavailable(), check=lambda: checks.append(1))), refunding(5), DONE)
    harness.run(TICKET)
    outcome = harness.advance(10)
    assert (outcome.status, outcome.tool_calls, len(checks), ledger) == ("completed", 1, 2, [ledger[0]] * 2)


def test_a_write_whose_result_cannot_be_stored_still_happened(play):
    @write
    def refund(cents: int):
        """Refund."""
        return object()

    harness = play(shop(refund), refunding(5), DONE)
    assert harness.run(TICKET).tools == ("refund",)
    assert "was applied" in told(harness).output


@pytest.mark.parametrize(
    ("hint", "value"), [(Annotated[int, AfterValidator(lambda n: n * 100)], 5), (SecretStr, "hunter2")]
)
def test_a_write_never_gets_other_values_than_its_check_did(play, ledger, hint, value):
    @write
    def refund(cents: hint) -> None:
        """Refund."""
        ledger.append(cents)

    harness = play(shop(refund), refunding(value), DONE)
    harness.run(TICKET)
    assert ledger == []
    assert "Convert values in the body" in harness.trace().calls[0].traceback


def test_cancelling_never_hides_a_write_of_unknown_outcome(play_on_both, ledger):
    harness = play_on_both(shop(flaky(ledger, OSError())), refunding(5))
    harness.run(TICKET)
    assert stop(harness.cancel()) == ("in_review", "unknown_write")
    harness.reviews.settle(harness.review.id, by="ana", happened=True)
    outcome = harness.resume()
    assert (outcome.status, outcome.tools) == ("cancelled", ("refund",))


def test_a_cancel_during_the_check_stops_the_write_and_one_during_the_call_keeps_it(play_on_both, ledger):
    def cancel_at(cents, ctx, when):
        if cents == when:
            harness.client.run(ctx.run_id).cancel()

    @write(check=lambda ctx, cents: cancel_at(cents, ctx, 1))
    def refund(ctx: Context, cents: int) -> None:
        """Refund."""
        cancel_at(cents, ctx, 2)
        ledger.append(cents)

    harness = play_on_both(shop(refund), refunding(1), parallel(refunding(2), refunding(3)))
    outcomes = [harness.run(TICKET), harness.run(TICKET)]
    assert [(each.status, each.tools) for each in outcomes] == [("cancelled", ()), ("cancelled", ("refund",))]
    assert ledger == [2]


def test_runs_on_one_subject_cannot_both_refund_one_balance(play_on_both, ledger):
    def others_have_waited():
        steps = [step for run in runs for step in run.trace().steps]
        return sum(getattr(step, "reason", None) == "subject_busy" for step in steps) >= len(runs) - 1

    def unrefunded():
        if ledger:
            raise Refuse("It has been refunded.")
        until(others_have_waited)

    harness = play_on_both(
        shop(refund_tool(ledger, check=unrefunded)), conversation(READ, refunding(5), DONE)
    )
    runs = harness.client.submit_many("shop", [TICKET] * 3)
    until(lambda: harness.work() or all(run.outcome().status == "completed" for run in runs))
    assert amounts(ledger) == [5]


def test_a_write_of_unknown_outcome_holds_up_its_own_subject_only(play, ledger):
    harness = play(shop(flaky(ledger, OSError())), conversation(refunding(5), DONE))
    harness.run(TICKET)
    unknown = harness.review
    assert harness.run(TICKET | {"account_id": "acct_2"}).status == "completed"
    assert (harness.run(TICKET).status, len(ledger)) == ("running", 2)
    harness.reviews.settle(unknown.id, by="ana", happened=True)
    harness.work()
    assert harness.advance(60).status == "completed"


@pytest.mark.parametrize("guard", ["check", "authorize"])
def test_guards_run_again_just_before_the_write(play, ledger, guard):
    """chatwoot/chatwoot#13673"""
    taken_over = []
    guards = {"check": None, "authorize": None, guard: lambda ctx: not taken_over}
    refund = refund_tool(ledger, approval=Approval(), check=guards["check"])
    harness = play(shop(refund, authorize=guards["authorize"]), READ, refunding(5), DONE)
    harness.run(TICKET)
    taken_over.append("by an agent")
    harness.reviews.approve(harness.review.id, by="ana")
    assert (harness.resume().status, ledger) == ("completed" if guard == "check" else "blocked", [])


def test_a_write_sent_beside_a_question_does_not_outrun_the_reply(play, ledger):
    turn = parallel(call("ask_customer", question="Shall I refund it?"), refunding(5))
    harness = play(shop(refund_tool(ledger), ask=True), READ, turn, DONE)
    harness.run(TICKET)
    assert (harness.reply("No, please don't.").status, ledger) == ("completed", [])
