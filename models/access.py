"""Who is asking, and what they may do."""

from datetime import datetime
from enum import StrEnum

from stepward.models.encoding import Value


class Role(StrEnum):
    PRODUCER = "producer"
    REVIEWER = "reviewer"
    ADMIN = "admin"
    # Reads figures and no customer text, so that a metrics scraper need not hold an admin's token.
    MONITOR = "monitor"


class Principal(Value):
    """`name` goes in the audit trail. A `tenant` of None sees every tenant, so it has no default."""

    name: str
    role: Role
    tenant: str | None

    def has(self, *roles: Role) -> bool:
        """An admin has every role."""
        return self.role is Role.ADMIN or self.role in roles

    @property
    def operator(self) -> bool:
        """May see and change what all tenants share, such as releases."""
        return self.role is Role.ADMIN and self.tenant is None


class Token(Principal):
    id: str
    created_at: datetime
    revoked_at: datetime | None = None
