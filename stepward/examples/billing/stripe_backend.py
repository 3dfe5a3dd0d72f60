"""The billing interface on Stripe. An account is a Stripe customer. Not yet run against the live service."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, date, datetime
from typing import cast

import stripe

from stepward.examples.billing import rules
from stepward.examples.billing.backend import Invoice, Money, Payment, PaymentStatus, Refund
from stepward.flow.signals import Escalate, Refuse, Unavailable

USERS_FIELD = "user_ids"
KEY_FIELD = "stepward_key"

_ID = re.compile(r"[\w-]{1,255}", re.ASCII)
# These have no decimals, but Stripe still counts them in hundredths.
_SCALE = {"ISK": 100, "UGX": 100}


class StripeBilling:
    def __init__(self, api_key: str, *, base_url: str | None = None, timeout: float = 5) -> None:
        self._stripe = stripe.StripeClient(
            api_key,
            base_addresses={"api": base_url} if base_url else None,
            http_client=stripe.RequestsClient(timeout=timeout),
            # After a hidden retry, a refusal would no longer prove that nothing happened.
            max_network_retries=0,
        ).v1

    def is_member(self, account_id: str, user_id: str) -> bool:
        """Users are listed in the customer's metadata. Ask your own user database here if you have one."""
        if user_id and _ID.fullmatch(account_id):
            with suppress(Refuse), _reading("There is no such account."):
                customer = self._stripe.customers.retrieve(account_id).to_dict()
                users = (customer.get("metadata") or {}).get(USERS_FIELD, "")
                return user_id in (user.strip() for user in users.split(","))
        return False

    def latest_invoice(self, account_id: str) -> Invoice:
        if not _ID.fullmatch(account_id):
            raise Refuse(rules.NO_INVOICE)
        with _reading(rules.NO_INVOICE):
            page = self._stripe.invoices.list({"customer": account_id})
            latest = next((found for found in page.auto_paging_iter() if found.status != "draft"), None)
            if latest is None:
                raise Refuse(rules.NO_INVOICE)
            older: list[stripe.Invoice] = []
            for status in ("open", "uncollectible"):
                page = self._stripe.invoices.list({"customer": account_id, "status": status})
                older += (found for found in page.auto_paging_iter() if found.id != latest.id)
        for found in (latest, *older):
            _expect(found.customer == account_id, found)
        return rules.newest_invoice([_invoice(found) for found in (latest, *older)])

    def payment_status(self, account_id: str, invoice_id: str) -> PaymentStatus:
        return _status(*self._load(account_id, invoice_id))

    def refundable_balance(self, account_id: str, invoice_id: str) -> Money:
        return rules.refundable(_status_for_refund(*self._load(account_id, invoice_id)))

    def refund(self, account_id: str, invoice_id: str, amount: Money, *, key: str) -> Refund:
        invoice, entries = self._load(account_id, invoice_id)
        # Look for the key after reading the balance, or a first attempt that lands between the two
        # reads would be taken for someone else's refund, and this one refused.
        if earlier := self._find(invoice_id, entries, key):
            return rules.repeat_of(earlier, invoice_id, amount)
        payment = rules.payment_to_refund(_status_for_refund(invoice, entries), amount)
        # Anything not caught here (a timeout, a 5xx, a key in use) leaves the outcome unknown.
        with _turned_away():
            try:
                refund = self._stripe.refunds.create(
                    {
                        "charge": payment.id,
                        "amount": amount.minor * _SCALE.get(amount.currency, 1),
                        "metadata": {KEY_FIELD: key},
                    },
                    {"idempotency_key": key},
                )
            except (stripe.InvalidRequestError, stripe.CardError) as error:
                raise Refuse(f"Stripe declined the refund: {error.user_message}") from error
        return _refund(refund, invoice_id)

    def find_refund(self, account_id: str, invoice_id: str, *, key: str) -> Refund | None:
        _, entries = self._load(account_id, invoice_id)
        return self._find(invoice_id, entries, key)

    def _load(self, account_id: str, invoice_id: str) -> tuple[stripe.Invoice, list[stripe.InvoicePayment]]:
        """An invoice and its payments, each checked to be this account's."""
        if not _ID.fullmatch(invoice_id):
            raise Refuse(rules.NO_SUCH_INVOICE)
        with _reading(rules.NO_SUCH_INVOICE):
            invoice = self._stripe.invoices.retrieve(invoice_id)
            if invoice.customer != account_id or invoice.status == "draft":
                raise Refuse(rules.NO_SUCH_INVOICE)
            # The invoice's own `payments` holds only the first few.
            expand = ["data.payment.payment_intent.latest_charge", "data.payment.charge"]
            page = self._stripe.invoice_payments.list({"invoice": invoice_id, "expand": expand})
            entries = list(page.auto_paging_iter())
        for entry in entries:
            _expect(entry.invoice == invoice_id, entry)
            for owned in (_intent(entry), _charge(entry)):
                if owned is not None:
                    _expect(owned.customer == account_id, owned)
        return invoice, entries

    def _find(self, invoice_id: str, entries: list[stripe.InvoicePayment], key: str) -> Refund | None:
        """Metadata outlives the idempotency key, and a list, unlike a search, has no indexing delay."""
        for charge in map(_charge, entries):
            if charge is None:
                continue
            with _reading():
                refunds = list(self._stripe.refunds.list({"charge": charge.id}).auto_paging_iter())
            for refund in refunds:
                _expect(refund.charge == charge.id, refund)
                if (refund.to_dict().get("metadata") or {}).get(KEY_FIELD) == key:
                    return _refund(refund, invoice_id)
        return None


@contextmanager
def _turned_away() -> Iterator[None]:
    """Errors that Stripe gives before it acts on a request."""
    try:
        yield
    except stripe.RateLimitError as error:
        raise Unavailable("Stripe is limiting requests.") from error
    except (stripe.AuthenticationError, stripe.PermissionError) as error:
        # Not chained: Stripe's message quotes part of the key.
        raise Unavailable(
            f"Stripe answered {error.http_status}. Check STRIPE_API_KEY and its permissions."
        ) from None


@contextmanager
def _reading(missing: str | None = None) -> Iterator[None]:
    """A read changes nothing, so any outage can be waited out. `missing` refuses an unknown id."""
    with _turned_away():
        try:
            yield
        except (stripe.APIConnectionError, stripe.APIError) as error:
            raise Unavailable("Stripe is not answering.") from error
        except stripe.InvalidRequestError as error:
            if missing and error.code == "resource_missing":
                raise Refuse(missing) from error
            raise


def _expect(owned: bool, found: stripe.StripeObject) -> None:
    if not owned:
        raise Escalate(
            f"Stripe returned a record ({found['object']}) that is not this account's.",
            code="payment_data_conflict",
            flag="ownership_mismatch",
        )


def _intent(entry: stripe.InvoicePayment) -> stripe.PaymentIntent | None:
    return cast("stripe.PaymentIntent | None", getattr(entry.payment, "payment_intent", None))


def _charge(entry: stripe.InvoicePayment) -> stripe.Charge | None:
    intent = _intent(entry)
    charge = getattr(entry.payment, "charge", None) if intent is None else intent.latest_charge
    return cast("stripe.Charge | None", charge)


def _money(amount: int, currency: str) -> Money:
    return Money(minor=round(amount / _SCALE.get(currency.upper(), 1)), currency=currency)


def _day(timestamp: int) -> date:
    return datetime.fromtimestamp(timestamp, UTC).date()


def _invoice(invoice: stripe.Invoice) -> Invoice:
    return Invoice.model_validate(
        {
            "id": invoice.id,
            "number": invoice.number or invoice.id,
            "status": invoice.status,
            "issued_on": _day(invoice.effective_at or invoice.created),
            "due_on": _day(invoice.due_date) if invoice.due_date else None,
            "total": _money(invoice.total, invoice.currency),
            "amount_due": _money(invoice.amount_due, invoice.currency),
            "outstanding": _money(
                0 if invoice.status == "void" else invoice.amount_remaining, invoice.currency
            ),
        }
    )


def _status(invoice: stripe.Invoice, entries: list[stripe.InvoicePayment]) -> PaymentStatus:
    payments = []
    for entry in entries:
        charge = _charge(entry)
        if entry.status == "paid" and (charge is None or charge.amount_captured != entry.amount_paid):
            raise Escalate(
                f"Invoice {invoice.number} was paid outside Stripe, or together with other invoices.",
                code="payment_data_missing",
            )
        if charge is None:  # Every open invoice has an entry, even before any attempt to pay it.
            continue
        if charge.disputed:
            raise Escalate(f"A payment of invoice {invoice.number} is disputed.", code="payment_disputed")
        if entry.status == "canceled" and not charge.captured:
            continue
        payment = {
            "id": charge.id,
            "status": "pending" if charge.status == "succeeded" and not charge.captured else charge.status,
            "amount": _money(charge.amount_captured or charge.amount, charge.currency),
            "refunded": _money(charge.amount_refunded, charge.currency),
            "failure": charge.failure_message,
        }
        payments.append(Payment.model_validate(payment))
    return rules.assess(_invoice(invoice), payments)


def _status_for_refund(invoice: stripe.Invoice, entries: list[stripe.InvoicePayment]) -> PaymentStatus:
    # Stripe turns an overpayment into account credit, so a refund on top would repay it twice.
    if invoice.amount_overpaid or invoice.post_payment_credit_notes_amount:
        raise Escalate(
            f"Part of invoice {invoice.number} was already credited to the customer.", code="already_credited"
        )
    return _status(invoice, entries)


def _refund(refund: stripe.Refund, invoice_id: str) -> Refund:
    if refund.status in ("failed", "canceled"):
        raise Escalate(
            f"Refund {refund.id} is {refund.status}: the customer was not repaid.", code="refund_failed"
        )
    return Refund(
        id=refund.id,
        invoice_id=invoice_id,
        amount=_money(refund.amount, refund.currency),
        status="succeeded" if refund.status == "succeeded" else "pending",
    )
