"""Requests that arrive together share one trip to the database."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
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
        self._pending: deque[tuple[T, Future[R]]] = deque()
        self._turn = threading.Lock()
        self._threads = ThreadPoolExecutor(_THREADS, "stepward-group")

    async def __call__(self, item: T) -> R:
        future: Future[R] = Future()
        self._pending.append((item, future))
        self._threads.submit(self._drain)
        return await asyncio.wrap_future(future)

    def _drain(self) -> None:
        if not self._pending:
            return
        in_turn = self._turn.acquire(timeout=_PATIENCE)
        try:
            if group := self._take():
                self._do(group)
        finally:
            if in_turn:
                self._turn.release()

    def _take(self) -> list[tuple[T, Future[R]]]:
        group: list[tuple[T, Future[R]]] = []
        while len(group) < _LARGEST:
            try:
                item, future = self._pending.popleft()
            except IndexError:
                break
            if future.set_running_or_notify_cancel():
                group.append((item, future))
        return group

    def _do(self, group: list[tuple[T, Future[R]]]) -> None:
        try:
            results = self._work([item for item, _ in group])
        except Exception as error:
            results = [error] * len(group)
        for (_, future), result in zip(group, results, strict=True):
            if isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(result)
