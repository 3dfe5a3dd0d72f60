"""A worker process: the engine, its connection to the broker, and the duties around them."""

import os
import queue
import socket
import threading
import time
from contextlib import suppress
from functools import partial
from typing import Any

from stepward.broker import Broker, embedded
from stepward.errors import DatabaseUnavailable
from stepward.flow.flow import Flow
from stepward.models.migrations import migrate
from stepward.models.store import registry
from stepward.models.store.checkpoints import Checkpoint
from stepward.models.store.database import Database
from stepward.models.wakeups import Wakeup
from stepward.process import raise_file_limit
from stepward.settings import Settings
from stepward.workers import telemetry, webhooks
from stepward.workers.active import ActiveRun
from stepward.workers.engine import Engine
from stepward.workers.sweeper import Duty, admit, deliver, expire, prune, rescue, tally

HEARTBEAT = 2.0


class Service:
    def __init__(self, flows: dict[str, Flow[Any, Any]], settings: Settings, slots: int) -> None:
        self._id = f"{socket.gethostname()}:{os.getpid()}"
        self._settings = settings
        self._slots = slots
        self._outgoing: queue.SimpleQueue[list[Wakeup] | None] = queue.SimpleQueue()
        self._stopping = threading.Lock()
        self._stopped = self._closed = False
        raise_file_limit()
        self._broker = Broker(settings)
        self._database = Database(settings.database)
        migrate(self._database)
        self.engine = engine = Engine(flows, settings, self._database, self._outgoing.put)
        self._host = None if settings.broker_url else embedded.Host(settings)
        if self._host:
            self._host.keep_up()

        # Publishing has its own thread, so that a frozen broker holds up no checkpoint.
        self._publisher = threading.Thread(target=self._publish, name="stepward-publish", daemon=True)
        self._publisher.start()
        self._courier = deliver.Courier(engine)
        webhooks.attach(engine, self._courier)
        telemetry.attach(engine)
        self._deliveries = Duty("deliver", deliver.EVERY, self._courier)
        self._courier.on_done = self._deliveries.hurry
        engine.observers.append(self._hurry_deliveries)
        self._renewal = Duty("renew", settings.lease_seconds / 5, engine.renew_leases)
        self._heartbeat = Duty("beat", HEARTBEAT, self._beat)
        self._duties = [
            self._heartbeat,
            Duty("admit", admit.EVERY, partial(admit.admit, engine)),
            Duty("rescue", rescue.EVERY, rescue.Rescuer(engine, Broker(settings).depth)),
            Duty("expire", expire.EVERY, partial(expire.expire, engine)),
            Duty("tally", tally.EVERY, partial(tally.tally, self._database)),
            Duty("quotas", 1, engine.gateway.sync),
            Duty("promotions", 1, engine.releases.refresh),
        ]
        if days := settings.retention_days:
            self._duties.append(Duty("prune", prune.EVERY, prune.Pruner(self._database, days)))

    def _hurry_deliveries(self, run: ActiveRun, checkpoint: Checkpoint) -> None:
        if checkpoint.consequences.deliveries:
            self._deliveries.hurry()

    def _publish(self) -> None:
        while (wakeups := self._outgoing.get()) is not None:
            while not self._outgoing.empty() and len(wakeups) < 500:
                more = self._outgoing.get()
                if more is None:
                    return self._broker.publish(wakeups)
                wakeups += more
            self._broker.publish(wakeups)
        return None

    def _beat(self) -> None:
        if self._host:
            self._host.keep_up()
        releases = {name: release.id for name, release in self.engine.releases.in_code.items()}
        with self._database.write() as tx:
            registry.beat(tx, self._id, self._slots, len(self.engine.held), releases)

    def drain(self) -> None:
        """Finish the steps in hand within the grace period, and give the rest back."""
        with self._stopping:
            if self._stopped:
                return
            self._stopped = self.engine.stopping = True
            deadline = time.monotonic() + self._settings.shutdown_grace
            for duty in self._duties:
                duty.stop()
            self.engine.drain(self._settings.shutdown_grace)
            while self._courier.in_flight and time.monotonic() < deadline:
                time.sleep(0.02)
            self._deliveries.stop()
            self._renewal.stop()
            self._outgoing.put(None)
            self._publisher.join(2)
            self._heartbeat.stop(patience=1)  # Or a beat in flight could land after the leave.
            with suppress(DatabaseUnavailable), self._database.write() as tx:
                registry.leave(tx, self._id)

    def close(self) -> None:
        """Call it before the interpreter starts to exit: from then on no executor takes a job."""
        self.drain()
        with self._stopping:
            if not self._closed:
                self._closed = True
                self.engine.close()

    def stop_broker(self) -> None:
        if self._host:
            self._host.stop()
