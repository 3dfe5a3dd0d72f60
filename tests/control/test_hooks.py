from stepward import Approval
from stepward.testing import call
from tests.control.parts import READ, refunding
from tests.control.test_handoffs import SETTLED, clerk, delegating
from tests.support.shop import DONE, TICKET, Reply, get_invoice, refund_tool, shop
from tests.support.waiting import until

ESCALATE = call("escalate", reason="Odd.")


def listening(heard):
    async def on_escalate(ctx, review):
        heard.append((ctx.run_id, review.reason))

    return {"on_escalate": on_escalate, "on_outcome": lambda ctx, it: heard.append((it.id, it.status))}


def test_a_hook_outlives_its_worker_and_keeps_its_key(play_on_both):
    calls = []

    def on_outcome(ctx, outcome):
        calls.append((ctx.idempotency_key, ctx.metadata, ctx.result(get_invoice).id, outcome))
        if len(calls) == 1:
            raise OSError("The helpdesk is down.")

    harness = play_on_both(shop(on_outcome=on_outcome), READ, DONE)
    outcome = harness.run(TICKET, key="zd-1", metadata={"ticket": 1})
    harness.deploy(harness.flow)
    until(lambda: harness.work() or harness.trace().deliveries[0].delivered_at)
    (delivery,) = harness.trace().deliveries
    assert calls == [(delivery.id, {"ticket": 1}, "in_acct_1", outcome)] * 2
    assert outcome.output == Reply(text="Done.")


def test_hooks_hear_of_each_escalation_question_and_end_and_of_no_approval(play, ledger):
    heard = []
    flow = shop(refund_tool(ledger, approval=Approval()), ask=True, **listening(heard))
    harness = play(flow, call("ask_customer", question="Why?"), READ, refunding(5), ESCALATE, ESCALATE)
    harness.run(TICKET)
    harness.reply("Because.")
    harness.reviews.approve(harness.review.id, by="ana")
    harness.resume()
    harness.reviews.send_back(harness.review.id, by="ana", guidance="Again.")
    harness.resume()
    harness.reviews.resolve(harness.review.id, by="ana", output={"text": "From Ana."})
    harness.resume()
    assert [what for _, what in heard] == [
        "awaiting_input",
        "model_escalated",
        "model_escalated",
        "completed",
    ]
    assert len({delivery.id for delivery in harness.trace().deliveries}) == 4


def test_an_answer_never_overtakes_its_question(play):
    heard, down = [], [True]

    def on_outcome(ctx, outcome):
        if down and outcome.question:
            raise OSError
        heard.append(outcome.status)

    harness = play(shop(ask=True, on_outcome=on_outcome), call("ask_customer", question="Why?"), DONE)
    harness.run(TICKET)
    assert (harness.reply("Because.").status, heard) == ("completed", [])
    down.clear()
    harness.advance(3600)
    assert heard == ["awaiting_input", "completed"]


def test_the_root_hears_of_a_childs_escalation_and_not_of_its_end(play):
    heard = []
    harness = play(shop(clerk(), **listening(heard)), delegating(), ESCALATE, SETTLED, DONE)
    root = harness.run(TICKET).id
    harness.reviews.send_back(harness.review.id, by="ana", guidance="Go on.")
    harness.resume()
    assert heard == [(root, "model_escalated"), (root, "completed")]
