"""Celery's pool, without a thread for each task: a step is a coroutine on the engine's loop.

Celery's callbacks can send events to a frozen broker, so they run on a thread of their own.
"""

import asyncio
import logging
import os
import queue
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from billiard.einfo import ExceptionInfo
from celery.concurrency.base import BasePool

from stepward.broker import run_id_of

if TYPE_CHECKING:
    from stepward.workers.service import Service

Done = Callable[[tuple[bool, Any, float]], None]
log = logging.getLogger("stepward.worker")


class StepFailed(Exception):
    """Says nothing more, because Flower shows it. The worker's log has the place."""


class Pool(BasePool):  # type: ignore[misc]
    signal_safe = False
    service: "Service"

    def on_start(self) -> None:
        self._slots = asyncio.Semaphore(self.limit)
        self._tasks: set[asyncio.Task[None]] = set()
        self._finished: queue.SimpleQueue[tuple[Done, bool, float]] = queue.SimpleQueue()
        threading.Thread(target=self._report, name="stepward-ack", daemon=True).start()

    def on_apply(
        self, _trace: Any, task: tuple[Any, ...], _: Any, callback: Done, accept_callback: Any, **__: Any
    ) -> None:
        accept_callback(os.getpid(), time.monotonic())
        self.service.engine.loop.call_soon_threadsafe(self._begin, run_id_of(task[3]), callback)

    def on_stop(self) -> None:
        self.service.drain()

    def _begin(self, run_id: str, done: Done) -> None:
        task = asyncio.create_task(self._step(run_id, done))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _step(self, run_id: str, done: Done) -> None:
        # Prefetching alone is no limit: its count starts again after each reconnection.
        async with self._slots:
            started = time.monotonic()
            well = await self.service.engine.step(run_id)
        self._finished.put((done, well, time.monotonic() - started))

    def _report(self) -> None:
        while True:
            done, well, seconds = self._finished.get()
            try:
                done((not well, None if well else _failure(), seconds))
            except Exception as error:
                log.warning("Celery could not be told of a step's end: %s", type(error).__name__)


def _failure() -> ExceptionInfo:
    try:
        raise StepFailed
    except StepFailed:
        return ExceptionInfo()
