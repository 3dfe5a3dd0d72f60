"""One model call: built, let through the limits, sent under a deadline, priced, and turned into a step."""

import asyncio
import json
import math
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

from stepward.controller import replies, requests
from stepward.controller.effects import CallModel
from stepward.errors import DatabaseUnavailable
from stepward.models.encoding import loads
from stepward.models.steps import Replied, Stalled
from stepward.models.store.database import Database
from stepward.models.wakeups import Stream
from stepward.settings import Settings
from stepward.workers import sdk
from stepward.workers.active import ActiveRun
from stepward.workers.gate import Pass
from stepward.workers.limits import Limits
from stepward.workers.outages import Outage, backoff, classify
from stepward.workers.pricing import FLEX, Prices

FLEX_TIMEOUT = 1200
SMALLEST_CAP = 256
_BYTES_PER_TOKEN = 4

_PAST_DEADLINE = Outage("deadline", "The run's deadline passed before Gemini answered.")


class Gateway:
    def __init__(self, settings: Settings, gemini: sdk.Gemini, prices: Prices, database: Database) -> None:
        self._timeout = settings.model_timeout
        self._gemini = gemini
        self._prices = prices
        self._encoder = requests.Encoder(tier_in_body=not gemini.vertex)
        self._limits = Limits(settings, database)

    def sync(self) -> None:
        """Share limits and outages with the fleet. Call it about every second, off the engine's loop."""
        asyncio.run_coroutine_threadsafe(self._limits.share(), self._gemini.loop).result()

    def room(self, streams: Collection[Stream]) -> dict[Stream, int]:
        """The most runs to admit now, for those of these streams that are held back. Off the loop, too."""

        async def ask() -> dict[Stream, int]:
            return self._limits.room(streams)

        return (
            asyncio.run_coroutine_threadsafe(ask(), self._gemini.loop).result() if self._limits.held else {}
        )

    def close(self) -> None:
        """Count the last calls towards the day's spend, if the database answers soon."""
        if self._limits.spending.unreported:
            with suppress(DatabaseUnavailable, TimeoutError):
                asyncio.run_coroutine_threadsafe(self._limits.share(), self._gemini.loop).result(2)

    async def call(self, run: ActiveRun, effect: CallModel) -> Replied | Stalled:
        release, state, limits = run.release, run.state, self._limits
        model = requests.model_for(release, effect)
        flex = state.job.request.tier == "flex"
        body = self._encoder.encode(release, state, effect, effect.cap)
        tokens = len(body) // _BYTES_PER_TOKEN
        if (cap := self._cap(model, tokens, effect, flex)) != effect.cap:
            body = self._encoder.encode(release, state, effect, cap)

        gate = limits.gate(model)
        breaker = gate.flex if flex else gate.standard
        ticket, counted = Pass(breaker, tokens), None
        try:
            if waiting := await limits.enter(run, model, gate, ticket):
                return waiting
            assert ticket.era is not None
            started = time.monotonic()
            result = await self._send(run, model, body, flex)
            if isinstance(result, Outage):
                return self._stall(run, model, ticket, result)
            fields = self._read(run, model, effect, result)
            if fields.get("finish") == "PUP_LIMITED_DISABLED":
                outage = Outage("account_restricted", "Google has restricted the account.", pauses=True)
                return self._stall(run, model, ticket, outage)
            counted = fields.get("input_tokens")
            breaker.succeeded(ticket.era, limits.now())
        finally:
            if ticket.era is not None:
                gate.leave(ticket, counted, limits.now())
        run.health.note(model, state.job.id, True)
        limits.spending.unreported += fields.get("usd", 0)
        fields.setdefault("model", model)
        seconds = round(time.monotonic() - started, 4)
        return Replied(
            router=effect.router, mode=effect.mode, allowed=effect.allowed, cap=cap, seconds=seconds, **fields
        )

    def _cap(self, model: str, prompt: int, effect: CallModel, flex: bool) -> int:
        """No more output than the dollars left can buy, once the prompt is paid for."""
        if effect.usd_left is None or not (price := self._prices.of(model, prompt)) or not price.output:
            return effect.cap
        affordable = (effect.usd_left / (FLEX if flex else 1) * 1e6 - prompt * price.input) / price.output
        # In steps, so that runs can share an encoded request.
        return min(effect.cap, max(1, int(affordable // SMALLEST_CAP)) * SMALLEST_CAP)

    async def _send(
        self, run: ActiveRun, model: str, body: bytes, flex: bool
    ) -> dict[str, Any] | Outage | str:
        """The response, an outage, or why the request was refused."""
        timeout = max(FLEX_TIMEOUT, self._timeout) if flex else self._timeout
        left = run.state.deadline - run.now() if run.state.deadline else math.inf
        try:
            async with asyncio.timeout(min(timeout, left)):
                return _parse(await self._gemini.generate(model, body, timeout, flex=flex))
        except TimeoutError:
            if left < timeout:
                return _PAST_DEADLINE
            return Outage("model_timeout", f"Gemini did not answer within {timeout:g} s.")
        except sdk.APIError as error:
            if outage := classify(error.code, error.details, sdk.retry_after(error)):
                return replace(outage, message=self._gemini.conceal(outage.message)[:600])
            return self._gemini.conceal(f"Gemini answered {error.code}: {error.message}")
        except sdk.TransportErrors as error:
            return Outage("model_unreachable", f"Gemini cannot be reached: {type(error).__name__}.")
        except sdk.AuthError as error:
            return Outage("bad_key", f"Google refused the credentials: {type(error).__name__}.", pauses=True)
        except ValueError:
            return Outage("model_unavailable", "The answer was not JSON. A proxy may be in the way.")

    def _stall(self, run: ActiveRun, model: str, ticket: Pass, outage: Outage) -> Stalled:
        if outage is _PAST_DEADLINE:
            return Stalled(source=model, reason=outage.reason, message=outage.message, retry_in=0.1)
        self._limits.failed(run, self._limits.gate(model), ticket, outage)
        details: dict[str, Any] = {}
        if outage.pauses:  # The gate keeps the pause, and another worker may have a good key.
            details["retry_in"] = backoff(len(run.state.stalls))
        if outage.reason == "rate_limited" or run.state.job.request.tier == "flex":
            details["alone"] = False  # These are turned away at random.
        return run.stall(model, outage.reason, outage.message, outage.delay, **details)

    def _read(
        self, run: ActiveRun, model: str, effect: CallModel, result: dict[str, Any] | str
    ) -> dict[str, Any]:
        if isinstance(result, str):
            return {"fault": "invalid_request", "finish": "ERROR", "message": run.redact(result)}
        begun = run.state.partial.parts if run.state.partial else ()
        fields = replies.interpret(result, forced=effect.mode == "ANY", begun=begun)
        billed = fields["output_tokens"] + fields["thought_tokens"]
        # An alias such as gemini-flash-latest has the price of the model that answered.
        priced = model if self._prices.of(model) else fields.get("model", model)
        usd = self._prices.cost(priced, fields["input_tokens"], fields["cached_tokens"], billed)
        usage = replies.usage_of(result)
        tier = usage.get("serviceTier") or usage.get("trafficType") or run.state.job.request.tier
        fields["usd"] = round(usd * FLEX if tier in ("flex", "ON_DEMAND_FLEX") else usd, 9)
        return fields


def _parse(text: str) -> dict[str, Any]:
    try:
        body = loads(text or "{}")
    except ValueError:
        try:
            # Slower, and takes what a paid reply may still hold: lone surrogates and endless integers.
            body = json.loads(text, parse_int=lambda digits: int(digits) if len(digits) < 400 else math.inf)
        except RecursionError:
            body = {"candidates": [{"finishReason": "MALFORMED_RESPONSE"}]}
    if not isinstance(body, dict):
        raise ValueError
    return body
