"""`Client` for asyncio: the same verbs on a thread, and no logic of its own but waiting."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from stepward.errors import InvalidInput
from stepward.flow.contract import Contract
from stepward.models.runs import Outcome, OutputT
from stepward.models.store.joined import unscoped
from stepward.models.store.progress import Mark
from stepward.producers.client import Client
from stepward.producers.run import Run
from stepward.producers.runs import Progress, Runs
from stepward.producers.submission import Deadline

if TYPE_CHECKING:
    from stepward.flow.flow import Flow

T = TypeVar("T")


class Threaded:
    """Makes each method of an object awaitable."""

    def __init__(self, sync: object) -> None:
        self._sync = sync

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        if name.startswith("_"):
            raise AttributeError(name)
        method = getattr(self._sync, name)
        return lambda *args, **options: asyncio.to_thread(lambda: _for_a_loop(method(*args, **options)))


def _for_a_loop(result: object) -> object:
    """Nothing that is handed back may block the caller's loop later."""
    if isinstance(result, Run):
        return AsyncRun(result)
    return list(result) if isinstance(result, Iterator) else result


class AsyncRun(Threaded, Generic[OutputT]):
    def __init__(self, run: Run[OutputT]) -> None:
        super().__init__(run)
        self.id = run.id
        self._run = run

    def __repr__(self) -> str:
        return f"<AsyncRun {self.id}>"

    async def outcome(self) -> Outcome[OutputT]:
        return await asyncio.to_thread(self._run.outcome)

    async def wait(self, timeout: float | None = None) -> Outcome[OutputT]:
        """Holds no thread and no connection meanwhile."""
        outcome = await self.outcome()
        if outcome.status.settled:
            return outcome
        with self._run.backend.poller.watch(self.id) as settled, suppress(TimeoutError):
            return self._run.typed(await asyncio.wait_for(asyncio.wrap_future(settled), timeout))
        return await self.outcome()

    async def follow(self, after: int = 0, every: float | None = None) -> AsyncIterator[Progress]:
        """The run now, then at each new step or status until it ends, and at least `every` so many seconds.

        `after` is the number of steps to leave out. Like `wait`, it holds no thread and no connection.
        """
        runs, poller = Runs(self._run.backend), self._run.backend.poller
        now = await asyncio.to_thread(runs.progress, self.id, after)
        yield now
        while not now.ended and not poller.dismissed:
            with poller.watch_past(self.id, Mark(now.outcome.status, now.total)) as watched:
                moved = asyncio.wrap_future(watched)
                try:
                    # All followers wake on the same beat, so that what they do next can share a query.
                    while not (await asyncio.wait([moved], timeout=every and every - time.time() % every))[0]:
                        yield now._replace(steps=())
                finally:
                    moved.cancel()
            with suppress(TimeoutError):  # The poller was dismissed.
                moved.result()
                now = await asyncio.to_thread(runs.progress, self.id, now.total)
                yield now


class AsyncClient:
    def __init__(
        self, database_url: str | None = None, broker_url: str | None = None, tenant: str | None = None
    ) -> None:
        self.sync = Client(database_url, broker_url, tenant)

    @classmethod
    def on(cls, client: Client) -> Self:
        wrapper = cls.__new__(cls)
        wrapper.sync = client
        return wrapper

    def for_tenant(self, tenant: str | None) -> Self:
        return self.on(self.sync.for_tenant(tenant))

    def __getattr__(self, name: str) -> Any:
        """`runs`, `reviews` and the other groups of verbs, and the client's own remaining verbs."""
        if name == "sync":
            raise AttributeError(name)
        found = getattr(self.sync, name)
        return getattr(Threaded(self.sync), name) if callable(found) else Threaded(found)

    async def submit(
        self,
        flow: "Contract[Any, OutputT] | Flow[Any, OutputT] | str",
        input: Any,
        *,
        key: str | None = None,
        caller: Any = None,
        subject: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        deadline: Deadline | None = None,
        follows: str | None = None,
        transaction: Any = None,
    ) -> AsyncRun[OutputT]:
        def submit(tx: Any) -> Run[OutputT]:
            return self.sync.submit(
                flow,
                input,
                key=key,
                caller=caller,
                subject=subject,
                metadata=metadata,
                deadline=deadline,
                follows=follows,
                transaction=tx,
            )

        return AsyncRun(await _within(transaction, submit))

    async def submit_many(
        self,
        flow: "Contract[Any, OutputT] | Flow[Any, OutputT] | str",
        items: Iterable[Any],
        *,
        transaction: Any = None,
    ) -> list[AsyncRun[OutputT]]:
        runs = await _within(transaction, lambda tx: self.sync.submit_many(flow, items, transaction=tx))
        return [AsyncRun(run) for run in runs]

    async def run(self, id: str, contract: Contract[Any, OutputT] | None = None) -> AsyncRun[OutputT]:
        return AsyncRun(await asyncio.to_thread(self.sync.run, id, contract))

    async def close(self) -> None:
        await asyncio.to_thread(self.sync.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


async def _within(transaction: Any, work: Callable[[Any], T]) -> T:
    """SQLAlchemy's async sessions and connections lend their sync side through `run_sync`."""
    transaction = unscoped(transaction)
    if hasattr(transaction, "run_sync"):
        result: T = await transaction.run_sync(work)
        return result
    if hasattr(transaction, "in_atomic_block"):  # Django's connection belongs to the thread that opened it.
        raise InvalidInput("Inside a Django transaction, use Client")
    return await asyncio.to_thread(work, transaction)
