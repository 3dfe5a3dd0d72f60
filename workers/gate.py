"""The queue in front of one model, in one worker's memory."""

import asyncio
from dataclasses import dataclass, field

from stepward.models.wakeups import Stream
from stepward.settings import Limit
from stepward.workers.allowance import Allowance
from stepward.workers.breaker import Breaker

# While both wait, one call in this many is a batch's.
BATCH_TURN = 10


@dataclass(slots=True, eq=False)
class Pass:
    """One call's way through the gate."""

    breaker: Breaker
    tokens: int  # An estimate.
    era: int | None = None  # Set when it is let through.


@dataclass(slots=True, eq=False)
class _Waiter:
    ticket: Pass
    stream: Stream
    started: bool
    called: asyncio.Event = field(default_factory=asyncio.Event)


class Gate:
    def __init__(self, model: str, limit: Limit | None, slots: int) -> None:
        self.standard = Breaker(model)
        # Google sheds flex calls first, which says nothing about the others.
        self.flex = Breaker(f"{model} (flex)")
        self.requests = Allowance(f"{model} requests", limit.requests) if limit and limit.requests else None
        self.tokens = Allowance(f"{model} tokens", limit.tokens) if limit and limit.tokens else None
        self.waiters: list[_Waiter] = []
        # A waiting step holds a slot, which other tenants and models need too.
        self._seats = max(1, slots // 4)
        self._usual_tokens = 1000.0
        self._turn = 0
        self._served: dict[str, int] = {}  # The turn that each tenant had last.
        self._batch_passed_over = 0

    def wanted(self) -> list[tuple[Allowance, int]]:
        """What to draw from the fleet's buckets."""
        queued = (
            (self.requests, len(self.waiters)),
            (self.tokens, sum(waiter.ticket.tokens for waiter in self.waiters)),
        )
        return [(each, n) for each, need in queued if each and (n := each.wanted(need))]

    def enter(self, ticket: Pass, now: float) -> bool:
        """Go straight through, if nobody is ahead."""
        if self.waiters or ticket.breaker.room(now) < 1 or not self._stocked():
            return False
        self._let_through(ticket)
        return True

    def room(self, breaker: Breaker, stream: Stream, now: float, within: float, started: bool = False) -> int:
        """How many more of this stream's calls may queue, and still hope to go within so many seconds."""
        if now < breaker.probe_at:
            return 0
        most = min(self._seats, breaker.room(now) + (not breaker.pause) * breaker.in_flight + 1)
        if self.requests:
            most = min(most, self.requests.within(within, now, 1))
        if self.tokens:
            most = min(most, self.tokens.within(within, now, self._usual_tokens))
        ahead = sum(each.stream == stream and each.started >= started for each in self.waiters)
        if len(self.waiters) >= 2 * self._seats:
            most = min(most, 1)
        return max(0, int(most) - ahead)

    async def queue(self, ticket: Pass, stream: Stream, started: bool, now: float, patience: float) -> None:
        """Wait for a turn. `ticket.era` says whether it came."""
        waiter = _Waiter(ticket, stream, started)
        self.waiters.append(waiter)
        self.advance(now)
        try:
            async with asyncio.timeout(patience):
                await waiter.called.wait()
        except TimeoutError:
            pass
        finally:
            if waiter in self.waiters:
                self.waiters.remove(waiter)

    def leave(self, ticket: Pass, tokens: int | None, now: float) -> None:
        """The call is over. `tokens` is what Gemini counted, if it said."""
        ticket.breaker.in_flight -= 1
        if tokens and self.tokens:
            self.tokens.stock += ticket.tokens - tokens
            self._usual_tokens += (tokens - self._usual_tokens) / 8
        if self.waiters:
            self.advance(now)

    def advance(self, now: float) -> None:
        """Call as many as can go, and send back those whose model has been stopped."""
        for waiter in [each for each in self.waiters if now < each.ticket.breaker.probe_at]:
            self._call(waiter)
        while self._stocked() and (ready := [w for w in self.waiters if w.ticket.breaker.room(now) >= 1]):
            waiter = self._next(ready)
            self._let_through(waiter.ticket)
            self._call(waiter)

    def _next(self, ready: list[_Waiter]) -> _Waiter:
        """Live before batch, tenants in turn, and a run that is under way before a new one."""
        live = [each for each in ready if each.stream.lane == "live"]
        batch = [each for each in ready if each.stream.lane != "live"]
        lane = batch if batch and (not live or self._batch_passed_over >= BATCH_TURN - 1) else live
        self._batch_passed_over = 0 if lane is batch else self._batch_passed_over + bool(batch)
        waiter = min(lane, key=lambda each: (self._served.get(each.stream.tenant, 0), not each.started))
        if len(self._served) > 10_000:
            self._served.clear()
        self._served[waiter.stream.tenant] = self._turn = self._turn + 1
        return waiter

    def _call(self, waiter: _Waiter) -> None:
        self.waiters.remove(waiter)
        waiter.called.set()

    def _stocked(self) -> bool:
        return (not self.requests or self.requests.stock > 0) and (not self.tokens or self.tokens.stock > 0)

    def _let_through(self, ticket: Pass) -> None:
        ticket.era = ticket.breaker.era
        ticket.breaker.in_flight += 1
        if self.requests:
            self.requests.stock -= 1
        if self.tokens:
            self.tokens.stock -= ticket.tokens
