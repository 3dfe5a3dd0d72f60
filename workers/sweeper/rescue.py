"""Finding the runs whose worker or message is gone. They come back by the ordinary path."""

import math
import time
from collections.abc import Callable
from contextlib import suppress

from stepward.broker import BrokerUnavailable
from stepward.models.store import leases
from stepward.workers.engine import Engine

EVERY = 1.0
_UNCLAIMED = 3.0
_OVERTAKEN = 2.0


class Rescuer:
    def __init__(self, engine: Engine, depth: Callable[[str], int]) -> None:
        self._engine = engine
        self._depth = depth
        self._in_contact_since = self._last_contact = time.monotonic()

    def __call__(self) -> None:
        engine, lease = self._engine, self._engine.settings.lease_seconds
        # A write, even with nothing to change: a database that can only be read lets nobody renew a lease.
        try:
            with engine.database.write(by_index=True) as tx:
                leases.release_followers(tx)
                overdue = [row for row in leases.overdue(tx, _UNCLAIMED) if row[1].flow in engine.flows]
                abandoned = [run_id for run_id, _, _, leased in overdue if leased]
                # After an outage every lease looks expired, so their holders get a full lease to renew them.
                fair = self._in_contact_for() >= lease
                wakeups = leases.expire(tx, abandoned) if fair and abandoned else []
        except BaseException:
            self._last_contact = -math.inf
            raise
        if wakeups:
            engine.publish(wakeups)

        # Age alone proves nothing under a backlog. An empty queue does, and so does being overtaken.
        unclaimed = [(run_id, stream.queue, at) for run_id, stream, at, leased in overdue if not leased]
        with suppress(BrokerUnavailable):
            empty = {queue for queue in {queue for _, queue, _ in unclaimed} if not self._depth(queue)}
            newest = engine.newest_claimed
            if lost := [
                id for id, queue, at in unclaimed if queue in empty or newest.get(queue, 0) > at + _OVERTAKEN
            ]:
                with engine.database.write(by_index=True) as tx:
                    wakeups = leases.republish(tx, lost, _UNCLAIMED)
                engine.publish(wakeups)

    def _in_contact_for(self) -> float:
        now = time.monotonic()
        if now - self._last_contact > max(self._engine.settings.lease_seconds / 2, 2 * EVERY):
            self._in_contact_since = now
        self._last_contact = now
        return now - self._in_contact_since
