"""The wire format against the real Gemini, for `make live`. Its name keeps pytest from finding it unasked."""

import secrets

import pytest
from pydantic import BaseModel

from stepward import Budget, Contract, Flow, Route, read, write
from stepward.models.steps import Stalled
from tests.gemini.support import MODEL, worker_and_client
from tests.support.waiting import until


class Ticket(BaseModel):
    message: str


class Reply(BaseModel):
    receipt: str
    customer_message: str


@pytest.mark.timeout(400)
def test_a_routed_refund_and_a_follow_up(tmp_path):
    """Covers the router, forced and free turns, signatures sent back, JSON output beside tools, and usage."""
    receipt, refunds = f"re_{secrets.token_hex(4)}", []

    @read
    def get_invoice() -> dict:
        """Return the customer's newest invoice."""
        return {"id": "in_1", "cents": 4217}

    @write(after=[get_invoice])
    def refund(invoice_id: str, cents: int) -> dict:
        """Refund an invoice."""
        refunds.append((invoice_id, cents))
        return {"receipt": receipt}

    flow = Flow(
        Contract("live", input=Ticket, output=Reply),
        model=MODEL,
        prompt="Refund the newest invoice in full when asked to. Always answer with the refund's receipt.",
        tools=[get_invoice, refund],
        routes=[
            Route("refund", "Wants money back", phases=[get_invoice, refund]),
            Route("question", "Asks about something that is already done", tools=[get_invoice]),
        ],
        budget=Budget(model_calls=8, seconds=300),
        settings={"thinking_level": "low", "max_output_tokens": 2048},
    )

    with worker_and_client(flow, tmp_path) as (worker, client):

        def ask(message, **options):
            run = client.submit(flow, Ticket(message=message), **options)

            def settled():
                worker.work()
                stalls = [step for step in run.trace().steps if isinstance(step, Stalled)]
                # A free key's quota and a busy model pass. A bad key does not.
                lasting = {"bad_key", "credit_spent", "access_denied", "unknown_model", "daily_quota"}
                assert not stalls or stalls[-1].reason not in lasting, stalls[-1].message
                return run.outcome().status.settled

            until(settled, 170, lambda: str(run.trace().steps[-1]))
            outcome = run.outcome()
            assert outcome.status == "completed", (outcome.reason, outcome.message)
            assert outcome.output.receipt == receipt and outcome.tokens > 0
            return outcome

        first = ask("Please refund my last invoice in full.")
        assert (first.route, first.applied) == ("refund", True)
        ask("What was the receipt number again?", follows=first.id)
    assert refunds == [("in_1", 4217)]
