"""Everyone in a process who waits for a run shares one thread and one query."""

import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from stepward.errors import DatabaseUnavailable
from stepward.models.runs import Outcome
from stepward.models.store import runs
from stepward.models.store.database import Database

# A run is looked at often while it is young, and less often the longer it has been waited for.
_SOONEST, _LATEST, _SHARE_OF_AGE = 0.002, 0.25, 0.1
# A database restart does not fail those who wait.
_OUTAGE_PATIENCE = 30


@dataclass(eq=False, slots=True)
class _Waiter:
    run_id: str
    future: Future[Outcome] = field(default_factory=Future)
    since: float = field(default_factory=time.monotonic)
    next_look: float = 0


class Poller:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._changed = threading.Condition()
        self._waiters: set[_Waiter] = set()
        self._running = False

    @contextmanager
    def watch(self, run_id: str) -> Iterator[Future[Outcome]]:
        """A future that is set when the run has ended or needs a person."""
        if self._pid != os.getpid():
            self._reset()
        waiter = _Waiter(run_id)
        with self._changed:
            self._waiters.add(waiter)
            self._changed.notify()
            if not self._running:
                self._running = True
                threading.Thread(target=self._poll, name="stepward-wait", daemon=True).start()
        try:
            yield waiter.future
        finally:
            with self._changed:
                self._waiters.discard(waiter)

    def _poll(self) -> None:
        last_contact = time.monotonic()
        while True:
            with self._changed:
                if not self._waiters and not self._changed.wait_for(lambda: self._waiters, 5):
                    self._running = False
                    return
                pause = min(waiter.next_look for waiter in self._waiters) - time.monotonic()
                if pause > 0:
                    self._changed.wait(pause)
                now = time.monotonic()
                due = [each for each in self._waiters if each.next_look <= now + (now - each.since) * 0.02]
            if not due:
                continue
            try:
                with self._database.read() as tx:
                    found = runs.outcomes(tx, list({waiter.run_id for waiter in due}), settled=True)
                last_contact = time.monotonic()
                self._settle(due, found, None)
            except Exception as error:
                waited = now - max(last_contact, min(waiter.since for waiter in due))
                lasting = not isinstance(error, DatabaseUnavailable) or waited > _OUTAGE_PATIENCE
                self._settle(due, {}, error if lasting else None)
            time.sleep(min(_LATEST, time.monotonic() - now))  # Never more than half of one connection's time.

    def _settle(self, due: list[_Waiter], found: dict[str, Outcome], error: Exception | None) -> None:
        now = time.monotonic()
        for waiter in due:
            waiter.next_look = now + min(_LATEST, max(_SOONEST, (now - waiter.since) * _SHARE_OF_AGE))
            with suppress(InvalidStateError):
                if error:
                    waiter.future.set_exception(error)
                elif waiter.run_id in found:
                    waiter.future.set_result(found[waiter.run_id])
