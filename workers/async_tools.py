"""The loop that async tools share, so that they can share clients. One that blocks it pays for that alone."""

import asyncio
import concurrent.futures
import contextlib
import threading
import time
import types
from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass, field
from typing import Any

import uvloop

from stepward.flow.signals import Unavailable

# A coroutine that runs this long without awaiting anything is blocking.
_BLOCKING = 0.5


class Overdue(Exception):
    """The job ran out of time. Unlike TimeoutError, a tool does not raise this itself."""


@dataclass(eq=False, slots=True)
class _Call:
    writes: bool
    since: float = field(default_factory=time.monotonic)
    # Taken by the loop to start the call, or by the caller to be sure that it never starts.
    turn: threading.Lock = field(default_factory=threading.Lock)


class ToolLoop:
    def __init__(self) -> None:
        self._loop = uvloop.new_event_loop()
        self._running: _Call | None = None
        self._last_block: tuple[_Call | None, float] = (None, 0)
        # Set when a tool has blocked the loop past its own timeout, and may never return.
        self.wedged: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._lock = threading.Lock()
        # The lifespans that were opened on it, and how many jobs may be using them.
        self.lifespans = contextlib.AsyncExitStack()
        self.jobs = 0
        threading.Thread(target=self._serve, name="stepward-async-tools", daemon=True).start()

    def _serve(self) -> None:
        self._loop.run_forever()
        self._loop.close()

    def finish(self, value: Awaitable[Any], deadline: float | None, before: Callable[[], None] | None) -> Any:
        """Wait for the value from another thread. A write has `before`, which runs just before it starts."""
        call = _Call(writes=before is not None)
        future = asyncio.run_coroutine_threadsafe(self._perform(call, value, before), self._loop)
        either: list[concurrent.futures.Future[Any]] = [future, self.wedged]
        concurrent.futures.wait(either, deadline and max(0, deadline - time.monotonic()), "FIRST_COMPLETED")
        if future.done():
            return future.result()
        started = not call.turn.acquire(blocking=False)
        future.cancel()
        if not started and isinstance(value, types.CoroutineType):
            value.close()
        if self._held_up(call, started) and not (started and call.writes):
            raise Unavailable("Another async tool blocked the loop that they share.")
        raise Overdue

    def _held_up(self, call: _Call, started: bool) -> bool:
        """Whether it is another call's fault that this one has not finished."""
        if self.wedged.done():
            return self._running is not call
        turns = threading.Event()
        self._loop.call_soon_threadsafe(turns.set)
        if turns.wait(_BLOCKING):
            culprit, until = self._last_block
            return not started or (culprit is not call and until > call.since)
        # Without a culprit it is a task that some tool has spawned, and any started call may be to blame.
        culprit = self._running
        guilty = culprit is call or (culprit is None and started)
        with self._lock:
            if (guilty or culprit is None) and not self.wedged.done():
                self.wedged.set_result(None)
        return not guilty

    async def _perform(self, call: _Call, value: Awaitable[Any], before: Callable[[], None] | None) -> Any:
        if not call.turn.acquire(blocking=False):
            return None
        try:
            if before:
                before()
            return await self._timed(call, value.__await__())
        except (SystemExit, KeyboardInterrupt) as error:  # These would stop the loop for every tool.
            raise ordinary(error) from error
        finally:
            if isinstance(value, types.CoroutineType):
                value.close()

    @types.coroutine
    def _timed(self, call: _Call, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """`yield from steps`, noting who has the loop."""
        resume: Callable[[Any], Any] = steps.send
        given = None
        while True:
            self._running, since = call, time.monotonic()
            try:
                awaited = resume(given)
            except StopIteration as stop:
                return stop.value
            finally:
                self._running = None
                if (now := time.monotonic()) - since > _BLOCKING:
                    self._last_block = (call, now)
            try:
                resume, given = steps.send, (yield awaited)
            except BaseException as error:
                resume, given = steps.throw, error

    def retire(self) -> None:
        """Close the lifespans and the loop, if it ever turns again."""

        async def close() -> None:
            while self.jobs:
                await asyncio.sleep(0.1)
            try:
                await self.lifespans.aclose()
            finally:
                self._loop.stop()

        asyncio.run_coroutine_threadsafe(close(), self._loop)

    def close(self) -> None:
        if not self.wedged.done():
            try:
                self.finish(self.lifespans.aclose(), None, None)
            finally:
                self._loop.call_soon_threadsafe(self._loop.stop)


def ordinary(error: BaseException) -> Exception:
    """The error, in a form that a future can carry and that stops nothing but its own job."""
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        return error
    wrapped = RuntimeError(f"{type(error).__name__} was raised")
    wrapped.__cause__ = error
    return wrapped
