"""All that a producer needs to send tickets to the billing flow."""

from typing import Literal

from pydantic import BaseModel, Field

from stepward import Contract

IssueType = Literal[
    "invoice_question",
    "payment_status",
    "failed_payment",
    "duplicate_charge",
    "refund",
    "cancellation",
    "payment_method_change",
    "other",
]


class Ticket(BaseModel):
    account_id: str = Field(min_length=1, max_length=255)
    user_id: str = Field(min_length=1, max_length=255)
    message: str = Field(pattern=r"\S", max_length=20_000)
    locale: str | None = Field(default=None, max_length=35, description="Such as de-DE.")


class Reply(BaseModel):
    issue_type: IssueType
    customer_message: str = Field(min_length=1, description="The reply that the customer will read.")
    internal_summary: str = Field(description="For the support team, in English: request and findings.")
    confidence: float = Field(ge=0, le=1, description="How sure you are that the reply settles it.")


BILLING = Contract("billing", input=Ticket, output=Reply, subject="account_id")
