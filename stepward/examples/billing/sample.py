"""A made-up ledger and helpdesk. Refunds and tickets go in a SQLite file that all workers share."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import date, timedelta
from pathlib import Path
from typing import Literal, NamedTuple

from stepward.examples.billing import rules
from stepward.examples.billing.backend import Invoice, Money, Payment, PaymentStatus, Refund, SupportTicket
from stepward.flow.signals import Refuse
from stepward.settings import Settings


class Bill(NamedTuple):
    status: Literal["open", "paid", "void"]
    minor: int
    payments: tuple[Literal["succeeded", "pending", "failed"], ...] = ()
    currency: str = "USD"


class Account(NamedTuple):
    user_id: str
    story: str
    bills: tuple[Bill, ...] = ()  # Newest first, like each bill's payments.


PAID: tuple[Literal["succeeded"]] = ("succeeded",)
ACCOUNTS = {
    "acct_1001": Account("u_1001", "paid", (Bill("paid", 4900, PAID),)),
    "acct_1002": Account("u_1002", "open", (Bill("open", 12000),)),
    "acct_1003": Account("u_1003", "failed payment", (Bill("open", 7900, ("failed",)),)),
    "acct_1004": Account("u_1004", "double charge", (Bill("paid", 4900, PAID * 2),)),
    "acct_1005": Account("u_1005", "no invoice"),
    "acct_1006": Account("u_1006", "conflicting data", (Bill("open", 9900, PAID),)),
    "acct_1007": Account("u_1007", "missing payment data", (Bill("paid", 2900),)),
    "acct_1008": Account("u_1008", "lookup fails"),
    "acct_1009": Account("u_1009", "paid in yen", (Bill("paid", 12000, PAID, "JPY"),)),
    "acct_1010": Account("u_1010", "older unpaid invoice", (Bill("paid", 5900, PAID), Bill("open", 3900))),
    "acct_1011": Account("u_1011", "pending payment", (Bill("open", 8900, ("pending",), "EUR"),)),
    "acct_1012": Account("u_1012", "large invoice", (Bill("paid", 240000, PAID),)),
}

_SCHEMA = """
CREATE TABLE IF NOT EXISTS refunds (
    id INTEGER PRIMARY KEY, key TEXT UNIQUE, invoice_id TEXT, payment_id TEXT, minor INTEGER, currency TEXT);
CREATE INDEX IF NOT EXISTS refunds_by_payment ON refunds (payment_id);
CREATE TABLE IF NOT EXISTS tickets (
    id INTEGER PRIMARY KEY, key TEXT UNIQUE, account_id TEXT, subject TEXT, body TEXT);
"""


class _SampleFile:
    def __init__(self, path: str | Path | None = None) -> None:
        self.path = Path(path or Settings.load().home / "sample-billing.db").expanduser().resolve()
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._connect() as db:
            db.executescript(_SCHEMA)

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self.path, timeout=30)) as db, db:
            yield db


class SampleBilling(_SampleFile):
    def is_member(self, account_id: str, user_id: str) -> bool:
        return account_id in ACCOUNTS and ACCOUNTS[account_id].user_id == user_id

    def latest_invoice(self, account_id: str) -> Invoice:
        return rules.newest_invoice([invoice for invoice, _ in _invoices(account_id)])

    def payment_status(self, account_id: str, invoice_id: str) -> PaymentStatus:
        with self._connect() as db:
            return _status(db, account_id, invoice_id)

    def refundable_balance(self, account_id: str, invoice_id: str) -> Money:
        return rules.refundable(self.payment_status(account_id, invoice_id))

    def refund(self, account_id: str, invoice_id: str, amount: Money, *, key: str) -> Refund:
        with self._connect() as db:
            db.execute("BEGIN IMMEDIATE")  # Or two workers could both see the same balance.
            status = _status(db, account_id, invoice_id)
            if earlier := _refund(db, key):
                return rules.repeat_of(earlier, invoice_id, amount)
            payment = rules.payment_to_refund(status, amount)
            row = db.execute(
                "INSERT INTO refunds VALUES (NULL, ?, ?, ?, ?, ?)",
                (key, invoice_id, payment.id, amount.minor, amount.currency),
            )
            return Refund(id=f"re_{row.lastrowid}", invoice_id=invoice_id, amount=amount, status="succeeded")

    def find_refund(self, account_id: str, invoice_id: str, *, key: str) -> Refund | None:
        _invoice(account_id, invoice_id)
        with self._connect() as db:
            refund = _refund(db, key)
        return refund if refund and refund.invoice_id == invoice_id else None


class SampleHelpdesk(_SampleFile):
    def create_support_ticket(self, account_id: str, subject: str, body: str, *, key: str) -> SupportTicket:
        with self._connect() as db:
            db.execute(
                "INSERT OR IGNORE INTO tickets VALUES (NULL, ?, ?, ?, ?)", (key, account_id, subject, body)
            )
            return _ticket(*db.execute("SELECT * FROM tickets WHERE key = ?", (key,)).fetchone())

    def tickets(self) -> list[SupportTicket]:
        with self._connect() as db:
            return [_ticket(*row) for row in db.execute("SELECT * FROM tickets ORDER BY id")]


def _invoices(account_id: str) -> Iterator[tuple[Invoice, Bill]]:
    account = ACCOUNTS.get(account_id)
    if account and account.story == "lookup fails":
        raise RuntimeError("The ledger could not read this account.")
    for age, bill in enumerate(account.bills if account else ()):
        issued = date(2026, 12 - age, 1)
        number = f"{account_id.removeprefix('acct_')}-{issued:%y%m}"
        total = Money(minor=bill.minor, currency=bill.currency)
        invoice = Invoice(
            id=f"in_{number}",
            number=f"INV-{number}",
            status=bill.status,
            issued_on=issued,
            due_on=issued + timedelta(days=30),
            total=total,
            amount_due=total,
            outstanding=total if bill.status == "open" else Money(minor=0, currency=bill.currency),
        )
        yield invoice, bill


def _invoice(account_id: str, invoice_id: str) -> tuple[Invoice, Bill]:
    for invoice, bill in _invoices(account_id):
        if invoice.id == invoice_id:
            return invoice, bill
    raise Refuse(rules.NO_SUCH_INVOICE)


def _status(db: sqlite3.Connection, account_id: str, invoice_id: str) -> PaymentStatus:
    invoice, bill = _invoice(account_id, invoice_id)
    payments = []
    for position, status in enumerate(bill.payments, 1):
        payment_id = f"pay_{invoice.id.removeprefix('in_')}-{position}"
        (refunded,) = db.execute(
            "SELECT sum(minor) FROM refunds WHERE payment_id = ?", (payment_id,)
        ).fetchone()
        payments.append(
            Payment(
                id=payment_id,
                status=status,
                amount=invoice.amount_due,
                refunded=Money(minor=refunded or 0, currency=bill.currency),
                failure="Your card has expired." if status == "failed" else None,
            )
        )
    return rules.assess(invoice, payments)


def _refund(db: sqlite3.Connection, key: str) -> Refund | None:
    row = db.execute("SELECT id, invoice_id, minor, currency FROM refunds WHERE key = ?", (key,)).fetchone()
    if row is None:
        return None
    number, invoice_id, minor, currency = row
    amount = Money(minor=minor, currency=currency)
    return Refund(id=f"re_{number}", invoice_id=invoice_id, amount=amount, status="succeeded")


def _ticket(number: int, key: str, account_id: str, subject: str, body: str) -> SupportTicket:
    return SupportTicket(id=f"ticket_{number}", account_id=account_id, subject=subject, body=body)
