"""The billing flow. The prompt asks for good behaviour; everything on this page enforces it."""

from pathlib import Path

from stepward import Budget, Context, Escalate, Flow, Refuse, Review, Route, read
from stepward.examples.billing import wording
from stepward.examples.billing.backend import Invoice, PaymentStatus, Systems, open_systems
from stepward.examples.billing.contract import BILLING, Reply, Ticket

Ctx = Context[Ticket, Systems]


def belongs_to_account(ctx: Ctx) -> None:
    if not ctx.deps.billing.is_member(ctx.input.account_id, ctx.input.user_id):
        raise Refuse("This user does not belong to the account.")


@read(timeout=8)
def get_latest_invoice(ctx: Ctx) -> Invoice:
    """Return this account's newest invoice, with any older ones that are unpaid."""
    try:
        return ctx.deps.billing.latest_invoice(ctx.input.account_id)  # The model never names the account.
    except Refuse as missing:
        raise Escalate(str(missing), code="invoice_missing") from None


def was_fetched(ctx: Ctx, invoice_id: str) -> None:
    latest = ctx.result(get_latest_invoice)
    if invoice_id not in [invoice.id for invoice in (latest, *latest.older_unpaid)]:
        raise Refuse("That is not the id of an invoice that you have fetched.")


@read(timeout=8, after=[get_latest_invoice], check=was_fetched)
def get_payment_status(ctx: Ctx, invoice_id: str) -> PaymentStatus:
    """Return the payments of an invoice, and where it stands.

    Args:
        invoice_id: The id (not the number) of an invoice that you have fetched.
    """
    return ctx.deps.billing.payment_status(ctx.input.account_id, invoice_id)


def create_support_ticket(ctx: Ctx, review: Review) -> None:
    """A hook and not a tool, so that the model can neither forget it nor call it for nothing."""
    body = f"{review.message}\nRun: {ctx.run_id}\n\n{ctx.input.user_id} wrote:\n{ctx.input.message}"
    ctx.deps.helpdesk.create_support_ticket(
        ctx.input.account_id, f"Billing: {review.reason}", body, key=ctx.idempotency_key
    )


QUESTION = "Asks about an invoice, a charge or a payment, and for none of the other things listed."
RESTRICTED = {
    "refund": "Asks for money back.",
    "cancellation": "Wants to cancel a subscription or close the account.",
    "payment_method_change": "Wants to add, change or remove a payment method.",
}
SENSITIVE = {
    "chargeback": "Has disputed a charge with their bank, or threatens to.",
    "legal_threat": "Threatens legal action, or a complaint to an authority.",
    "human_requested": "Asks to speak to a person.",
}
TO_A_PERSON = [
    *(Route(name, text, escalate=True, flag="restricted_action") for name, text in RESTRICTED.items()),
    *(Route(name, text, escalate=True) for name, text in SENSITIVE.items()),
]


# Checks judge the answer, in order. `Refuse` has the model write it again; `Escalate` gives it to a person.


def in_scope(ctx: Ctx, reply: Reply) -> None:
    """A second net, for requests that the router missed."""
    if reply.issue_type in RESTRICTED:
        raise Escalate(RESTRICTED[reply.issue_type], code=reply.issue_type, flag="restricted_action")
    if reply.issue_type == "other":
        raise Escalate("This is not a billing question.", code="out_of_scope")


def confident(ctx: Ctx, reply: Reply) -> None:
    if reply.confidence < 0.7:
        raise Escalate(f"The model's confidence is {reply.confidence:g}.", code="low_confidence")


def looked_up(ctx: Ctx, reply: object) -> None:
    checked = {status.invoice_id for status in ctx.results(get_payment_status)}
    if not checked or ctx.result(get_latest_invoice).id not in checked:
        raise Refuse("Get the latest invoice and its payment status first.")


def nothing_owed(ctx: Ctx, reply: object) -> None:
    if any(status.state == "overpaid" for status in ctx.results(get_payment_status)):
        raise Escalate("The customer has paid too much, and only a person can repay it.", code="overpaid")


def amounts_are_real(ctx: Ctx, reply: Reply) -> None:
    facts = [ctx.results(get_latest_invoice), ctx.results(get_payment_status)]
    wording.require_known_figures(reply.customer_message, facts)


def fit_to_send(ctx: Ctx, reply: Reply) -> None:
    message = reply.customer_message
    if wording.count_words(message) >= 120:
        raise Refuse("Use fewer than 120 words.")
    if any(name in message.lower() for name in (*billing.tools, create_support_ticket.__name__)):
        raise Refuse("Do not name a tool.")
    if wording.mentions_refund(message):
        raise Refuse("Do not mention a refund. If the reply needs to, escalate.")


billing = Flow(
    BILLING,
    model="gemini-3.8-flash",
    prompt=Path(__file__).with_name("prompt.md"),
    version="1",
    tools=[get_latest_invoice, get_payment_status],
    routes=[Route("question", QUESTION, phases=[get_latest_invoice, get_payment_status]), *TO_A_PERSON],
    budget=Budget(model_calls=6, tool_calls=5, seconds=20),
    settings={"thinking_level": "low"},
    authorize=belongs_to_account,
    checks=[in_scope, confident, looked_up, nothing_owed, amounts_are_real, fit_to_send],
    on_escalate=create_support_ticket,
    lifespan=open_systems,
)
