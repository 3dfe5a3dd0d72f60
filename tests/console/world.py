"""A flow that reaches every kind of review, with a write whose arguments have every shape."""

from datetime import date
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel, Field, PositiveInt

from stepward import Approval, Context, Contract, Flow, Route, read, write
from stepward.testing import answer, call, route
from tests.support.shop import DONE, Reply, Ticket, get_invoice, refund_tool, shop

MARKUP = "</textarea></title><img src=x onerror=alert(1)><script>alert(1)</script>\"'><b id=planted>{{7*7}}"


class Address(BaseModel):
    street: str
    country: Literal["DE", "US"]


class Line(BaseModel):
    sku: str = Field(pattern=r"^[A-Z]-\d+$", description="As on the invoice, such as A-12.")
    quantity: PositiveInt = 1


class Courier(BaseModel):
    by: Literal["courier"]
    arrives: date


class Pickup(BaseModel):
    by: Literal["pickup"]
    store: str


ORDER = {
    "lines": [{"sku": "A-1", "quantity": 2}, {"sku": "B-2", "quantity": 1}],
    "speed": "standard",
    "delivery": {"by": "courier", "arrives": "2027-02-01"},
    "fee": "4.50",
    "note": "Sorry!",
}
ODD = {
    "cents": 500,
    "iban": "DE\u202e0012\u200b",
    "memo": "\n one\r\ntwo\rthree\0\u2028 ",
    "rate": 0.1 + 0.2,
    "shares": {"acct_9f": 2**53 - 1, "two\nlines": 0},
    "rows": [dict.fromkeys(("beneficiary", "reference", "department", "currency", "total"), "W" * 12)],
    "blank": "",
    "nothing": None,
}
LOOK = call("get_invoice")
SCRIPTS = {
    "refund": [LOOK, call("refund", cents=500), DONE],
    "order": [call("reship", **ORDER), DONE],
    "odd": [call("pay_out", **ODD), DONE],
    "stuck": [LOOK, call("escalate", reason="I cannot see the contract."), DONE],
    "draft": [LOOK, answer(text="We owe you an apology.")],
    "lost": [call("wire", cents=900), DONE],
    "ask": [call("ask_customer", question="Which month?"), call("escalate", reason="No such month.")],
    "child": [call("clerk", account_id="acct_child", message="Pay it back. #refund"), DONE],
    "markup": [call("get_notes", about=MARKUP), call("reship", **ORDER | {"note": MARKUP}), DONE],
    "scrawl": [call("get_notes", about=MARKUP), answer(text=f"An apology. {MARKUP}")],
    "plea": [call("escalate", reason=MARKUP)],
}


def script(request):
    """The ticket's message names its script."""
    if request.is_router:
        return route("refund")
    turns = next((turns for word, turns in SCRIPTS.items() if f"#{word}" in str(request.input)), [DONE])
    return turns[min(request.model_turns, len(turns) - 1)]


def ticket(kind="plain", message="I was charged twice."):
    """An account for each kind, since one run at a time may write to an account."""
    return {"account_id": f"acct_{kind}", "message": f"{message} #{kind}"}


@read
def get_notes(about: str) -> dict:
    """Return the account's notes."""
    return {about: about, "notes": [{"by": about}], "tags": [about], "items": {"keys": 1}}


def flows(ledger):
    @write(approval=Approval(queue="warehouse"))
    def reship(
        lines: list[Line],
        speed: Literal["standard", "next_day"],
        delivery: Courier | Pickup,
        fee: Decimal,
        address: Address | None = None,
        note: str | None = None,
        gift: bool = False,
    ) -> str:
        """Send replacements to the customer."""
        shipped = {"lines": [(line.sku, line.quantity) for line in lines], "speed": speed, "fee": fee}
        ledger.append(shipped | {"delivery": delivery, "address": address, "note": note, "gift": gift})
        return "Sent"

    @write(approval=Approval())
    def pay_out(
        cents: int,
        iban: str,
        memo: str,
        rate: float,
        shares: dict[str, int],
        rows: list[dict[str, str]],
        blank: str | None = "usual",
        nothing: str | None = "usual",
    ) -> None:
        """Pay several people."""
        ledger.append(dict(zip(ODD, (cents, iban, memo, rate, shares, rows, blank, nothing), strict=True)))

    @write
    def wire(ctx: Context, cents: int) -> None:
        """Send money by bank transfer."""
        ledger.append((ctx.idempotency_key, cents))
        raise ConnectionError("The bank hung up")

    def broken_hook(ctx: Context, outcome) -> None:
        raise ConnectionError("The helpdesk is down")

    refund = refund_tool(ledger, approval=Approval(queue="finance"))
    clerk = Flow(
        Contract("clerk", input=Ticket, output=Reply),
        prompt="Refund.",
        tools=[get_invoice, refund],
        routes=[Route("refund", "Wants money back", phases=[get_invoice, refund])],
    )
    apologies = Approval(when=lambda ctx, reply: "apology" in reply.text)
    return [
        shop(get_notes, refund, reship, pay_out, wire, clerk, ask=True, approval=apologies, version="v2"),
        Flow(Contract("hooked", input=Ticket, output=Reply), prompt="Answer.", on_outcome=broken_hook),
    ]
