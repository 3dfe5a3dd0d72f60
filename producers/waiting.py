"""Everyone in a process who waits for a run shares one thread and one query."""

import os
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from stepward.errors import DatabaseUnavailable, NotFound
from stepward.models.runs import Outcome
from stepward.models.store import progress, runs
from stepward.models.store.database import Database

# A run is looked at often while it is young, and less often the longer it has been waited for.
_SOONEST, _LATEST, _SHARE_OF_AGE = 0.002, 0.25, 0.1
# A database restart does not fail those who wait.
_OUTAGE_PATIENCE = 30


@dataclass(eq=False, slots=True)
class _Waiter:
    run_id: str
    seen: progress.Mark | None
    future: Future[Any] = field(default_factory=Future)
    since: float = field(default_factory=time.monotonic)
    next_look: float = 0
    interval: float = 0


class Poller:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.dismissed = False
        self._reset()

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._waiters: set[_Waiter] = set()
        self._running = False
        self._pid = os.getpid()

    def watch(self, run_id: str) -> AbstractContextManager[Future[Outcome]]:
        """A future that is set when the run has ended or needs a person."""
        return self._waiting(_Waiter(run_id, None))

    def watch_past(self, run_id: str, seen: progress.Mark) -> AbstractContextManager[Future[None]]:
        """A future that is set when the run has another status or more steps, or is gone."""
        return self._waiting(_Waiter(run_id, seen))

    def dismiss(self) -> None:
        """For a server that is stopping: every wait, now or later, ends as if its time were up."""
        with self._changed:
            self.dismissed = True
            self._changed.notify()

    @contextmanager
    def _waiting(self, waiter: _Waiter) -> Iterator[Future[Any]]:
        if self._pid != os.getpid():
            self._reset()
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
        while (due := self._next_due()) is not None:
            if not due:
                continue
            started = time.monotonic()
            try:
                if self.dismissed:
                    raise TimeoutError
                found = self._look(due)
                last_contact = time.monotonic()
                self._settle(due, found)
            except DatabaseUnavailable as error:
                patient = started - _OUTAGE_PATIENCE
                self._settle(due, {each: error for each in due if max(last_contact, each.since) < patient})
            except Exception as error:
                self._settle(due, dict.fromkeys(due, error))
            time.sleep(min(_LATEST, time.monotonic() - started))  # At most half of one connection's time.

    def _next_due(self) -> list[_Waiter] | None:
        """None when nobody has waited for a while, and the thread is to end."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._waiters, 5):
                self._running = False
                return None
            pause = min(waiter.next_look for waiter in self._waiters) - time.monotonic()
            if pause > 0:
                self._changed.wait(pause)
            now = time.monotonic()
            # Those that are half-way to their turn come along, so that many waiters fall into step.
            return [each for each in self._waiters if each.next_look - each.interval / 2 <= now]

    def _look(self, due: list[_Waiter]) -> dict[_Waiter, Any]:
        waiting = {each.run_id for each in due if each.seen is None}
        following = {each.run_id for each in due if each.seen is not None}
        with self._database.read() as tx:
            stopped = waiting and waiting - runs.under_way(tx, waiting)
            outcomes = runs.outcomes(tx, stopped) if stopped else {}
            marks = progress.marks(tx, following) if following else {}
        found: dict[_Waiter, Any] = {}
        for each in due:
            if each.seen is None:
                if outcome := outcomes.get(each.run_id):
                    if outcome.status.settled:  # It can have moved on between the two queries.
                        found[each] = outcome
                elif each.run_id in stopped:
                    found[each] = NotFound(f"The run {each.run_id} has been erased")
            elif each.run_id not in marks or marks[each.run_id].is_past(each.seen):
                found[each] = None
        return found

    def _settle(self, due: list[_Waiter], found: Mapping[_Waiter, Any]) -> None:
        now = time.monotonic()
        for waiter in due:
            waiter.interval = min(_LATEST, max(_SOONEST, (now - waiter.since) * _SHARE_OF_AGE))
            waiter.next_look = now + waiter.interval
        with self._changed:
            self._waiters.difference_update(found)
        for waiter, result in found.items():
            with suppress(InvalidStateError):  # Its time ran out meanwhile.
                if isinstance(result, Exception):
                    waiter.future.set_exception(result)
                else:
                    waiter.future.set_result(result)
