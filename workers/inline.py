"""The engine without Celery or a broker, for a database that this process has to itself."""

import asyncio
import queue
import time
from collections.abc import Mapping
from typing import Any

from stepward.errors import StepwardError
from stepward.flow.flow import Flow
from stepward.models.store import registry
from stepward.models.store.database import Database
from stepward.models.wakeups import Wakeup
from stepward.settings import Settings
from stepward.workers.engine import Engine
from stepward.workers.sweeper import Duty, admit, deliver, expire


class InlineWorker:
    def __init__(
        self,
        flows: dict[str, Flow[Any, Any]],
        settings: Settings,
        database: Database,
        *,
        gemini: Mapping[str, Any] | None = None,
        deps: Mapping[str, Any] | None = None,
    ) -> None:
        self._wakeups: queue.SimpleQueue[Wakeup] = queue.SimpleQueue()
        self.engine = Engine(flows, settings, database, self.publish, gemini=gemini, deps=deps)
        self.courier = deliver.Courier(self.engine)
        self._renewal = Duty("renew", settings.lease_seconds / 5, self.engine.renew_leases)
        self._beat()

    def _beat(self) -> None:
        engine = self.engine
        releases = {name: release.id for name, release in engine.releases.in_code.items()}
        with engine.database.write() as tx:
            registry.beat(tx, "inline", engine.settings.concurrency, 0, releases)

    def publish(self, wakeups: list[Wakeup]) -> None:
        for wakeup in wakeups:
            self._wakeups.put(wakeup)

    def work(self, *, deliver: bool = True) -> None:
        """Take steps, and make deliveries if asked to, until nothing is due."""
        while True:
            self._beat()
            self.engine.releases.refresh()
            self.engine.gateway.sync()
            expire.expire(self.engine)
            admit.admit(self.engine)
            if deliver:
                self.courier()
            if self._wakeups.empty() and not self.courier.in_flight:
                return
            if self._wakeups.empty():
                time.sleep(0.002)
            elif not self.engine.call(self._take_steps()):
                raise StepwardError("A step failed inside Stepward. The log says where.")

    async def _take_steps(self) -> bool:
        running: set[asyncio.Task[bool]] = set()
        well = True
        while running or not self._wakeups.empty():
            while not self._wakeups.empty() and len(running) < self.engine.settings.concurrency:
                running.add(asyncio.create_task(self.engine.step(self._wakeups.get().run_id)))
            done, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            well &= all(task.result() for task in done)
        return well

    def close(self) -> None:
        self._renewal.stop(1)
        self.engine.close()
