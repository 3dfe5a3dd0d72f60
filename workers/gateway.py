"""One model call: built, sent under a deadline, priced, and turned into a step."""

import asyncio
import json
import time
from typing import Any

from stepward.controller import replies, requests
from stepward.controller.effects import CallModel
from stepward.models.encoding import dumps, loads
from stepward.models.steps import Replied, Stalled
from stepward.models.store.database import Database
from stepward.settings import Settings
from stepward.workers import sdk
from stepward.workers.active import ActiveRun
from stepward.workers.outages import RECHECK, Outage, classify
from stepward.workers.pricing import FLEX, Prices

FLEX_TIMEOUT = 1200
SMALLEST_CAP = 256


class Gateway:
    def __init__(self, settings: Settings, gemini: sdk.Gemini, prices: Prices, database: Database) -> None:
        self._settings = settings
        self._gemini = gemini
        self._prices = prices

    def sync(self) -> float | None:
        """Share limits and outages with the fleet. Returns the seconds until it wants to be called again."""
        return None

    async def call(self, run: ActiveRun, effect: CallModel) -> Replied | Stalled:
        model = requests.model_for(run.release, effect)
        flex = run.state.job.request.tier == "flex"
        discount = FLEX if flex else 1
        body = requests.build(run.release, run.state, effect, effect.cap)
        cap = body["generationConfig"]["maxOutputTokens"] = self._cap(model, body, effect, discount)

        started = time.monotonic()
        result = await self._send(model, body, FLEX_TIMEOUT if flex else self._settings.model_timeout)
        if isinstance(result, Outage):
            shared = {"alone": False} if result.pauses or result.reason == "rate_limited" or flex else {}
            return run.stall(model, result.reason, result.message, result.delay, **shared)
        run.health.note(model, run.state.job.id, True)

        if isinstance(result, str):
            fields: dict[str, Any] = {
                "fault": "invalid_request",
                "finish": "ERROR",
                "message": run.redact(result),
            }
        else:
            fields = replies.interpret(
                result, forced=effect.mode == "ANY", continuing=bool(run.state.partial)
            )
            if fields.get("finish") == "PUP_LIMITED_DISABLED":
                return run.stall(model, "account_restricted", fields["message"], RECHECK, alone=False)
            billed = fields.get("output_tokens", 0) + fields.get("thought_tokens", 0)
            tokens = (fields.get("input_tokens", 0), fields.get("cached_tokens", 0), billed)
            fields["usd"] = round(self._prices.cost(model, *tokens) * discount, 9)
        request = {"router": effect.router, "mode": effect.mode, "allowed": effect.allowed, "cap": cap}
        return Replied(**{"model": model} | request | fields, seconds=round(time.monotonic() - started, 4))

    def _cap(self, model: str, body: dict[str, Any], effect: CallModel, discount: float) -> int:
        """No more output than the dollars left can buy, once the prompt is paid for."""
        if effect.usd_left is None:
            return effect.cap
        prompt = len(dumps(body)) // 4
        for_output = effect.usd_left / discount - self._prices.cost(model, prompt, 0, 0)
        per_token = self._prices.cost(model, prompt, 0, 1) - self._prices.cost(model, prompt, 0, 0)
        return min(effect.cap, max(SMALLEST_CAP, int(for_output / per_token))) if per_token else effect.cap

    async def _send(self, model: str, body: dict[str, Any], timeout: float) -> dict[str, Any] | Outage | str:
        """The response, an outage, or why the request was refused."""
        try:
            async with asyncio.timeout(timeout):
                return _parse(await self._gemini.generate(model, body, timeout))
        except TimeoutError:
            return Outage("model_timeout", f"Gemini did not answer within {timeout:g} s.")
        except sdk.APIError as error:
            return classify(error.code, error.details) or f"Gemini answered {error.code}: {error.message}"
        except sdk.TransportErrors as error:
            return Outage("model_unreachable", f"Gemini cannot be reached: {type(error).__name__}.")
        except sdk.AuthError as error:
            return Outage(
                "bad_key", f"Google refused the credentials: {type(error).__name__}.", RECHECK, True
            )
        except ValueError:
            return Outage("model_unavailable", "The answer was not JSON. A proxy may be in the way.")


def _parse(text: str) -> dict[str, Any]:
    try:
        body = loads(text or "{}")
    except ValueError:
        try:
            body = json.loads(text)  # Slower, and takes lone surrogates.
        except RecursionError:
            body = {"candidates": [{"finishReason": "MALFORMED_RESPONSE"}]}
    if not isinstance(body, dict):
        raise ValueError
    return body
