"""Hooks and webhooks that workers have sent, or have yet to."""

from collections.abc import Sequence

from stepward.errors import Conflict, InvalidInput, NotFound
from stepward.models.encoding import plain
from stepward.models.store import deliveries
from stepward.models.store.deliveries import Delivery
from stepward.producers import validation
from stepward.producers.backend import Backend


class Deliveries:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def list(
        self,
        *,
        failed: bool = True,
        flow: str | None = None,
        target: str | None = None,
        run_id: str | None = None,
        before: str | None = None,
        limit: int = 100,
    ) -> Sequence[Delivery]:
        """Those whose last attempt failed, or with `failed=False` all. The newest run's come first.

        A failed one with no `due_at` has been given up. `before` is the last id of the page before.
        """
        validation.cursor(before, "msg", "before")
        if limit < 1:
            raise InvalidInput("The limit is not valid", {"limit": "must be at least 1"})
        given = {"flow": flow, "target": target, "run_id": run_id, "before": before}
        filters = {name: plain(value) for name, value in given.items()}
        with self._backend.database.read() as tx:
            return deliveries.search(tx, limit, tenant=self._backend.tenant, failed=failed or None, **filters)

    def get(self, id: str) -> Delivery:
        with self._backend.database.read() as tx:
            found = deliveries.search(tx, 1, tenant=self._backend.tenant, id=plain(id) or "")
        if not found:
            raise NotFound(f"There is no delivery {plain(id)}")
        return found[0]

    def resend(self, id: str) -> Delivery:
        """Try a failed one again now, under the same id, with a full set of attempts."""
        delivery = self.get(id)
        with self._backend.database.write() as tx:
            if not deliveries.resend(tx, id=delivery.id):
                raise Conflict(f"The delivery {id} has not failed, so there is nothing to resend")
        return self.get(id)

    def resend_all(self, *, flow: str | None = None, target: str | None = None) -> int:
        """Resend every failed one, and return how many."""
        with self._backend.database.write() as tx:
            return deliveries.resend(tx, tenant=self._backend.tenant, flow=plain(flow), target=plain(target))
