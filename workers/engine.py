"""Everything that one worker process needs to take steps. It knows nothing of Celery."""

import asyncio
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine, Mapping
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, TypeVar

import uvloop

from stepward import logs
from stepward.flow.flow import Flow
from stepward.models.store import leases
from stepward.models.store.checkpoints import Checkpoint, Claim
from stepward.models.store.database import Database
from stepward.models.wakeups import Wakeup
from stepward.settings import Settings
from stepward.workers import sdk
from stepward.workers.active import ActiveRun, Lease, LeaseLost
from stepward.workers.commits import Committer
from stepward.workers.gateway import Gateway
from stepward.workers.live import LivePerformer
from stepward.workers.outages import Health, backoff
from stepward.workers.performer import Performer
from stepward.workers.pricing import Prices
from stepward.workers.releases import Releases
from stepward.workers.step import StepRunner
from stepward.workers.usercode import UserCode

T = TypeVar("T")
# A run that was in hand at this many crashes is tried apart from other such runs.
SUSPECT_AT = 2

log = logging.getLogger("stepward.worker")


class Engine:
    def __init__(
        self,
        flows: dict[str, Flow[Any, Any]],
        settings: Settings,
        database: Database,
        publish: Callable[[list[Wakeup]], None],
        *,
        gemini: Mapping[str, Any] | None = None,
        deps: Mapping[str, Any] | None = None,
    ) -> None:
        """`gemini` holds options for the SDK's client, and `deps` takes the place of flows' lifespans."""
        self.flows = flows
        self.settings = settings
        self.database = database
        self.publish = publish
        self.health = Health()
        # Delivery targets that hear of every end and every question.
        self.subscribers: tuple[str, ...] = ()
        # Called on the engine's loop after each commit. They must be quick.
        self.observers: list[Callable[[ActiveRun, Checkpoint], None]] = []
        self.on_close: list[Callable[[], object]] = []
        self.held: dict[tuple[str, int], Lease] = {}
        # For each queue, when the newest message that this process has claimed was published.
        self.newest_claimed: dict[str, float] = {}
        self.stopping = False
        self._tasks: set[asyncio.Task[Any]] = set()
        self._trying_suspect = False

        prices = Prices(settings.prices, capped=settings.daily_usd is not None)
        self.releases = Releases(flows, settings.router_model, prices, database)
        self.loop = uvloop.new_event_loop()
        threading.Thread(target=self.loop.run_forever, name="stepward-engine", daemon=True).start()
        with ExitStack() as opened:  # A lifespan that raises leaves nothing open.
            opened.callback(self.loop.call_soon_threadsafe, self.loop.stop)
            self._gemini = self.call(_connect(gemini or {}))
            opened.callback(lambda: self.call(self._gemini.close()))
            self.gateway = Gateway(settings, self._gemini, prices, database)
            self.user = opened.enter_context(closing(UserCode()))
            self.deps = self._open_lifespans(deps or {})
            self.releases.publish()
            self._opened = opened.pop_all()
        self.performers = {
            "live": LivePerformer(self.user, database, flows),
            "rehearsal": Performer(self.user),
            "eval": Performer(self.user),
        }
        self.committer = Committer(database, settings.lease_seconds, self.loop, publish)

    def _open_lifespans(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Flows that share a lifespan share its value."""
        deps = {name: given.get(name) for name in self.flows}
        users = defaultdict(list)
        for name, flow in self.flows.items():
            if flow.lifespan and name not in given:
                users[flow.lifespan].append(name)

        def give(names: list[str], value: Any) -> None:
            deps.update(dict.fromkeys(names, value))

        for lifespan, names in users.items():
            self.user.enter(lifespan, partial(give, names))
        return deps

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        """From another thread, run this on the engine's loop and wait."""
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    async def step(self, run_id: str) -> bool:
        """Take the run's next step, if it is due and nobody else has it. False means that it went wrong."""
        task = asyncio.current_task()
        assert task
        self._tasks.add(task)
        try:
            claim, asked_at = await self.committer.claim(run_id)
            if claim:
                await self._take(claim, Lease(claim.fence, asked_at + self.settings.lease_seconds))
        except LeaseLost:
            log.warning("The lease was lost, so this step's work is dropped", extra={"run_id": run_id})
        except asyncio.CancelledError:
            pass
        except Exception as error:
            # The lease runs out and counts as a crash, so a fault that lasts ends with a person.
            log.error("A step failed: %s", logs.describe(error), extra={"run_id": run_id})
            return False
        finally:
            self._tasks.discard(task)
        return True

    async def _take(self, claim: Claim, lease: Lease) -> None:
        logs.working_on(claim.job.id, claim.job.request.request_id)
        queue = claim.stream.queue
        self.newest_claimed[queue] = max(self.newest_claimed.get(queue, 0), claim.published_at)
        suspect = claim.crashes >= SUSPECT_AT
        if self.stopping or (suspect and self._trying_suspect):
            due_at = claim.now + (0 if self.stopping else backoff(0))
            await self.committer.save(
                Checkpoint(claim, len(claim.steps), (), "wait", due_at, keep_subject=True)
            )
            return
        self._trying_suspect |= suspect
        self.held[claim.job.id, claim.fence] = lease
        try:
            await StepRunner(self, claim, lease).take()
        finally:
            del self.held[claim.job.id, claim.fence]
            self._trying_suspect &= not suspect

    def saved(self, run: ActiveRun, checkpoint: Checkpoint) -> None:
        for observer in self.observers:
            observer(run, checkpoint)

    def renew_leases(self) -> None:
        """Every effect has a deadline on the loop, so a step is healthy for as long as the loop turns."""
        held = asyncio.run_coroutine_threadsafe(self._held(), self.loop).result(self.settings.lease_seconds)
        if held:
            asked_at = time.monotonic()
            with self.database.write(by_index=True) as tx:
                renewed = leases.renew(
                    tx, {id: lease.fence for id, lease in held.items()}, self.settings.lease_seconds
                )
            for run_id in renewed:
                held[run_id].valid_until = max(
                    held[run_id].valid_until, asked_at + self.settings.lease_seconds
                )

    async def _held(self) -> dict[str, Lease]:
        return {run_id: lease for (run_id, _), lease in self.held.items()}

    def drain(self, grace: float) -> None:
        """Take no more steps, let those in hand finish, and give back the ones that outlast `grace`."""
        self.stopping = True
        self.call(self._drain(grace))

    async def _drain(self, grace: float) -> None:
        for patience in (grace, 3):
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=patience)
            for task in self._tasks:
                task.cancel()

    def close(self) -> None:
        self.drain(0)
        self.gateway.close()
        self.committer.close()
        for close in self.on_close:
            close()
        self._opened.close()


async def _connect(options: Mapping[str, Any]) -> sdk.Gemini:
    return sdk.Gemini(**options)
