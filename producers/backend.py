"""What every client operation shares: the database, the broker and the tenant."""

import copy
import time
from collections.abc import Callable, Collection
from typing import Self

from stepward.broker import Broker
from stepward.errors import NotFound
from stepward.models.encoding import label, plain
from stepward.models.release import Interface
from stepward.models.runs import Job
from stepward.models.store import admission, registry, runs
from stepward.models.store.database import Database, Transaction
from stepward.models.wakeups import Stream, Wakeup
from stepward.producers.waiting import Poller
from stepward.settings import Settings

_INTERFACE_AGE = 2.0
_ROOM_AGE = 0.25


class Backend:
    def __init__(
        self, settings: Settings, database: Database, publish: Callable[[list[Wakeup]], None] | None = None
    ) -> None:
        self.settings = settings
        self.database = database
        self.broker = Broker(settings)
        self.publish = publish or self.broker.publish
        self.poller = Poller(database)
        # None sees every tenant, and submits for the default one.
        self.tenant: str | None = None
        self._interfaces: dict[str, tuple[float, Interface]] = {}
        self._room: dict[Stream, tuple[float, int]] = {}

    def for_tenant(self, tenant: str | None) -> Self:
        """The same connections, scoped to one tenant."""
        scoped = copy.copy(self)
        scoped.tenant = None if tenant is None else label(tenant, "tenant")
        return scoped

    def sees(self, tenant: str) -> bool:
        return self.tenant in (None, tenant)

    def job(self, tx: Transaction, run_id: str) -> Job:
        job = runs.jobs(tx, [plain(run_id) or ""]).get(run_id)
        if job is None or not self.sees(job.tenant):
            raise NotFound(f"There is no run {plain(run_id)}")
        return job

    def interface(self, flow: str) -> Interface:
        fetched_at, known = self._interfaces.get(flow, (0, None))
        if known is None or time.monotonic() - fetched_at > _INTERFACE_AGE:
            with self.database.read() as tx:
                known = registry.interface(tx, plain(flow) or "")
                if known is None:
                    names = ", ".join(registry.flows(tx)) or "none"
                    raise NotFound(
                        f"No worker has published a flow named {plain(flow)}. Published flows: {names}."
                    )
            self._interfaces[flow] = (time.monotonic(), known)
        return known

    def take_room(self, tx: Transaction, wanted: Collection[Stream]) -> dict[Stream, int]:
        """How many of these runs may go straight to the broker. Counting is done a few times a second."""
        now, granted = time.monotonic(), dict.fromkeys(wanted, 0)
        for stream in granted:
            if now - self._room.get(stream, (-_ROOM_AGE, 0))[0] >= _ROOM_AGE:
                if len(self._room) > 10_000:
                    self._room.clear()
                self._room[stream] = (now, admission.room_for_new(tx, stream))
        for stream in wanted:
            counted_at, room = self._room.get(stream, (now, 0))
            if room > 0:
                self._room[stream] = (counted_at, room - 1)
                granted[stream] += 1
        return granted

    def close(self) -> None:
        self.broker.close()
        self.database.close()
