"""A run as it is submitted, and as callers see it."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Generic, Literal

from pydantic import Field
from typing_extensions import TypeVar

from stepward.models.encoding import Value
from stepward.models.release import Budget

DEFAULT_TENANT = "default"

Mode = Literal["live", "rehearsal", "eval"]
OutputT = TypeVar("OutputT", default=Any)


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    AWAITING_INPUT = "awaiting_input"
    IN_REVIEW = "in_review"
    COMPLETED = "completed"
    BLOCKED = "blocked"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def settled(self) -> bool:
        """The run has ended, or needs a person."""
        return self not in (Status.QUEUED, Status.RUNNING)


class Precedents(Value):
    """What a run and its children share, so that a handoff is no way round a person or a second write."""

    written: tuple[tuple[str, Any], ...] = ()  # Each tool with its arguments.
    reviewed: tuple[str, ...] = ()
    declined: tuple[str, ...] = ()


class Lineage(Value):
    """Where a child run hangs."""

    ancestors: tuple[str, ...]  # The root first, the parent last.
    call: int
    root_flow: str
    root_hooks: tuple[str, ...] = ()
    budget: Budget  # What the parent had left.
    precedents: Precedents | None = None


class Request(Value):
    """What came with the input. The model sees none of it."""

    caller: Any = None
    metadata: dict[str, Any] = Field(default_factory=dict)
    deadline: float | None = None
    earlier: tuple[str, ...] = ()  # The conversation's earlier runs, oldest first.
    lineage: Lineage | None = None
    release: str | None = None  # Run on this release, whatever is promoted.
    origin: str | None = None  # The run that this one retries or forks.
    tier: Literal["flex"] | None = None
    traceparent: str | None = None
    request_id: str | None = None


class Job(Value):
    """The part of a run that never changes."""

    id: str
    tenant: str
    flow: str
    input: Any
    request: Request
    mode: Mode = "live"
    key: str | None = None
    # Names the ticket in the ledger of writes. Unlike `key`, many runs can share it.
    ticket: str | None = None
    subject: str | None = None
    batch_id: str | None = None

    @property
    def ancestors(self) -> tuple[str, ...]:
        return self.request.lineage.ancestors if self.request.lineage else ()

    @property
    def root_id(self) -> str:
        return self.ancestors[0] if self.ancestors else self.id

    @property
    def root_flow(self) -> str:
        return self.request.lineage.root_flow if self.request.lineage else self.flow


class Outcome(Value, Generic[OutputT]):
    """Where a run stands."""

    id: str
    flow: str
    tenant: str
    status: Status
    reason: str | None = None
    message: str | None = None
    output: OutputT | None = None
    question: str | None = None
    # The tools that gave a result, in order of first use, and the safety flags that code raised.
    tools: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    route: str | None = None
    confidence: float | None = None
    # Whether the route's last forced phase succeeded. None when nothing was forced.
    applied: bool | None = None
    release: str | None = None
    # These four are the run's own: a child's spend is on the child.
    model_calls: int = 0
    tool_calls: int = 0
    tokens: int = 0
    usd: float = 0
    mode: Mode = "live"
    key: str | None = None
    subject: str | None = None
    parent_id: str | None = None
    batch_id: str | None = None
    created_at: datetime | None = None
    ended_at: datetime | None = None
