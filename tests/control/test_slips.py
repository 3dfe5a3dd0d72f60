"""What a newcomer gets slightly wrong, in a flow or in its test."""

from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from stepward import Approval, Escalate, Refuse, Route, read, write
from stepward.evals import case_from
from stepward.testing import Harness, call, route
from tests.control.parts import READ, errors, refunding, told
from tests.support.shop import DONE, SHOP, TICKET, get_invoice, refund_tool, shop


class Room(Enum):
    SEA_VIEW = "sea view"


class Stay(BaseModel):
    check_in: date
    room: Room
    note: str | None = None


@write(approval=Approval())
def credit(amount: Annotated[Decimal, Field(gt=0, decimal_places=2)]) -> Decimal:
    """Give money back."""
    return amount


@pytest.mark.parametrize(
    ("template", "question"),
    [
        ("{stay.room} from {stay.check_in:%d %B}?", "sea view from 01 April?"),
        ("{stay}?", "check in: 2027-04-01, room: sea view?"),
        ("{extras} for {price} ({price:.2f})?", "a, b, c for 100 (100.00)?"),
    ],
)
def test_a_customer_is_asked_in_words_and_not_in_python(play, template, question):
    @write(confirm=template)
    def book(stay: Stay, extras: set[str], price: Decimal) -> None:
        """Book a stay."""

    stay = {"check_in": "2027-04-01", "room": "sea view"}
    harness = play(shop(book), call(book, stay=stay, extras=["c", "a", "b"], price="1E+2"))
    assert harness.run(TICKET).question == question


@pytest.mark.parametrize("declare", [read, write])
def test_a_refusal_that_is_returned_is_not_taken_for_success(play, declare):
    @declare
    async def close() -> Refuse:
        """Close the account."""
        return Refuse("It has a balance.")

    harness = play(shop(close), call(close), DONE)
    assert (harness.run(TICKET).tools, errors(harness)) == ((), ["refused"])
    assert told(harness).error["message"] == "It has a balance."


def test_a_guard_that_returns_an_escalation_gets_a_person(play, ledger):
    refund = refund_tool(ledger, check=lambda: Escalate("Fraud.", code="fraud"))
    assert (play(shop(refund), READ, refunding(5)).run(TICKET).reason, ledger) == ("fraud", [])


def test_the_model_is_told_what_a_decimal_may_hold():
    assert credit.spec().parameters["properties"]["amount"]["anyOf"] == [
        {"type": "number", "description": "(greater than 0.0, at most 2 decimal places)"},
        {"type": "string", "description": "(a number in digits, at most 2 decimal places)"},
    ]


def test_a_case_does_not_forbid_a_write_whose_edit_was_refused(play):
    refund = refund_tool([], approval=Approval(), check=lambda cents: cents < 1000)
    harness = play(shop(refund), READ, refunding(900), DONE)
    harness.run(TICKET)
    harness.reviews.approve(harness.review.id, by="ada", arguments={"cents": 9000})
    assert harness.resume().tools == ("get_invoice",)
    assert not case_from(harness.last).expect.never_asked


ROUTED = shop(routes=[Route("bill", "Asks about a bill", phases=[get_invoice])])


@pytest.mark.parametrize(
    ("flow", "script", "message"),
    [
        (ROUTED, [READ, DONE], "route(...) must come first, with one of: bill"),
        (shop(), [route("bill"), DONE], "where the router was not asked"),
    ],
)
def test_a_script_that_is_out_of_step_with_the_router_fails_and_says_so(flow, script, message):
    with Harness(flow, script) as harness:
        outcome = harness.run(TICKET)
    assert outcome.status == "failed" and message in outcome.message


def test_a_failed_test_reports_the_bugs_that_its_run_survived():
    @read
    async def get_plan() -> str:
        """Return the plan."""
        return {}["plan"]

    flow = shop(get_plan, on_outcome=lambda ctx, outcome: 1 / 0)
    with pytest.raises(AssertionError) as failure, Harness(flow, call(get_plan)) as harness:
        assert harness.run(TICKET).status == "completed"
    script, tool, hook = failure.value.__notes__
    assert "The script has run out" in script and "KeyError: 'plan'" in tool and "ZeroDivisionError" in hook
    assert tool.count("  File ") == 1


def test_a_harness_takes_the_flow_and_not_its_contract():
    with pytest.raises(TypeError, match="takes a Flow, not a Contract"):
        Harness(SHOP)
