"""The fleet's state, as values. None of them holds a secret or a customer's text."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC
from typing import Literal

from stepward.broker import BrokerUnavailable
from stepward.errors import DatabaseUnavailable
from stepward.models.encoding import Value
from stepward.models.store import fleet, quotas, registry
from stepward.models.store.quotas import Pause
from stepward.models.store.registry import Worker
from stepward.models.wakeups import LANES, queue_name
from stepward.producers.backend import Backend

# A live run that has waited this many seconds for a worker means that the fleet is too small.
SLOW_START = 60


class Backlog(Value):
    """The open runs of one flow in one lane."""

    flow: str
    lane: str
    waiting: int  # For a worker.
    running: int
    parked: int  # For a person, a child run or a retry.
    oldest_seconds: float  # The longest wait for a worker.


class Stall(Value):
    """Runs that will try again, because a model, a tool or a worker that fits them was not there."""

    flow: str
    source: str
    reason: str
    runs: int


class Undelivered(Value):
    """Hooks or webhooks whose last attempt failed."""

    flow: str
    target: str
    retrying: int
    given_up: int


class Check(Value):
    """A fault needs an operator. A warning may mend itself."""

    name: str
    level: Literal["ok", "warning", "fault"]
    detail: str


class Fleet:
    """A tenant's client counts its own runs and deliveries. Workers and models are everyone's."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def workers(self) -> Sequence[Worker]:
        """Those that were heard from in the last ten seconds."""
        with self._backend.database.read() as tx:
            return registry.workers(tx)

    def backlog(self) -> Sequence[Backlog]:
        """Every flow and lane that has an open run."""
        with self._backend.database.read() as tx:
            streams = fleet.open_runs(tx)
        grouped = defaultdict(list)
        for stream, *figures in streams:
            if self._backend.sees(stream.tenant):
                grouped[stream.flow, stream.lane].append(figures)
        found = []
        for (flow, lane), rows in sorted(grouped.items()):
            waiting, running, parked, ages = zip(*rows, strict=True)
            counts = {"waiting": sum(waiting), "running": sum(running), "parked": sum(parked)}
            found.append(Backlog(flow=flow, lane=lane, oldest_seconds=max(ages), **counts))
        return found

    def stalled(self) -> Sequence[Stall]:
        with self._backend.database.read() as tx:
            found = fleet.stalled_runs(tx)
        counts: Counter[tuple[str, str, str]] = Counter()
        for (stream, source, reason), runs in found.items():
            if self._backend.sees(stream.tenant):
                counts[stream.flow, source, reason] += runs
        return [
            Stall(flow=flow, source=source, reason=reason, runs=runs)
            for (flow, source, reason), runs in sorted(counts.items())
        ]

    def paused(self) -> Sequence[Pause]:
        """The models that no worker is calling just now, and why."""
        with self._backend.database.read() as tx:
            return quotas.paused(tx)

    def undelivered(self) -> Sequence[Undelivered]:
        with self._backend.database.read() as tx:
            rows = fleet.failing_deliveries(tx, self._backend.tenant)
        return [
            Undelivered(flow=flow, target=target, retrying=retrying, given_up=given_up)
            for flow, target, retrying, given_up in rows
        ]

    def health(self) -> Sequence[Check]:
        """An unreachable database or broker is a check that failed, not an exception."""
        database = self._backend.database
        try:
            workers = self.workers()
            return [
                Check(name="database", level="ok", detail=str(database)),
                self._broker(bool(workers)),
                _workers(workers),
                *_backlog(self.backlog(), workers),
                *map(_stall, self.stalled()),
                *_models(self.paused()),
                *_deliveries(self.undelivered()),
            ]
        except DatabaseUnavailable as error:
            return [Check(name="database", level="fault", detail=str(error)), self._broker(False)]

    def _broker(self, has_workers: bool) -> Check:
        broker, embedded = self._backend.broker, not self._backend.settings.broker_url
        if embedded and not has_workers:
            return Check(name="broker", level="ok", detail="Embedded: it starts with the first worker")
        # The query and the user's part can each hold a password.
        scheme, _, rest = broker.address.url.partition("://")
        place = "Embedded" if embedded else f"{scheme}://{rest.rpartition('@')[2].partition('?')[0]}"
        try:
            broker.depth(queue_name(LANES[0], "health"))
        except BrokerUnavailable as error:
            return Check(name="broker", level="fault", detail=f"{place} cannot be reached ({error})")
        return Check(name="broker", level="ok", detail=place)


def _workers(workers: Sequence[Worker]) -> Check:
    if not workers:
        return Check(
            name="workers", level="fault", detail="None is running. Start one with `stepward worker`."
        )
    busy, slots = sum(each.busy for each in workers), sum(each.slots for each in workers)
    flows = ", ".join(sorted({flow for each in workers for flow in each.releases}))
    detail = f"{len(workers)} running, {busy} of {slots} slots busy, for {flows}"
    return Check(name="workers", level="ok", detail=detail)


def _backlog(backlog: Sequence[Backlog], workers: Sequence[Worker]) -> list[Check]:
    checks = []
    for each in backlog:
        detail = (
            f"{each.flow} ({each.lane}): {each.waiting} waiting, {each.running} running, {each.parked} parked"
        )
        if each.waiting:
            detail += f"; longest wait {each.oldest_seconds:.0f} s"
        if each.waiting and not any(each.flow in worker.releases for worker in workers):
            checks.append(Check(name="backlog", level="fault", detail=f"{detail}; no worker has this flow"))
        else:
            slow = each.lane == "live" and each.oldest_seconds > SLOW_START
            checks.append(Check(name="backlog", level="warning" if slow else "ok", detail=detail))
    return checks or [Check(name="backlog", level="ok", detail="No open runs")]


def _stall(stall: Stall) -> Check:
    if stall.reason == "release_unfit":
        detail = (
            f"{stall.flow}: {stall.runs} on a release that a worker's code does not fit. "
            "Start a worker with the older code, or see `stepward releases check`."
        )
    else:
        detail = f"{stall.flow}: {stall.runs} waiting for {stall.source} ({stall.reason})"
    return Check(name="retries", level="warning", detail=detail)


def _models(paused: Sequence[Pause]) -> list[Check]:
    checks = []
    for each in paused:
        model = "Every model" if each.model == quotas.EVERY_MODEL else each.model
        since = f"{each.since.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
        detail = f"{model} is paused since {since} ({each.reason}): {each.message}"
        checks.append(Check(name="models", level="warning" if each.shared else "fault", detail=detail))
    return checks or [Check(name="models", level="ok", detail="None is paused")]


def _deliveries(undelivered: Sequence[Undelivered]) -> list[Check]:
    return [
        Check(
            name="deliveries",
            level="fault" if each.given_up else "warning",
            detail=f"{each.target} of {each.flow}: {each.retrying} being retried, {each.given_up} given up",
        )
        for each in undelivered
    ] or [Check(name="deliveries", level="ok", detail="None has failed")]
