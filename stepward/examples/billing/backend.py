"""What the billing flows need from a billing system and a helpdesk. Implement these to use your own."""

from datetime import date, timedelta
from decimal import Decimal
from typing import Annotated, Literal, NamedTuple, Protocol

from pydantic import BaseModel, Field, SecretStr, StringConstraints, computed_field
from pydantic_settings import BaseSettings, SettingsConfigDict

from stepward.errors import ConfigurationError

_NO_DECIMALS = "BIF CLP DJF GNF ISK JPY KMF KRW MGA PYG RWF UGX VND VUV XAF XOF XPF"
_THREE_DECIMALS = "BHD JOD KWD OMR TND"
_DECIMALS = dict.fromkeys(_NO_DECIMALS.split(), 0) | dict.fromkeys(_THREE_DECIMALS.split(), 3)

KEY_LIFETIME = timedelta(hours=23)
"""How long a refund may be retried under one key. Stripe may forget a key after 24 hours."""


def decimals(currency: str) -> int:
    return _DECIMALS.get(currency, 2)


class Money(BaseModel, frozen=True):
    """A whole number of a currency's smallest unit: 12000 is 120.00 USD, but 12,000 JPY."""

    minor: int
    currency: Annotated[str, StringConstraints(pattern=r"^[A-Za-z]{3}$", to_upper=True)]

    @property
    def major(self) -> Decimal:
        return Decimal(self.minor).scaleb(-decimals(self.currency))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def display(self) -> str:
        """Sent with the amount, so that the model never has to place a decimal point."""
        return f"{self.major:,} {self.currency}"


class Invoice(BaseModel, frozen=True):
    id: str
    number: str
    status: Literal["open", "paid", "void", "uncollectible"]
    issued_on: date
    due_on: date | None = None
    total: Money
    amount_due: Money
    """The total after any credit or earlier balance: what the customer was asked to pay."""
    outstanding: Money
    older_unpaid: tuple["Invoice", ...] = ()
    """Filled in by `latest_invoice`, because a paid invoice can hide an earlier debt."""


class Payment(BaseModel, frozen=True):
    id: str
    status: Literal["succeeded", "pending", "failed"]
    amount: Money
    refunded: Money
    failure: str | None = None


PaymentState = Literal["paid", "overpaid", "refunded", "unpaid", "pending", "failed", "void"]


class PaymentStatus(BaseModel, frozen=True):
    invoice_id: str
    state: PaymentState
    paid: Money
    refunded: Money
    payments: tuple[Payment, ...]


class Refund(BaseModel, frozen=True):
    id: str
    invoice_id: str
    amount: Money
    status: Literal["succeeded", "pending"]


class SupportTicket(BaseModel, frozen=True):
    id: str
    account_id: str
    subject: str
    body: str


class Billing(Protocol):
    """A billing system, safe to share between threads.

    An invoice of another account is refused like one that does not exist. `Refuse` and `Unavailable`
    promise that the call changed nothing, so a refund whose outcome is unknown raises something else.
    """

    def is_member(self, account_id: str, user_id: str) -> bool:
        """Whether the user belongs to the account. False for an unknown account."""

    def latest_invoice(self, account_id: str) -> Invoice:
        """The newest issued invoice. Raises `Refuse` if there is none."""

    def payment_status(self, account_id: str, invoice_id: str) -> PaymentStatus:
        """Raises `Escalate` if the payment data are missing or contradict the invoice."""

    def refundable_balance(self, account_id: str, invoice_id: str) -> Money:
        """What was paid on the invoice and has not been refunded."""

    def refund(self, account_id: str, invoice_id: str, amount: Money, *, key: str) -> Refund:
        """Refund once per key: a repeat returns the first refund, even if no balance is left."""

    def find_refund(self, account_id: str, invoice_id: str, *, key: str) -> Refund | None:
        """The refund made under this key. None proves nothing: a request may still be on its way."""


class Helpdesk(Protocol):
    def create_support_ticket(self, account_id: str, subject: str, body: str, *, key: str) -> SupportTicket:
        """Open one ticket per key: a repeat returns the first ticket."""


class Systems(NamedTuple):
    """What the flows get as `ctx.deps`."""

    billing: Billing
    helpdesk: Helpdesk


class BillingSettings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="STEPWARD_", env_file=".env", env_ignore_empty=True, extra="ignore"
    )

    billing_backend: str = "sample"
    stripe_api_key: SecretStr | None = Field(default=None, validation_alias="STRIPE_API_KEY")
    stripe_api_base: str | None = Field(default=None, validation_alias="STRIPE_API_BASE")


def open_billing() -> Billing:
    """Open the billing system that STEPWARD_BILLING_BACKEND names."""
    settings = BillingSettings()
    if settings.billing_backend == "sample":
        from stepward.examples.billing.sample import SampleBilling

        return SampleBilling()
    if settings.billing_backend != "stripe":
        raise ConfigurationError(
            f"STEPWARD_BILLING_BACKEND is {settings.billing_backend!r}. Set it to 'sample' or 'stripe'."
        )
    if settings.stripe_api_key is None:
        raise ConfigurationError("The Stripe back end needs a key. Set STRIPE_API_KEY.")
    try:
        from stepward.examples.billing.stripe_backend import StripeBilling
    except ModuleNotFoundError as error:
        raise ConfigurationError("The Stripe SDK is missing. Install Stepward's 'stripe' extra.") from error
    return StripeBilling(settings.stripe_api_key.get_secret_value(), base_url=settings.stripe_api_base)


def open_helpdesk() -> Helpdesk:
    """Open the sample helpdesk. Return your own here."""
    from stepward.examples.billing.sample import SampleHelpdesk

    return SampleHelpdesk()


def open_systems() -> Systems:
    return Systems(open_billing(), open_helpdesk())
