"""Who may call a model now. The answer comes from memory, which `share` keeps in step with the fleet.

All of it runs on the engine's loop, apart from the transaction in `_exchange`.
"""

import asyncio
import random
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from stepward.errors import DatabaseUnavailable
from stepward.models.encoding import new_id
from stepward.models.steps import Stalled
from stepward.models.store import quotas, registry
from stepward.models.store.database import Database
from stepward.models.store.quotas import Pause
from stepward.models.wakeups import Stream
from stepward.settings import Settings
from stepward.workers.active import ActiveRun
from stepward.workers.allowance import Allowance
from stepward.workers.breaker import Breaker
from stepward.workers.gate import Gate, Pass
from stepward.workers.outages import Outage
from stepward.workers.spending import DAY, Spending

# The longest wait inside a step. A run that is under way would go to the back of its backlog, so it stays
# longer; otherwise every run of a batch would make its first call before any made its second.
PATIENCE, PATIENCE_UNDER_WAY = 3, 15
# A live stream that is held back still has this many runs looked at, so that deadlines are noticed.
SWEEP, SWEEP_EVERY = 50, 5
_REFILL_EVERY = 0.2
_REPORT_EVERY = registry.SILENCE / 3
_HELD_FOR = 30


class _News(NamedTuple):
    pauses: list[Pause]
    spent: float
    workers: int
    drawn: list[tuple[int, float]]


class Limits:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._slots = settings.concurrency
        self._database = database
        self._worker = new_id("worker")
        self._gates = {model: Gate(model, limit, self._slots) for model, limit in settings.limits.items()}
        self._limited = bool(settings.limits)
        self.spending = Spending(settings.daily_usd)
        # The streams that have had to wait of late: where, and when last.
        self.held: dict[Stream, dict[tuple[Gate, Breaker], float]] = {}
        self._swept: dict[Stream, float] = {}
        self._clock = time.time() - time.monotonic()
        self._reported: list[Pause] = []
        self._reported_at = 0.0
        self._sharing = asyncio.Lock()
        self._refilling: asyncio.Task[None] | None = None
        self._ready = False

    def now(self) -> float:
        """By the database's clock."""
        return time.monotonic() + self._clock

    def gate(self, model: str) -> Gate:
        if model not in self._gates:
            self._gates[model] = Gate(model, None, self._slots)
        return self._gates[model]

    async def enter(self, run: ActiveRun, model: str, gate: Gate, ticket: Pass) -> Stalled | None:
        """Let the call through, soon, or say why the run has to wait outside its step."""
        if not self._ready:  # A new worker must not call before it knows of the day's spend and any pause.
            with suppress(DatabaseUnavailable):
                await self.share()
        state, now = run.state, self.now()
        capped = self.spending.cap and self._capped(Stream.of(state.job), now)
        if not capped and gate.enter(ticket, now):
            return None
        stream, started = Stream.of(state.job), state.own.model_calls > 0
        self.held.setdefault(stream, {})[gate, ticket.breaker] = now
        patience: float = PATIENCE_UNDER_WAY if started else PATIENCE
        if state.deadline:
            patience = min(patience, state.deadline - now)
        if not capped and gate.room(ticket.breaker, stream, now, patience, started):
            if self._limited and (not self._refilling or self._refilling.done()):
                self._refilling = asyncio.create_task(self._refill())
            await gate.queue(ticket, stream, started, now, patience)
            if ticket.era is not None:
                return None
        return self._deferred(run, model, capped or ticket.breaker.pause)

    def failed(self, run: ActiveRun, gate: Gate, ticket: Pass, outage: Outage) -> None:
        assert ticket.era is not None
        now, job = self.now(), run.state.job
        ticket.breaker.failed(ticket.era, job.id, outage, now)
        if ticket.breaker.pause:
            self.held.setdefault(Stream.of(job), {})[gate, ticket.breaker] = now

    def _capped(self, stream: Stream, now: float) -> Pause | None:
        return self.spending.pause(now, batch=stream.lane != "live")

    def _deferred(self, run: ActiveRun, model: str, pause: Pause | None) -> Stalled:
        # Soon at first, since another worker may be able to call. `room` keeps a backlog from circling.
        stalls = run.state.stalls
        delay = min(30, 0.5 + (run.now() - stalls[0].at) / 10) if stalls else 0.5
        return Stalled(
            source=model,
            reason=pause.reason if pause else "throttled",
            message=pause.message if pause else f"Calls to {model} are being paced.",
            retry_in=round(delay * random.uniform(1, 1.25), 3),
            attempted=False,
        )

    def room(self, streams: Iterable[Stream]) -> dict[Stream, int]:
        """For those streams that are held back, how many runs are worth taking out of the database now."""
        now, most = self.now(), {}
        for stream in streams:
            if not (places := self.held.get(stream)):
                continue
            rooms = (gate.room(breaker, stream, now, PATIENCE - 1) for gate, breaker in places)
            most[stream] = 0 if self._capped(stream, now) else min(rooms)
            if stream.lane == "live" and now >= self._swept.setdefault(stream, now) + SWEEP_EVERY:
                most[stream], self._swept[stream] = max(most[stream], SWEEP), now
        return most

    async def _refill(self) -> None:
        while any(gate.waiters for gate in self._gates.values()):
            with suppress(DatabaseUnavailable):
                await self.share()
            if any(gate.waiters for gate in self._gates.values()):
                await asyncio.sleep(_REFILL_EVERY * random.uniform(0.5, 1.5))

    async def share(self) -> None:
        """Report pauses and spend, hear the other workers', and draw on the limits."""
        async with self._sharing:
            now, spending = self.now(), self.spending
            own = [each.pause for each in self._breakers() if each.pause and not each.heard]
            own += filter(None, [spending.pause(now, batch=True)])
            due = own != self._reported or (own and now > self._reported_at + _REPORT_EVERY)
            usd = spending.unreported
            draws = [each for gate in self._gates.values() for each in gate.wanted()]
            draws.sort(key=lambda draw: draw[0].name)  # One order for all, or two workers could deadlock.
            news = await asyncio.to_thread(self._exchange, own if due else None, usd, draws)

            now, self._ready = self.now(), True
            if due:
                self._reported, self._reported_at = own, now
            spending.unreported -= usd
            spending.reported, spending.day = news.spent, now // DAY
            for (allowance, _), (taken, level) in zip(draws, news.drawn, strict=True):
                allowance.stock += taken
                allowance.level, allowance.seen_at = level, now
            for gate in self._gates.values():
                for allowance in filter(None, (gate.requests, gate.tokens)):
                    allowance.share_among(news.workers)
            for pause in news.pauses:
                if pause.shared:
                    gate = self.gate(pause.model.partition(" ")[0])
                    (gate.standard if pause.model == gate.standard.name else gate.flex).hear(pause, now)
            self._move_on(now)

    def _exchange(self, pauses: list[Pause] | None, usd: float, draws: list[tuple[Allowance, int]]) -> _News:
        """An idle worker only reads."""
        writes = pauses is not None or usd or draws
        with self._database.write() if writes else self._database.read() as tx:
            now = tx.now()
            self._clock = now - time.monotonic()
            if pauses is not None:
                quotas.report(tx, self._worker, pauses)
            if usd:
                quotas.spend(tx, now, usd)
            return _News(
                pauses=quotas.paused(tx),
                spent=quotas.spent(tx, now) if self.spending.cap else 0,
                workers=max(1, len(registry.workers(tx))) if self._limited else 1,
                drawn=[allowance.draw(tx, wanted) for allowance, wanted in draws],
            )

    def _breakers(self) -> list[Breaker]:
        return [breaker for gate in self._gates.values() for breaker in (gate.standard, gate.flex)]

    def _move_on(self, now: float) -> None:
        for breaker in self._breakers():
            breaker.calm_down(now)
        for gate in self._gates.values():
            gate.advance(now)
        for stream, places in list(self.held.items()):
            for (gate, breaker), at in list(places.items()):
                if now > at + _HELD_FOR and not breaker.pause and not self._capped(stream, now):
                    del places[gate, breaker]
            if not places:
                del self.held[stream]
                self._swept.pop(stream, None)
