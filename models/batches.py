"""A batch as callers see it."""

from datetime import datetime
from typing import Any, Literal

from pydantic import computed_field

from stepward.models.encoding import Value

Stop = Literal["paused", "set_aside", "capped", "unpriced", "cancelled"]
State = Literal["loading", "running", "finished"] | Stop
Aspect = Literal["status", "route", "writes", "answer"]


class Batch(Value):
    """`counts` has the rows by status: a run's, or `rejected`, `duplicate`, `skipped` or `erased`."""

    id: str
    tenant: str
    flow: str
    name: str
    mode: Literal["live", "rehearsal"]
    state: State
    release: str | None = None
    tier: Literal["flex"] | None = None
    rows: int
    counts: dict[str, int]
    reasons: dict[str, int]
    runs: int  # The rows that have a run.
    done: int  # Those whose run has ended or needs a person.
    running: int  # Runs that are with workers or on their way to one.
    usd: float  # With child runs, and runs that a retry or an edit has replaced.
    max_usd: float | None = None
    projected_usd: float | None = None  # For every valid row, skipped ones included.
    created_at: datetime

    @computed_field  # type: ignore[prop-decorator]
    @property
    def at_rest(self) -> bool:
        """Nothing more will happen until somebody acts."""
        if self.state == "cancelled":
            return self.done == self.runs
        return self.state == "finished" or (self.state not in ("loading", "running") and not self.running)


class Problem(Value):
    row: int
    key: str | None
    status: Literal["rejected", "duplicate"]
    reason: str


class MappedRow(Value):
    row: int
    key: str | None
    input: Any


class Preview(Value):
    """How a source is read. `first` and `problems` hold the first few."""

    name: str
    description: str
    sources: dict[str, str]
    key: str | None
    rows: int
    valid: int
    rejected: int
    duplicates: int
    first: list[MappedRow]
    problems: list[Problem]


class Accepted(Value):
    """What `create` did."""

    id: str
    carried_on: bool
    read: Preview
    added: int  # New runs.
    kept: int  # Rows that had a run already.
    changed: int  # Rows that differ from what their earlier run was given.
    withdrawn: int  # Runs that had not started, and whose row has changed or gone.
    newer_release: str | None = None  # The batch stays on its release, although this one is current.


class Write(Value):
    tool: str
    arguments: dict[str, Any]
    needs_approval: bool = False
    applied: bool | None = False  # None while nobody knows.


class Result(Value):
    """One input row. `usd` is its run's, children included."""

    row: int
    key: str | None
    run_id: str | None = None
    status: str
    reason: str | None = None
    message: str | None = None
    output: Any = None
    route: str | None = None
    writes: tuple[Write, ...] = ()
    release: str | None = None
    usd: float = 0


class Change(Value):
    changed: tuple[Aspect, ...]
    a: Result
    b: Result


class Diff(Value):
    """Counts and costs are over the tickets that have an outcome in both batches."""

    a: str
    b: str
    compared: int
    only_a: int
    only_b: int
    changed: int
    by_aspect: dict[Aspect, int]
    usd_a: float
    usd_b: float
    changes: list[Change]
