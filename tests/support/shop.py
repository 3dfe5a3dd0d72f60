"""A small flow for tests, with the outside world as a list."""

from pydantic import BaseModel, PositiveInt

from stepward import Context, Contract, Flow, read, write
from stepward.testing import answer


class Ticket(BaseModel):
    account_id: str
    message: str
    locale: str | None = None


class Reply(BaseModel):
    text: str


class Invoice(BaseModel):
    id: str
    cents: int


SHOP = Contract("shop", input=Ticket, output=Reply, subject="account_id")
TICKET = {"account_id": "acct_1", "message": "I was charged twice."}
DONE = answer(text="Done.")


@read
def get_invoice(ctx: Context[Ticket]) -> Invoice:
    """Return the account's newest invoice."""
    return Invoice(id=f"in_{ctx.input.account_id}", cents=5000)


def refund_tool(ledger, **rules):
    """A write that appends (key, cents) to `ledger`."""

    @write(**{"after": [get_invoice]} | rules)
    def refund(ctx: Context[Ticket], cents: PositiveInt) -> dict:
        """Refund part of the newest invoice."""
        ledger.append((ctx.idempotency_key, cents))
        return {"refunded": cents, "invoice": ctx.result(get_invoice).id}

    return refund


def shop(*tools, **options):
    return Flow(SHOP, **{"prompt": "Help the customer.", "tools": [get_invoice, *tools]} | options)


# For real workers: `stepward worker tests.support.shop`.
flow = shop()
