"""How an invoice and its payments are judged, whichever billing system they came from."""

from collections.abc import Sequence

from stepward.examples.billing.backend import Invoice, Money, Payment, PaymentState, PaymentStatus, Refund
from stepward.flow.signals import Escalate, Refuse

NO_INVOICE = "This account has no invoice."
NO_SUCH_INVOICE = "This account has no such invoice."


def newest_invoice(invoices: Sequence[Invoice]) -> Invoice:
    """The first of an account's invoices, given newest first, with the unpaid ones behind it."""
    if not invoices:
        raise Refuse(NO_INVOICE)
    unpaid = tuple(invoice for invoice in invoices[1:] if invoice.outstanding.minor > 0)
    return invoices[0].model_copy(update={"older_unpaid": unpaid})


def assess(invoice: Invoice, payments: Sequence[Payment]) -> PaymentStatus:
    """Sum up an invoice's payments, given newest first, or escalate if they do not bear it out."""
    due, currency = invoice.amount_due.minor, invoice.amount_due.currency
    paid = sum(payment.amount.minor for payment in payments if payment.status == "succeeded")
    refunded = sum(payment.refunded.minor for payment in payments)

    if invoice.status == "paid" and due and not payments:
        raise Escalate(
            f"Invoice {invoice.number} is marked paid, but no payment is on record.",
            code="payment_data_missing",
        )
    agrees = {"paid": paid >= due, "void": paid == 0}.get(invoice.status, paid < due)
    if not agrees or any(payment.amount.currency != currency for payment in payments):
        raise Escalate(
            f"Invoice {invoice.number} is marked {invoice.status}, but its payments say otherwise.",
            code="payment_data_conflict",
        )

    state: PaymentState
    if invoice.status == "paid":
        state = "overpaid" if paid - refunded > due else "refunded" if 0 < paid == refunded else "paid"
    elif invoice.status == "void":
        state = "void"
    elif payments and payments[0].status != "succeeded":
        state = payments[0].status
    else:
        state = "unpaid"
    return PaymentStatus(
        invoice_id=invoice.id,
        state=state,
        paid=Money(minor=paid, currency=currency),
        refunded=Money(minor=refunded, currency=currency),
        payments=tuple(payments),
    )


def refundable(status: PaymentStatus) -> Money:
    return Money(minor=status.paid.minor - status.refunded.minor, currency=status.paid.currency)


def require_within(balance: Money, amount: Money) -> None:
    if amount.currency != balance.currency:
        raise Refuse(f"This invoice is in {balance.currency}, not {amount.currency}.")
    if amount.minor <= 0:
        raise Refuse("A refund must be more than zero.")
    if amount.minor > balance.minor:
        raise Refuse(f"{amount.display} is more than the refundable balance of {balance.display}.")


def payment_to_refund(status: PaymentStatus, amount: Money) -> Payment:
    """The newest payment that covers the amount. A refund is never split, so it cannot half happen."""
    require_within(refundable(status), amount)
    for payment in status.payments:
        if payment.status == "succeeded" and amount.minor <= payment.amount.minor - payment.refunded.minor:
            return payment
    raise Refuse(f"No single payment covers {amount.display}. Refund each payment separately.")


def repeat_of(earlier: Refund, invoice_id: str, amount: Money) -> Refund:
    """Answer a repeated key. A mismatch is no `Refuse`, since money did move under this key."""
    if (earlier.invoice_id, earlier.amount) != (invoice_id, amount):
        raise ValueError(f"This key was already used for a different refund, {earlier.id}.")
    return earlier
