"""Finding runs."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple, get_args

from stepward.errors import InvalidInput
from stepward.models.encoding import plain
from stepward.models.runs import Mode, Outcome, Status
from stepward.models.steps import Step
from stepward.models.store import progress, runs
from stepward.producers import validation
from stepward.producers.backend import Backend
from stepward.producers.run import Run


class Progress(NamedTuple):
    outcome: Outcome
    steps: Sequence[Step]  # The new ones.
    total: int  # Of all the run's steps.

    @property
    def ended(self) -> bool:
        return self.outcome.status.settled and self.outcome.status not in _WAITING


_WAITING = (Status.IN_REVIEW, Status.AWAITING_INPUT)


class Runs:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def list(
        self,
        *,
        flow: str | None = None,
        status: str | None = None,
        reason: str | None = None,
        route: str | None = None,
        applied: bool | None = None,
        release: str | None = None,
        mode: str | None = None,
        key: str | None = None,
        subject: str | None = None,
        batch_id: str | None = None,
        text: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        before: str | None = None,
        limit: int = 100,
    ) -> Sequence[Outcome]:
        """Newest first. `applied=False` finds forced actions that did not happen.

        `text` is a run's id, key or subject, or words in its input.
        `before` is the last id of the page before.
        """
        validation.one_of(status, tuple(Status), "status")
        validation.one_of(mode, get_args(Mode), "mode")
        validation.cursor(before, "run", "before")
        if limit < 1:
            raise InvalidInput("The limit is not valid", {"limit": "must be at least 1"})
        words = {
            "flow": flow,
            "status": status,
            "reason": reason,
            "route": route,
            "release": release,
            "mode": mode,
        }
        words |= {
            "key": key,
            "subject": subject,
            "batch_id": batch_id,
            "before": before,
            "text": text or None,
        }
        filters = {name: plain(value and str(value)) for name, value in words.items()}
        times = {"since": since and since.timestamp(), "until": until and until.timestamp()}
        with self._backend.database.read() as tx:
            return runs.search(tx, limit, tenant=self._backend.tenant, applied=applied, **filters, **times)

    def progress(self, id: str, after: int = 0) -> Progress:
        """Where the run stands, with the steps that follow its first `after`."""
        # In this order, an ended run's steps are all there.
        outcome: Outcome = Run(self._backend, id).outcome()
        with self._backend.database.read() as tx:
            seen = min(after, progress.count_steps(tx, id)) if after else 0
            steps = progress.steps_after(tx, id, seen)
        return Progress(outcome, steps, seen + len(steps))
