"""A handoff, a follow-up, a deploy or another spelling is no way round a guard, or to a second write."""

from decimal import Decimal
from functools import partial
from itertools import count
from typing import Annotated

import pytest
from pydantic import PlainSerializer

from stepward import Approval, Route, read, write
from stepward.testing import call, route
from tests.control.parts import READ, amounts, errors, refunding, stop
from tests.control.test_handoffs import SETTLED, clerk, delegating
from tests.control.test_writes import flaky
from tests.support.shop import DONE, TICKET, get_invoice, refund_tool, shop

LARGE = Approval(when=lambda cents: cents > 100)


@pytest.mark.parametrize("guard", ["authorize", "allow"])
@pytest.mark.parametrize("still_allowed", [True, False])
def test_a_childs_write_needs_its_parents_permission_too(play, ledger, guard, still_allowed):
    allowed = {TICKET["message"]: True}

    def permitted(ctx):
        return allowed[ctx.input.message]  # Only the parent's input has a message.

    child = clerk(refund_tool(ledger, approval=Approval()))
    routes = [Route("refund", "Money", tools=[child], allow=permitted if guard == "allow" else None)]
    flow = shop(child, routes=routes, authorize=permitted if guard == "authorize" else None)
    harness = play(flow, route("refund"), delegating(), READ, refunding(5), SETTLED, DONE)
    harness.run(TICKET)
    allowed[TICKET["message"]] = still_allowed
    harness.reviews.approve(harness.review.id, by="ana")
    expected = (("completed", None), [5]) if still_allowed else (("in_review", "handoff_failed"), [])
    assert (stop(harness.resume()), amounts(ledger)) == expected


def test_a_childs_write_takes_turns_on_its_own_subject(play, ledger):
    harness = play(shop(clerk(flaky(ledger, OSError()))), *[delegating(), refunding(5)] * 2)
    assert harness.run(TICKET, subject="one user").reason == "unknown_write"
    assert (harness.run(TICKET, subject="another user").status, len(ledger)) == ("running", 1)


def test_a_guard_may_have_other_parameters_bound_with_partial(play, ledger):
    above = Approval(when=partial(lambda cents, limit: cents > limit, limit=4))
    harness = play(shop(refund_tool(ledger, approval=above)), READ, refunding(5))
    assert harness.run(TICKET).reason == "approval_required"


def test_a_worker_without_the_parents_code_leaves_the_write_to_one_that_has_it(play, ledger):
    child = clerk(refund_tool(ledger, approval=Approval()))
    harness = play(shop(child), delegating(), READ, refunding(5), SETTLED, DONE)
    harness.run(TICKET)
    parent = harness.flow
    harness.deploy(child)
    harness.reviews.approve(harness.review.id, by="ana")
    assert (harness.resume().ended_at, ledger) == (None, [])
    harness.deploy(parent)
    assert (harness.advance(60).status, amounts(ledger)) == ("completed", [5])


@pytest.mark.parametrize("through_a_child", [False, True])
def test_a_follow_up_repeats_a_write_only_if_a_reviewer_says_so(play, ledger, through_a_child):
    def turn(cents):
        own = [READ, refunding(cents), DONE]
        return [delegating(), *own, DONE] if through_a_child else own

    refund = refund_tool(ledger)
    harness = play(shop(clerk(refund) if through_a_child else refund), *turn(5), *turn(6), *turn(5))
    second = harness.run(TICKET, follows=harness.run(TICKET).id)
    third = harness.run(TICKET | {"message": "Where is my refund?"}, follows=second.id)
    assert (stop(third), amounts(ledger)) == (("in_review", "repeat_write"), [5, 6])
    harness.reviews.approve(harness.review.id, by="ana")
    assert (harness.resume().status, amounts(ledger)) == ("completed", [5, 6, 5])


def test_a_repeatable_write_is_repeated_in_a_follow_up(play, ledger):
    harness = play(shop(refund_tool(ledger, repeatable=True)), READ, refunding(5), DONE, refunding(5), DONE)
    harness.run(TICKET, follows=harness.run(TICKET).id)
    assert amounts(ledger) == [5, 5]


def test_a_follow_up_cannot_slip_under_a_reviewers_no(play, ledger):
    harness = play(shop(refund_tool(ledger, approval=LARGE)), READ, refunding(500), DONE, refunding(99))
    first = harness.run(TICKET)
    harness.reviews.reject(harness.review.id, by="ana", reason="Nothing is owed.")
    outcome = harness.run(TICKET | {"message": "Then just 99 cents."}, follows=first.id)
    assert (stop(outcome), ledger) == (("in_review", "approval_required"), [])


@pytest.mark.parametrize("again", ["5.0", 5, "5.00"])
def test_another_spelling_is_the_same_write(play, ledger, again):
    @write
    def pay(dollars: Decimal) -> None:
        """Pay."""
        ledger.append(dollars)

    harness = play(shop(pay), call("pay", dollars="5.00"), call("pay", dollars=again), DONE)
    harness.run(TICKET)
    assert (errors(harness), ledger) == ([None, "duplicate_write"], [5])


def test_an_approval_outlives_the_order_in_which_each_worker_writes_a_set(play, ledger):
    dumped = count()

    def as_in_another_process(lines):
        turn = next(dumped) % len(lines)
        return sorted(lines)[turn:] + sorted(lines)[:turn]

    @write(approval=Approval())
    def cancel(lines: Annotated[set[str], PlainSerializer(as_in_another_process)]) -> None:
        """Cancel these lines."""
        ledger.append(lines)

    harness = play(shop(cancel), call("cancel", lines=list("gfedcba")), DONE)
    harness.run(TICKET)
    harness.reviews.approve(harness.review.id, by="ana")
    assert (harness.resume().status, ledger) == ("completed", [set("abcdefg")])


def test_an_older_release_does_not_open_a_read_that_is_restricted_today(play, ledger):
    @read
    def salaries() -> None:
        """List salaries."""
        ledger.append("read")

    harness = play(shop(salaries), call("escalate", reason="Odd."), READ, call("salaries"))
    harness.run(TICKET, caller="guest")
    routes = [
        Route("staff", "Asks about pay", tools=[get_invoice, salaries], allow=lambda ctx: ctx.caller == "hr"),
        Route("bill", "Asks about a bill", tools=[get_invoice]),
    ]
    harness.deploy(shop(salaries, routes=routes))
    harness.reviews.send_back(harness.review.id, by="ana", guidance="Go on.")
    outcome = harness.resume()
    assert (outcome.status, outcome.tools, ledger) == ("blocked", ("get_invoice",), [])


def test_a_deploy_that_withdraws_idempotent_stops_the_retries(play, ledger):
    harness = play(shop(flaky(ledger, *[OSError()] * 9, idempotent=True)), refunding(5))
    harness.run(TICKET)
    harness.deploy(shop(flaky(ledger)))
    before = len(ledger)
    outcomes = [harness.advance(60) for _ in range(4)]
    assert (stop(outcomes[-1]), len(ledger)) == (("in_review", "unknown_write"), before)
