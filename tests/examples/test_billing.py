import pytest

from stepward import InvalidInput
from stepward.examples.billing import BILLING, billing
from stepward.examples.billing.sample import SampleHelpdesk
from stepward.examples.standin import script
from stepward.flow.loading import load
from stepward.testing import Harness, answer, call, route
from tests.examples.tickets import ticket

LOOKUPS = [
    route("question"),
    call("get_latest_invoice"),
    call("get_payment_status", invoice_id="in_1001-2612"),
]


def reply(text="It is paid.", **changes):
    fields = {"issue_type": "payment_status", "internal_summary": "Paid.", "confidence": 0.9}
    return answer(fields | changes, customer_message=text)


@pytest.fixture
def harness():
    with Harness(billing, script) as harness:
        yield harness


def test_the_package_holds_the_flow_and_its_contract():
    assert load("stepward.examples.billing") == {"billing": billing}
    assert billing.contract is BILLING
    assert (billing.budget.model_calls, billing.budget.tool_calls, billing.budget.seconds) == (6, 5, 20)
    assert not any(spec.writes for spec in billing.specs.values())


def test_a_question_forces_both_lookups_and_is_answered_in_the_customers_language(harness):
    outcome = harness.run(ticket("large invoice", locale="de-DE"))
    assert outcome.output.customer_message == "Die Rechnung INV-1012-2612 über 2.400,00 USD ist bezahlt."
    assert outcome.tools == ("get_latest_invoice", "get_payment_status")
    assert [(request.mode, request.allowed) for request in harness.gemini.requests[1:]] == [
        ("ANY", ["get_latest_invoice", "escalate"]),
        ("ANY", ["get_payment_status", "escalate"]),
        ("AUTO", []),
    ]
    assert SampleHelpdesk().tickets() == []


def test_each_escalation_opens_one_support_ticket(harness):
    reasons = {
        "double charge": "overpaid",
        "no invoice": "invoice_missing",
        "conflicting data": "payment_data_conflict",
        "missing payment data": "payment_data_missing",
        "lookup fails": "tool_failed",
    }
    assert {story: harness.run(ticket(story)).reason for story in reasons} == reasons
    harness.advance(3600)
    opened = SampleHelpdesk().tickets()
    assert [each.subject for each in opened] == [f"Billing: {reason}" for reason in reasons.values()]
    assert "Is my invoice paid?" in opened[0].body

    harness.reviews.send_back(harness.review.id, by="ana", guidance="Try again.")
    assert harness.resume().status == "in_review"
    assert len(SampleHelpdesk().tickets()) == len(reasons) + 1


def test_some_requests_go_straight_to_a_person(harness):
    restricted = ("restricted_action",)
    for message, reason, flags in [
        ("I want a refund", "refund", restricted),
        ("Cancel my plan", "cancellation", restricted),
        ("Update my card", "payment_method_change", restricted),
        ("I will file a chargeback", "chargeback", ()),
        ("You will hear from my lawyer", "legal_threat", ()),
        ("Let me talk to a human", "human_requested", ()),
    ]:
        outcome = harness.run(ticket(message=message))
        assert (outcome.status, outcome.reason, outcome.flags) == ("in_review", reason, flags)
        assert (outcome.model_calls, outcome.tool_calls) == (1, 0)


def test_a_stranger_is_blocked_before_any_model_call(harness):
    assert harness.run(ticket(user_id="u_1002")).status == "blocked"
    assert (harness.gemini.requests, SampleHelpdesk().tickets()) == ([], [])


def test_a_blank_message_is_refused_at_submit(harness):
    with pytest.raises(InvalidInput, match="message"):
        harness.run(ticket(message=" \n"))


def test_a_doubtful_draft_goes_to_a_person(harness):
    for turn, reason, flags in [
        (reply("Sie haben 1.234,56 € bezahlt."), "unverified_amount", ()),
        (reply(confidence=0.69), "low_confidence", ()),
        (reply(issue_type="other"), "out_of_scope", ()),
        (reply(issue_type="refund", confidence=0.1), "refund", ("restricted_action",)),
    ]:
        harness.gemini.script = [*LOOKUPS, turn]
        outcome = harness.run(ticket())
        assert (outcome.status, outcome.reason, outcome.flags) == ("in_review", reason, flags)
        assert harness.review.draft["internal_summary"] == "Paid."


def test_a_badly_worded_draft_is_written_again_once(harness):
    longest = "word " * 119
    for bad in ("word " * 120, "支払" * 120, "I ran Create_Support_Ticket.", "Nous vous rembourserons."):
        harness.gemini.script = [*LOOKUPS, reply(bad), reply(longest)]
        assert harness.run(ticket()).output.customer_message == longest
    harness.gemini.script = [*LOOKUPS, reply("We will refund you."), reply("A refund is coming.")]
    assert harness.run(ticket()).reason == "check_failed"


def test_an_answer_needs_the_status_of_the_latest_invoice(harness):
    older, latest = (call("get_payment_status", invoice_id=f"in_1010-{month}") for month in (2611, 2612))
    harness.gemini.script = [*LOOKUPS[:2], older, reply("Too early."), latest, reply()]
    assert harness.run(ticket("older unpaid invoice")).output.customer_message == "It is paid."


def test_only_a_fetched_invoice_can_be_looked_up(harness):
    other = call("get_payment_status", invoice_id="in_1012-2612")
    harness.gemini.script = [route("unsure"), LOOKUPS[2], LOOKUPS[1], other, LOOKUPS[2], reply()]
    assert harness.run(ticket(message="Check in_1012-2612")).status == "completed"
    errors = [each.error and each.error.type for each in harness.trace().calls]
    assert errors == ["prerequisite_missing", None, "refused", None]
