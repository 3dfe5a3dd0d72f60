"""A billing support agent that reads and explains, and leaves every change to a person."""

from stepward.examples.billing.contract import BILLING, Reply, Ticket
from stepward.examples.billing.flow import billing

__all__ = ["BILLING", "Reply", "Ticket", "billing"]
