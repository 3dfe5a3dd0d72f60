"""Questions that a run puts to a person."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Literal

from stepward.models.encoding import Value
from stepward.models.runs import Status

DEFAULT_QUEUE = "default"

Action = Literal[
    "approve", "reject", "resolve", "send_back", "happened", "did_not_happen", "reply", "expire", "withdraw"
]


class Kind(StrEnum):
    ESCALATION = "escalation"
    APPROVAL = "approval"
    ANSWER_APPROVAL = "answer_approval"
    REPEAT_WRITE = "repeat_write"
    UNKNOWN_WRITE = "unknown_write"
    QUESTION = "question"
    CONFIRM = "confirm"

    @property
    def for_customer(self) -> bool:
        return self in (Kind.QUESTION, Kind.CONFIRM)

    @property
    def status(self) -> Status:
        return Status.AWAITING_INPUT if self.for_customer else Status.IN_REVIEW


class Review(Value):
    id: str
    run_id: str
    root_id: str
    tenant: str
    flow: str
    kind: Kind
    reason: str
    message: str
    queue: str
    tool: str | None = None
    arguments: dict[str, Any] | None = None
    draft: Any = None
    created_at: datetime
    expires_at: datetime | None = None
    claimed_by: str | None = None
    claimed_until: datetime | None = None
    # None while the item is open.
    action: Action | None = None
    decided_by: str | None = None
    decided_at: datetime | None = None


class Act(Value):
    """One line of a review's audit trail."""

    at: datetime
    by: str
    action: str
    detail: dict[str, Any]
