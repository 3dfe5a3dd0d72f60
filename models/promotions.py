"""Which release new runs get, and how that came about."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from stepward.models.encoding import Value, digest
from stepward.models.runs import Job


class Pin(Value):
    """Overrides the release in the code. With a canary, `release` gets the runs that the canary does not."""

    flow: str
    release: str
    canary: str | None = None
    percent: float | None = None

    def choose(self, job: Job) -> str:
        """A key keeps its side as the canary widens. Each canary draws other keys."""
        if self.canary is None or self.percent is None:
            return self.release
        draw = int(digest([self.canary, job.tenant, job.key or job.ticket or job.root_id]), 16) % 1_000_000
        return self.canary if draw < self.percent * 10_000 else self.release

    @property
    def shares(self) -> dict[str, float]:
        if self.canary is None or self.percent is None:
            return {self.release: 100}
        return {self.release: 100 - self.percent, self.canary: self.percent}


class Change(Value):
    """One line of a flow's history. For a deploy or an unpin, `release` is the one in the code."""

    flow: str
    action: Literal["deploy", "promote", "rollback", "unpin"]
    release: str
    # For a canary: its share, and the release that keeps the other runs.
    percent: float | None = None
    baseline: str | None = None
    by: str | None = None
    note: str | None = None
    overrode_eval: bool = False
    at: datetime | None = None


class Listed(Value):
    """A stored release, and where it stands."""

    id: str
    flow: str
    version: str | None
    model: str
    prompt_hash: str
    schema_hash: str
    created_at: datetime
    percent: float  # Of new runs.
    pinned: bool
    workers: int  # Those alive with this release in their code.
    eval_passed: bool | None  # None if it has had no eval. False while a failure stands.
    eval_summary: str | None
    promoted_by: str | None
    promoted_at: datetime | None


class Difference(Value):
    """`part` is such as "prompt", "budget" or "tools.refund", and `lines` is a unified diff of it."""

    part: str
    lines: tuple[str, ...]


class Diff(Value):
    flow: str
    old: str
    new: str
    differences: tuple[Difference, ...]


class Stranded(Value):
    """Open runs that some code could not carry on. If the release is `pinned`, new runs would join them."""

    flow: str
    release: str | None
    reason: str
    runs: tuple[str, ...]
    pinned: bool


def served(history: Iterable[Change]) -> list[str]:
    """The releases that have had a flow's runs, with the present one last. A canary is not among them.

    One that was rolled back is left out, so that a second rollback goes further back and not forth again.
    """
    order: list[str] = []
    pinned = False
    for change in history:
        if change.action == "deploy" and pinned:
            continue
        pinned = change.action in ("promote", "rollback")
        release = change.baseline or change.release
        if (change.action == "rollback" or change.baseline) and release in order:
            order = order[: order.index(release)]
        order = [*(each for each in order if each != release), release]
    return order
