"""Producers that have only a published schema refuse what the flow's own models would, and say why."""

from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel

from stepward import Contract, Flow, InvalidInput
from stepward.testing import call
from tests.control.test_slips import Stay, credit
from tests.support.shop import DONE, TICKET, shop


class Booking(BaseModel):
    received: date | None = None
    stay: Stay | None = None
    total: Decimal | None = None


@pytest.mark.parametrize(
    ("given", "fields"),
    [
        ({"received": "1 May"}, {"received": "is not a 'date'"}),
        ({"received": 5}, {"received": "is not of type 'string'"}),
        ({"stay": {"room": "sea view"}}, {"stay.check_in": "Field required"}),
        ({"total": "lots"}, {"total": "Input should be a valid decimal"}),
        ({"total": "NaN"}, {"total": "Input should be a finite number"}),
    ],
)
def test_an_optional_field_names_its_fault(play, given, fields):
    harness = play(Flow(Contract("hotel", input=Booking, output=Booking), prompt="Help."))
    with pytest.raises(InvalidInput) as refused:
        harness.client.submit("hotel", given)
    assert refused.value.fields == fields


def test_a_reviewers_bad_amount_is_refused_while_the_item_is_still_open(play):
    harness = play(shop(credit), call(credit, amount=80.5), DONE)
    harness.run(TICKET)
    for amount, fault in [("-5", "greater than 0"), ("40,50", "valid decimal"), (1.005, "2 decimal places")]:
        with pytest.raises(InvalidInput, match=f"The arguments are not valid: amount: .*{fault}"):
            harness.reviews.approve(harness.review.id, by="ada", arguments={"amount": amount})
    harness.reviews.approve(harness.review.id, by="ada", arguments={"amount": "40.50"})
    assert (harness.resume().status, harness.trace().calls[-1].output) == ("completed", "40.50")
