"""`Client` for asyncio: the same verbs on a thread, and no logic of its own but `wait`."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from stepward.errors import InvalidInput
from stepward.flow.contract import Contract
from stepward.models.runs import Outcome
from stepward.producers.client import Client
from stepward.producers.run import Run

if TYPE_CHECKING:
    from stepward.flow.flow import Flow

OutputT = TypeVar("OutputT")
T = TypeVar("T")


class Threaded:
    """Makes each method of an object awaitable."""

    def __init__(self, sync: object) -> None:
        self._sync = sync

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        method = getattr(self._sync, name)
        return lambda *args, **options: asyncio.to_thread(method, *args, **options)


class AsyncRun(Threaded, Generic[OutputT]):
    def __init__(self, run: Run[OutputT]) -> None:
        super().__init__(run)
        self.id = run.id
        self._run = run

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
        self, flow: "Contract[Any, OutputT] | Flow[Any, OutputT] | str", input: Any, **options: Any
    ) -> AsyncRun[OutputT]:
        transaction = options.pop("transaction", None)
        return AsyncRun(
            await _within(transaction, lambda tx: self.sync.submit(flow, input, transaction=tx, **options))
        )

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

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.to_thread(self.sync.close)


async def _within(transaction: Any, work: Callable[[Any], T]) -> T:
    """SQLAlchemy's async sessions and connections lend their sync side through `run_sync`."""
    if hasattr(transaction, "run_sync"):
        result: T = await transaction.run_sync(work)
        return result
    if hasattr(transaction, "in_atomic_block"):  # Django's connection belongs to the thread that opened it.
        raise InvalidInput("Inside a Django transaction, use Client")
    return await asyncio.to_thread(work, transaction)
