"""Finding runs."""

from collections.abc import Sequence
from datetime import datetime

from stepward.errors import InvalidInput
from stepward.models.encoding import plain
from stepward.models.runs import Outcome, Status
from stepward.models.store import runs
from stepward.producers.backend import Backend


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
        since: datetime | None = None,
        until: datetime | None = None,
        before: str | None = None,
        limit: int = 100,
    ) -> Sequence[Outcome]:
        """Newest first. `applied=False` finds forced actions that did not happen.

        `before` is the last id of the page before.
        """
        if status is not None and status not in tuple(Status):
            raise InvalidInput("There is no such status", {"status": f"must be one of {', '.join(Status)}"})
        words = {
            "flow": flow,
            "status": status,
            "reason": reason,
            "route": route,
            "release": release,
            "mode": mode,
        }
        words |= {"key": key, "subject": subject, "batch_id": batch_id, "before": before}
        filters = {name: plain(value and str(value)) for name, value in words.items()}
        times = {"since": since and since.timestamp(), "until": until and until.timestamp()}
        with self._backend.database.read() as tx:
            return runs.search(tx, limit, tenant=self._backend.tenant, applied=applied, **filters, **times)
