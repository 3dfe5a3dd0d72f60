"""Where authors' code runs: never on the engine's loop.

Each job gets a thread, and a coroutine that it meets runs on the tools' loop. A thread cannot be killed, so a
job past its time is abandoned, and so is the loop if the job is blocking it.
"""

import asyncio
import contextlib
import contextvars
import inspect
import logging
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from stepward.workers.async_tools import Overdue as Overdue
from stepward.workers.async_tools import ToolLoop, ordinary

T = TypeVar("T")
_IDLE = 60
# How often a job is looked at again while the tools' loop works out whose fault its delay is.
_VERDICT = 0.1

log = logging.getLogger("stepward.worker")


@dataclass(slots=True)
class _Job:
    deadline: float | None
    loop: ToolLoop
    awaiting: bool = False


class UserCode:
    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._local = threading.local()
        self._exits = contextlib.ExitStack()
        self._closed = threading.Event()
        self._bound: list[tuple[Callable[[], Any], Callable[[Any], None]]] = []
        self._loop = ToolLoop()
        self._loop.wedged.add_done_callback(self._on_wedged)

    async def run(self, work: Callable[[], T], timeout: float) -> T:
        loop = asyncio.get_running_loop()
        future: asyncio.Future[T] = loop.create_future()
        context = contextvars.copy_context()
        job = _Job(time.monotonic() + timeout, self._loop)
        timer: asyncio.TimerHandle

        def settle(result: Any, error: Exception | None) -> None:
            if not future.done():
                future.set_exception(error) if error is not None else future.set_result(result)

        def expire(was_awaiting: bool) -> None:
            nonlocal timer
            if job.awaiting or was_awaiting:
                timer = loop.call_later(_VERDICT, expire, job.awaiting)
            else:
                settle(None, Overdue())

        def perform() -> None:
            self._local.job = job
            try:
                outcome: tuple[Any, Exception | None] = (context.run(work), None)
            except BaseException as error:
                outcome = (None, ordinary(error))
            with contextlib.suppress(RuntimeError):  # The engine has stopped.
                loop.call_soon_threadsafe(settle, *outcome)

        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._serve, name="stepward-tool", daemon=True).start()
        self._jobs.put(perform)
        timer = loop.call_later(timeout, expire, False)
        job.loop.jobs += 1
        try:
            return await future
        finally:
            job.loop.jobs -= 1
            timer.cancel()

    def _serve(self) -> None:
        while True:
            try:
                perform = self._jobs.get(timeout=_IDLE)
            except queue.Empty:
                if self._idle.acquire(blocking=False):
                    return
                continue
            if perform is None:
                return
            perform()
            del perform
            self._idle.release()

    def finish(self, value: Any, before: Callable[[], None] | None = None) -> Any:
        """Inside a job: the value, awaited if need be. A write has `before`, run just before it starts."""
        if not inspect.isawaitable(value):
            return value
        job: _Job = getattr(self._local, "job", None) or _Job(None, self._loop)
        job.awaiting = True
        try:
            return job.loop.finish(value, job.deadline, before)
        finally:
            job.awaiting = False

    def enter(self, lifespan: Callable[[], Any], give: Callable[[Any], None]) -> None:
        """Open a flow's lifespan until `close`: a context manager or a generator, sync or async.

        `give` gets its value, and a new one if the loop on which it was opened has to be replaced.
        """
        if inspect.isgeneratorfunction(lifespan):
            lifespan = contextlib.contextmanager(lifespan)
        elif inspect.isasyncgenfunction(lifespan):
            lifespan = contextlib.asynccontextmanager(lifespan)
        deps, bound = self._open(lifespan, self._loop)
        if bound:
            self._bound.append((lifespan, give))
        give(deps)

    def _open(self, lifespan: Callable[[], Any], loop: ToolLoop) -> tuple[Any, bool]:
        """The lifespan's value, and whether it belongs to the loop."""
        made = lifespan()
        manager = loop.finish(made, None, None) if inspect.isawaitable(made) else made
        if isinstance(manager, contextlib.AbstractAsyncContextManager):
            return loop.finish(loop.lifespans.enter_async_context(manager), None, None), True
        bound = manager is not made
        if isinstance(manager, contextlib.AbstractContextManager):
            return (loop.lifespans if bound else self._exits).enter_context(manager), bound
        return manager, bound

    def _on_wedged(self, _: object) -> None:
        log.warning("An async tool is blocking its loop, which is being replaced. Make that tool sync.")
        threading.Thread(target=self._replace_loop, name="stepward-lifespans", daemon=True).start()

    def _replace_loop(self) -> None:
        """Until this is done, async calls find their loop wedged, and wait as for any other outage."""
        loop, opened = ToolLoop(), list[Any]()
        while len(opened) < len(self._bound):
            try:
                opened.append(self._open(self._bound[len(opened)][0], loop)[0])
            except Exception as error:
                log.error("A lifespan raised %s. Trying again.", type(error).__name__)
                if self._closed.wait(5):
                    return
        for (_, give), deps in zip(self._bound, opened, strict=True):
            give(deps)
        old, self._loop = self._loop, loop
        old.retire()
        loop.wedged.add_done_callback(self._on_wedged)

    def close(self) -> None:
        self._closed.set()
        try:
            with self._exits:
                self._loop.close()
        finally:
            while self._idle.acquire(blocking=False):
                self._jobs.put(None)
