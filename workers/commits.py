"""Group commit: one thread claims and checkpoints for every step that is waiting, in one transaction."""

import asyncio
import logging
import queue
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from stepward.errors import DatabaseUnavailable
from stepward.models.store import checkpoints
from stepward.models.store.checkpoints import Checkpoint, Claim, Saved
from stepward.models.store.database import Database
from stepward.models.wakeups import Wakeup

LARGEST_GROUP = 200

Item = tuple[str | Checkpoint, asyncio.Future[Any]]
log = logging.getLogger("stepward.worker")


class Committer:
    """Each result comes with the monotonic time from which the lease that it carries is counted."""

    def __init__(
        self,
        database: Database,
        lease: float,
        loop: asyncio.AbstractEventLoop,
        publish: Callable[[list[Wakeup]], None],
    ) -> None:
        self._database = database
        self._lease = lease
        self._loop = loop
        self._publish = publish
        self._items: queue.SimpleQueue[Item | None] = queue.SimpleQueue()
        self._closed = threading.Event()
        self._pause = 0.0
        threading.Thread(target=self._serve, name="stepward-commit", daemon=True).start()

    def claim(self, run_id: str) -> asyncio.Future[tuple[Claim | None, float]]:
        return self._put(run_id)

    def save(self, checkpoint: Checkpoint) -> asyncio.Future[tuple[Saved, float]]:
        return self._put(checkpoint)

    def close(self) -> None:
        self._closed.set()
        self._items.put(None)

    def _put(self, request: str | Checkpoint) -> asyncio.Future[Any]:
        future = self._loop.create_future()
        self._items.put((request, future))
        return future

    def _serve(self) -> None:
        while not self._closed.is_set():
            group = [self._items.get()]
            while len(group) < LARGEST_GROUP and not self._items.empty():
                group.append(self._items.get())
            self._commit([item for item in group if item])

    def _commit(self, group: Sequence[Item]) -> None:
        claims = [(request, future) for request, future in group if isinstance(request, str)]
        saves = [(request, future) for request, future in group if not isinstance(request, str)]
        while group and not self._closed.is_set():
            asked_at = time.monotonic()
            try:
                with self._database.write(by_index=True) as tx:
                    done = checkpoints.commit(
                        tx, [id for id, _ in claims], [c for c, _ in saves], self._lease
                    )
            except DatabaseUnavailable as error:
                # These hold replies that are paid for, so there is no giving up.
                if not self._pause:
                    log.warning("%s. Trying again.", error)
                self._pause = min(max(0.05, self._pause * 2), 1)
                self._closed.wait(self._pause)
                if len(group) == 1:
                    continue
                break  # It may be the size of the group that ran into a timeout.
            except Exception as error:
                if len(group) == 1:
                    self._loop.call_soon_threadsafe(_fail, group[0][1], error)
                    return
                break  # One bad row must not fail its neighbours.
            self._pause = 0
            if done.wakeups:
                self._publish(done.wakeups)
            futures = [future for _, future in (*claims, *saves)]
            self._loop.call_soon_threadsafe(_settle, futures, [*done.claims, *done.saved], asked_at)
            return
        if len(group) > 1:
            self._commit(group[: len(group) // 2])
            self._commit(group[len(group) // 2 :])


def _settle(futures: list[asyncio.Future[Any]], results: list[Any], asked_at: float) -> None:
    for future, result in zip(futures, results, strict=True):
        if not future.done():
            future.set_result((result, asked_at))


def _fail(future: asyncio.Future[Any], error: Exception) -> None:
    if not future.done():
        future.set_exception(error)
