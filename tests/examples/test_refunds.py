from datetime import timedelta

import pytest

from stepward.examples.billing.backend import open_billing
from stepward.examples.refunds import refunds
from stepward.examples.standin import script
from stepward.testing import Harness, answer, call, route
from tests.examples.tickets import ACCOUNT, ticket
from tests.support.stripe_server import API_KEY, StripeServer, error

CREATE_REFUND = "POST /v1/refunds"


@pytest.fixture
def stripe(monkeypatch):
    server = StripeServer()
    for story, minor in (("paid", 4900), ("large invoice", 240000)):
        server.add("customer", id=ACCOUNT[story], metadata={"user_ids": ticket(story)["user_id"]})
        server.add_invoice(ACCOUNT[story], "paid", minor, ("succeeded",))
    monkeypatch.setenv("STEPWARD_BILLING_BACKEND", "stripe")
    monkeypatch.setenv("STRIPE_API_KEY", API_KEY)
    monkeypatch.setenv("STRIPE_API_BASE", server.url)
    yield server
    server.close()


@pytest.fixture(params=["sample", "stripe"])
def harness(request):
    if request.param == "stripe":
        request.getfixturevalue("stripe")
    with Harness(refunds, script) as harness:
        yield harness


on_sample = pytest.mark.parametrize("harness", ["sample"], indirect=True)
on_stripe = pytest.mark.parametrize("harness", ["stripe"], indirect=True)


def refunded(story="paid"):
    billing = open_billing()
    return billing.payment_status(ACCOUNT[story], billing.latest_invoice(ACCOUNT[story]).id).refunded.minor


def test_a_small_refund_needs_nobody_and_cannot_exceed_the_balance(harness):
    outcome = harness.run(ticket(message="Refund $30 please"))
    assert (outcome.output.customer_message, outcome.applied) == ("We refunded 30.00 USD.", True)
    again = harness.run(ticket(message="Refund $30 please"))
    assert (again.status, again.applied, again.output.refund_id) == ("completed", False, None)
    assert refunded() == 3000


def test_a_large_refund_waits_for_finance_who_can_change_it(harness):
    assert harness.run(ticket("large invoice", "Refund it all")).reason == "approval_required"
    review = harness.review
    assert (review.queue, review.arguments) == ("finance", {"amount": "2400.00", "currency": "USD"})
    assert refunded("large invoice") == 0
    harness.reviews.approve(review.id, by="ana", arguments={"amount": "1200.50"})
    assert harness.resume().output.customer_message == "We refunded 1,200.50 USD."
    assert refunded("large invoice") == 120050


@on_sample
def test_small_refunds_add_up_to_an_approval(harness):
    assert harness.run(ticket("large invoice", "Refund $50")).applied
    assert harness.run(ticket("large invoice", "Refund $0.01")).reason == "approval_required"
    harness.reviews.reject(harness.review.id, by="ana", reason="No.")
    assert (harness.resume().status, refunded("large invoice")) == ("completed", 5000)


@on_sample
def test_amounts_follow_the_currencys_decimals(harness):
    assert not harness.run(ticket("paid in yen", "Refund ¥10.50")).applied
    assert not harness.run(ticket(message="Refund $1.005")).applied
    assert harness.run(ticket("paid in yen", "Refund ¥1,000")).applied
    assert (refunded("paid in yen"), refunded()) == (1000, 0)


@on_sample
def test_a_reply_cannot_claim_a_refund_that_was_not_made(harness):
    claim = "We have refunded you."
    harness.gemini.script = [
        route("question"),
        call("issue_refund", amount="1", currency="USD"),
        answer(customer_message=claim, refund_id="re_1"),
        answer(customer_message=claim),
    ]
    assert (harness.run(ticket()).reason, refunded()) == ("answer_approval", 0)


@on_sample
def test_a_reply_cannot_claim_more_than_was_refunded(harness):
    harness.gemini.script = [
        route("refund"),
        call("get_latest_invoice"),
        call("get_payment_status", invoice_id="in_1001-2612"),
        call("issue_refund", amount="20", currency="USD"),
        answer(customer_message="We refunded $49.", refund_id="re_1"),
        answer(customer_message="We refunded $20.", refund_id="re_1"),
    ]
    assert harness.run(ticket()).output.customer_message == "We refunded $20."


def lose_the_answer(serve):
    serve()


def keys_sent(stripe):
    return [headers["Idempotency-Key"] for method, *_, headers in stripe.requests if method == "POST"]


@on_stripe
def test_a_failed_call_to_stripe_is_repeated_with_the_same_key(harness, stripe):
    stripe.once(CREATE_REFUND, lambda serve: error(500, "Try again.", kind="api_error"))
    harness.run(ticket(message="Refund $20"))
    assert harness.advance(60).applied
    first, second = keys_sent(stripe)
    assert (first, refunded()) == (second, 2000)


@on_stripe
@pytest.mark.parametrize(("delay", "via"), [(60, None), (timedelta(hours=25), "reconcile")])
def test_a_refund_whose_answer_was_lost_is_found_and_not_made_again(harness, stripe, delay, via):
    stripe.once(CREATE_REFUND, lose_the_answer)
    harness.run(ticket(message="Refund $20"))
    outcome = harness.advance(delay)
    (refund,) = stripe.all("refund")
    assert (outcome.output.refund_id, len(keys_sent(stripe))) == (refund["id"], 1)
    assert (harness.trace().calls[-1].via == "reconcile") == bool(via)


@on_stripe
def test_after_the_keys_lifetime_a_refund_that_cannot_be_found_goes_to_a_person(harness, stripe):
    stripe.once(CREATE_REFUND, lambda serve: None)
    harness.run(ticket(message="Refund $20"))
    assert harness.advance(timedelta(hours=25)).reason == "unknown_write"
    assert (len(keys_sent(stripe)), refunded()) == (1, 0)
