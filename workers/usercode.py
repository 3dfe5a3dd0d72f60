"""Where authors' code runs: never on the engine's loop.

Each job gets a thread. A coroutine that it meets runs on one loop that all async tools share, so that they can
share clients from a lifespan. A thread cannot be killed, so a job past its time is abandoned.
"""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import inspect
import queue
import threading
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import uvloop

T = TypeVar("T")
_IDLE = 60


class Overdue(Exception):
    """The job ran out of time. Unlike TimeoutError, a tool does not raise this itself."""


class UserCode:
    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._local = threading.local()
        self._loop = uvloop.new_event_loop()
        self._exits = contextlib.ExitStack()
        threading.Thread(target=self._loop.run_forever, name="stepward-async-tools", daemon=True).start()

    async def run(self, job: Callable[[], T], timeout: float) -> T:
        loop = asyncio.get_running_loop()
        future: asyncio.Future[T] = loop.create_future()
        context = contextvars.copy_context()
        deadline = time.monotonic() + timeout

        def settle(result: Any, error: Exception | None) -> None:
            if not future.done():
                future.set_exception(error) if error else future.set_result(result)

        def work() -> None:
            self._local.deadline = deadline
            try:
                outcome: tuple[Any, Exception | None] = (context.run(job), None)
            except BaseException as error:
                outcome = (None, _ordinary(error))
            with contextlib.suppress(RuntimeError):  # The engine has stopped.
                loop.call_soon_threadsafe(settle, *outcome)

        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._serve, name="stepward-tool", daemon=True).start()
        self._jobs.put(work)
        timer = loop.call_later(timeout, lambda: settle(None, Overdue()))
        try:
            return await future
        finally:
            timer.cancel()

    def _serve(self) -> None:
        while True:
            try:
                work = self._jobs.get(timeout=_IDLE)
            except queue.Empty:
                if self._idle.acquire(blocking=False):
                    return
                continue
            if work is None:
                return
            work()
            del work
            self._idle.release()

    def finish(self, value: Any, before: Callable[[], None] | None = None) -> Any:
        """Inside a job: the value, awaited if need be. `before` runs just before the coroutine starts."""
        if not inspect.isawaitable(value):
            return value
        future = asyncio.run_coroutine_threadsafe(_awaited(value, before), self._loop)
        deadline = getattr(self._local, "deadline", None)
        if not concurrent.futures.wait([future], deadline and max(0, deadline - time.monotonic())).done:
            future.cancel()
            raise Overdue
        return future.result()

    def enter(self, lifespan: Callable[[], Any]) -> Any:
        """Open a flow's lifespan until `close`: a context manager or a generator, sync or async."""
        if inspect.isgeneratorfunction(lifespan):
            lifespan = contextlib.contextmanager(lifespan)
        elif inspect.isasyncgenfunction(lifespan):
            lifespan = contextlib.asynccontextmanager(lifespan)
        manager = self.finish(lifespan())
        if isinstance(manager, contextlib.AbstractAsyncContextManager):
            deps = self.finish(manager.__aenter__())
            self._exits.callback(lambda: self.finish(manager.__aexit__(None, None, None)))
            return deps
        if isinstance(manager, contextlib.AbstractContextManager):
            return self._exits.enter_context(manager)
        return manager

    def close(self) -> None:
        try:
            self._exits.close()
        finally:
            while self._idle.acquire(blocking=False):
                self._jobs.put(None)
            self._loop.call_soon_threadsafe(self._loop.stop)


async def _awaited(value: Awaitable[T], before: Callable[[], None] | None) -> T:
    try:
        if before:
            before()
        return await value
    except (SystemExit, KeyboardInterrupt) as error:  # These would stop the loop for every tool.
        raise _ordinary(error) from error


def _ordinary(error: BaseException) -> Exception:
    """The error, in a form that a future can carry and that stops nothing but its own job."""
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        return error
    wrapped = RuntimeError(f"{type(error).__name__} was raised")
    wrapped.__cause__ = error
    return wrapped
