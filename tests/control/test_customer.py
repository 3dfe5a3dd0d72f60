import pytest

from stepward import Approval, Budget, Conflict, Contract, Flow, InvalidInput, KnownId, Route, write
from stepward.testing import answer, call, route
from tests.control.parts import READ, amounts, refunding, stop, told
from tests.support.shop import DONE, TICKET, Reply, Ticket, get_invoice, refund_tool, shop

CONFIRM = "Refund {cents} cents?"


def asking(question):
    return call("ask_customer", question=question)


def test_a_redelivered_reply_does_not_answer_the_next_question(play_on_both):
    harness = play_on_both(shop(ask=True), asking("Which month?"), asking("Which card?"), DONE)
    outcome = harness.run(TICKET)
    assert (outcome.status, outcome.question, harness.reviews.list()) == (
        "awaiting_input",
        "Which month?",
        [],
    )
    with pytest.raises(Conflict, match="Reply in words"):
        harness.confirm()
    assert [harness.reply("May", key="m1").question for _ in range(2)] == ["Which card?"] * 2
    assert told(harness).output == {"customer_reply": "May"}
    assert [harness.reply("Visa", key="m2").status for _ in range(2)] == ["completed"] * 2
    with pytest.raises(Conflict, match="not waiting"):
        harness.reply("Hello?")


def test_no_reply_in_time_goes_to_a_person(play):
    harness = play(shop(ask=True, reply_within=600), asking("Which month?"), DONE)
    harness.run(TICKET)
    assert harness.advance(500).status == "awaiting_input"
    assert stop(harness.advance(101)) == ("in_review", "no_reply")
    harness.reviews.send_back(harness.review.id, by="ana", guidance="It was May.")
    assert harness.resume().status == "completed"


@pytest.mark.parametrize(("yes", "refunded"), [(True, [5]), (False, [])])
def test_the_customer_confirms_the_exact_call(play, ledger, yes, refunded):
    harness = play(shop(refund_tool(ledger, confirm=CONFIRM)), READ, refunding(5), refunding(5), DONE)
    assert (harness.run(TICKET).question, ledger) == ("Refund 5 cents?", [])
    assert (harness.confirm(yes).status, amounts(ledger)) == ("completed", refunded)


def test_the_customer_confirms_what_the_reviewer_made_of_it(play, ledger):
    harness = play(shop(refund_tool(ledger, confirm=CONFIRM, approval=Approval())), READ, refunding(5), DONE)
    harness.run(TICKET)
    harness.reviews.approve(harness.review.id, by="ana", arguments={"cents": 3})
    assert harness.resume().question == "Refund 3 cents?"
    assert (harness.confirm().status, amounts(ledger)) == ("completed", [3])


def test_text_never_confirms_and_a_late_yes_does_not_confirm_another_call(play, ledger):
    @write(confirm=lambda order: f"Cancel {order}?")
    def cancel_order(order: KnownId) -> None:
        """Cancel an order."""
        ledger.append(order)

    harness = play(
        shop(cancel_order), call("cancel_order", order="A-1"), call("cancel_order", order="B-2"), DONE
    )
    first = harness.run(TICKET | {"message": "Cancel A-1"}).question
    second = harness.reply("Yes, but B-2").question
    assert (first, second) == ("Cancel A-1?", "Cancel B-2?")
    with pytest.raises(Conflict):
        harness.last.confirm(question=first)
    harness.last.confirm(question=second)
    assert (harness.resume().status, ledger) == ("completed", ["B-2"])


def test_the_next_turn_waits_keeps_the_history_and_starts_afresh(play_on_both, ledger):
    refund = refund_tool(ledger)
    routes = [
        Route("refund", "Money", tools=[get_invoice, refund]),
        Route("bill", "Bill", tools=[get_invoice]),
    ]
    flow = shop(refund, routes=routes, approval=Approval(), budget=Budget(model_calls=3))
    turns = [route("bill"), READ, answer(text="Draft."), route("refund"), refunding(5), DONE]
    harness = play_on_both(flow, *turns)
    first = harness.run(TICKET)
    item = harness.review
    assert harness.run(TICKET | {"message": "Refund it."}, follows=first.id).status == "queued"
    harness.reviews.resolve(item.id, by="ana", output={"text": "It is 50 dollars."})
    second = harness.resume()
    assert (second.route, second.model_calls, second.tools, amounts(ledger)) == (
        "refund",
        3,
        ("refund",),
        [5],
    )
    seen = str(harness.gemini.requests[-1].contents)
    assert all(text in seen for text in ("charged twice", "in_acct_1", "It is 50 dollars.", "Refund it."))
    assert "Draft." not in seen


def test_a_turn_can_follow_one_that_was_cancelled_in_the_middle_of_a_call(play, ledger):
    harness = play(shop(refund_tool(ledger, confirm=CONFIRM)), READ, refunding(5), DONE)
    harness.run(TICKET)
    assert harness.run(TICKET, follows=harness.cancel().id).status == "completed"
    assert (told(harness).error["type"], ledger) == ("not_run", [])


class Message(Ticket):
    member_id: str


@pytest.mark.parametrize(
    ("subject", "changed"), [("account_id", "account_id"), (None, "account_id"), (None, "member_id")]
)
def test_a_conversation_cannot_pass_to_somebody_else(play, subject, changed):
    harness = play(Flow(Contract("chat", input=Message, output=Reply, subject=subject), prompt="Help."), DONE)
    first = harness.run(TICKET | {"member_id": "m1"})
    with pytest.raises(InvalidInput, match="cannot follow"):
        harness.run(TICKET | {"member_id": "m1", changed: "another"}, follows=first.id)
