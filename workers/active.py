"""A run while this process holds its lease."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stepward.controller.state import State
from stepward.flow.context import Context
from stepward.flow.flow import Flow
from stepward.models.encoding import unicode
from stepward.models.release import Release
from stepward.models.steps import Stalled
from stepward.workers.outages import Health, backoff

MAX_MESSAGE = 20_000


class LeaseLost(Exception):
    """Another worker may have the run now."""


@dataclass(slots=True)
class Lease:
    fence: int
    valid_until: float  # On this process's monotonic clock, counted from before the database was asked.

    @property
    def valid(self) -> bool:
        return time.monotonic() < self.valid_until

    def check(self) -> None:
        if not self.valid:
            raise LeaseLost


@dataclass(slots=True)
class ActiveRun:
    flow: Flow[Any, Any]
    release: Release
    state: State
    lease: Lease
    deps: Mapping[str, Any]  # By flow. A value is replaced when its lifespan is opened again.
    health: Health
    claimed_at: float  # By the database's clock.
    _started: float = field(default_factory=time.monotonic)

    def now(self) -> float:
        return self.claimed_at + time.monotonic() - self._started

    def context(self, key: str = "") -> Context[Any, Any]:
        job = self.state.job
        deps = self.deps[job.flow]
        return Context(job, self.flow.contract.input_model, deps, self.state.succeeded, key or job.id)

    def redact(self, text: object) -> str:
        return redact(self.flow, text)

    def stall(
        self, source: str, reason: str, message: str, delay: float | None = None, **details: Any
    ) -> Stalled:
        """A call to `source` did not get through."""
        stalls, run_id = self.state.stalls, self.state.job.id
        self.health.note(source, run_id, False)
        alone = bool(stalls) and self.health.fails_alone(source, run_id, self.now() - stalls[-1].at)
        fields: dict[str, Any] = {"retry_in": backoff(len(stalls), delay), "alone": alone} | details
        return Stalled(source=source, reason=reason, message=self.redact(message), **fields)


def redact(flow: Flow[Any, Any], text: object) -> str:
    """Text from an exception, fit to store. The end of a long traceback says as much as its start."""
    safe = flow.contract.redaction.text(unicode(str(text)))
    half = MAX_MESSAGE // 2
    return safe if len(safe) <= MAX_MESSAGE else f"{safe[:half]} … {safe[-half:]}"
