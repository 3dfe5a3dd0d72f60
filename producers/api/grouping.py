"""Requests that arrive together share one trip to the database."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_LARGEST = 100
# A group that waits this long, as for another transaction's row lock, no longer holds up the next.
_PATIENCE = 0.25
_THREADS = 4


class Grouped(Generic[T, R]):
    """Nothing waits for company: a group is whatever came in while the last was being done.

    `work` returns a result or an exception for each item, in order.
    """

    def __init__(self, work: Callable[[list[T]], Sequence[R | Exception]]) -> None:
        self._work = work
        self._threads = ThreadPoolExecutor(_THREADS, "stepward-group")
        # A router can be served by several loops.
        self._pending: dict[asyncio.AbstractEventLoop, deque[tuple[T, asyncio.Future[R]]]] = {}
        self._draining: set[asyncio.Task[None]] = set()

    async def __call__(self, item: T) -> R:
        loop = asyncio.get_running_loop()
        future: asyncio.Future[R] = loop.create_future()
        if loop in self._pending:
            self._pending[loop].append((item, future))
        else:
            self._pending[loop] = deque([(item, future)])
            self._draining.add(task := loop.create_task(self._drain(loop)))
            task.add_done_callback(self._draining.discard)
        return await future

    async def _drain(self, loop: asyncio.AbstractEventLoop) -> None:
        pending = self._pending[loop]
        try:
            while pending:
                items, futures = zip(
                    *(pending.popleft() for _ in range(min(len(pending), _LARGEST))), strict=True
                )
                done = loop.run_in_executor(self._threads, self._do, list(items))
                done.add_done_callback(partial(_settle, futures))
                await asyncio.wait([done], timeout=_PATIENCE)
        finally:
            del self._pending[loop]

    def _do(self, items: list[T]) -> Sequence[R | Exception]:
        try:
            return self._work(items)
        except Exception as error:
            return [error] * len(items)


def _settle(futures: Sequence[asyncio.Future[R]], done: asyncio.Future[Sequence[R | Exception]]) -> None:
    for future, result in zip(futures, done.result(), strict=True):
        if future.cancelled():
            continue
        if isinstance(result, Exception):
            future.set_exception(result)
        else:
            future.set_result(result)
