"""Reads that only a screen needs: counts for its tabs, choices for its filters, a line for each row."""

from collections.abc import Collection, Sequence
from typing import Any

from stepward.models.encoding import plain
from stepward.models.reviews import Review
from stepward.models.store import browsing, registry, reviews
from stepward.models.store.browsing import Queue
from stepward.producers.backend import Backend


class Browsing:
    def __init__(self, backend: Backend) -> None:
        self._database, self._tenant = backend.database, backend.tenant

    def flows(self) -> Sequence[str]:
        with self._database.read() as tx:
            return registry.flows(tx)

    def queues(self) -> Sequence[Queue]:
        """Those that have an open item."""
        with self._database.read() as tx:
            return browsing.queues(tx, tenant=self._tenant)

    def last_decided(self, limit: int) -> Sequence[Review]:
        with self._database.read() as tx:
            ids = browsing.last_decided(tx, limit, tenant=self._tenant)
            return [review for id in ids if (review := reviews.get(tx, id))]

    def inputs(self, run_ids: Collection[str]) -> dict[str, Any]:
        with self._database.read() as tx:
            return browsing.inputs(tx, [plain(id) or "" for id in run_ids], tenant=self._tenant)

    def written_since(self, review: Review) -> dict[str, Any]:
        """What the customer has sent since, by run. Those runs wait for the one under review."""
        with self._database.read() as tx:
            return dict(browsing.followers(tx, review.root_id))
