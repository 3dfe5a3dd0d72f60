"""The flow that every system runs: fetch an invoice, check its payment, answer in JSON.

That is three model calls and two tool calls. The stand-in builds each reply from the tool results that it is
sent, so a system that loses or mixes up a result gives a wrong answer.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

Json = dict[str, Any]

MODEL = "gemini-3.8-flash"
PROMPT = (
    "You answer billing questions for a software company. Fetch the account's newest invoice, check its "
    "payment status, then answer the customer in under 120 words. State only what the tools returned, and "
    "never promise a refund."
)


class Ticket(BaseModel):
    account_id: str
    message: str


class Reply(BaseModel):
    invoice_id: str
    payment_status: str
    customer_message: str


def get_invoice(account_id: str) -> Json:
    """Return the account's newest invoice."""
    return {"invoice_id": f"in_{account_id}", "amount_cents": 12000, "currency": "usd", "status": "open"}


def get_payment_status(invoice_id: str) -> Json:
    """Return the status of an invoice's payment."""
    return {"invoice_id": invoice_id, "status": "declined", "attempts": 2}


def get_ledger_entry(entry_id: str) -> Json:
    """Return one entry of the ledger."""
    return {"entry_id": entry_id, "amount_cents": 500}


def _unused_tool(number: int) -> Callable[[str], Json]:
    def tool(record_id: str) -> Json:
        """Return one record of the archive."""
        return {"record_id": record_id}

    tool.__name__ = tool.__qualname__ = f"get_record_{number}"
    return tool


@dataclass(frozen=True)
class Shape:
    """A flow's size. Tool calls beyond two read the ledger; tools beyond those needed are only declared."""

    steps: int = 2
    tools: int = 2

    @property
    def model_calls(self) -> int:
        return self.steps + 1

    def functions(self) -> list[Callable[[str], Json]]:
        needed = [get_invoice, get_payment_status, *([get_ledger_entry] if self.steps > 2 else [])]
        return [*needed, *map(_unused_tool, range(len(needed), self.tools))]

    def declarations(self) -> list[Json]:
        """The tools in wire format, for systems that do not derive them from the functions."""
        declarations = []
        for function in self.functions():
            names = [name for name in function.__annotations__ if name != "return"]
            properties = {name: {"type": "string"} for name in names}
            schema = {"type": "object", "properties": properties, "required": names}
            declarations.append(
                {"name": function.__name__, "description": function.__doc__, "parametersJsonSchema": schema}
            )
        return declarations


def ticket(number: int) -> Json:
    return {
        "account_id": f"acct_{number:07}",
        "message": "Why was my card declined for this month's invoice?",
    }


def reply(invoice_id: str, payment_status: str) -> Json:
    message = f"The payment for invoice {invoice_id} was {payment_status}. Please check your card's details."
    return {"invoice_id": invoice_id, "payment_status": payment_status, "customer_message": message}


def expected(ticket: Json) -> Json:
    return reply(f"in_{ticket['account_id']}", "declined")
