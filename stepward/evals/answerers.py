"""Who answers the model calls: Gemini, a script, a case's own turns, or a recording."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import Any

from stepward import testing
from stepward.controller.effects import CallModel
from stepward.evals.cases import ModelTurn
from stepward.evals.trial import Play
from stepward.models.steps import Replied, Stalled

Send = Callable[[], Awaitable[Replied | Stalled]]


class Answerer:
    """Gemini, by the SDK's own settings."""

    # What an offline model is called in traces and records, so that it cannot be taken for Gemini.
    label: str | None = None

    def connect(self, exits: ExitStack) -> dict[str, Any]:
        """Options for the SDK's client."""
        return {}

    async def answer(self, play: Play, effect: CallModel, send: Send) -> Replied | Stalled:
        return await send()


class Offline(Answerer):
    """An offline server, by the SDK's own settings."""

    def __init__(self, label: str) -> None:
        self.label = label

    async def answer(self, play: Play, effect: CallModel, send: Send) -> Replied | Stalled:
        step = await send()
        if isinstance(step, Stalled):
            return step
        if step.fault == "invalid_request":
            play.problems.append(f"the script gave no turn: {step.message}")
        return step.model_copy(update={"model": f"offline: {self.label}"})


def configured() -> Answerer:
    """A stand-in's variables, left in a terminal, must not earn a release a live record."""
    key = os.environ.get("GOOGLE_API_KEY") or os.environ.get("GEMINI_API_KEY")
    return Offline("a stand-in at GOOGLE_GEMINI_BASE_URL") if key == "offline" else Answerer()


class Scripted(Offline):
    """One script for every case, behind the real SDK."""

    def __init__(self, script: testing.Script, label: str) -> None:
        super().__init__(label)
        self._server = testing.OfflineGemini(script, record=False)

    def connect(self, exits: ExitStack) -> dict[str, Any]:
        return {"base_url": exits.enter_context(self._server).url, "api_key": "offline", "enterprise": False}


class OwnTurns(Scripted):
    """Each case's `model` turns."""

    def __init__(self) -> None:
        super().__init__((), "scripted turns")
        self._one_at_a_time = asyncio.Lock()  # A request does not say which case it comes from.

    async def answer(self, play: Play, effect: CallModel, send: Send) -> Replied | Stalled:
        if not play.turns:
            return _stop(play, "the run asked for more turns than the case's model has")
        turn: ModelTurn = play.turns.popleft()
        if turn.kind not in ("say", "finish") and effect.router != (turn.kind == "route"):
            asked = "a route" if effect.router else "a call or an answer"
            return _stop(
                play, f"the run asked the model for {asked}, and the case's next turn is {turn.kind}"
            )
        async with self._one_at_a_time:
            self._server.script = [_playable(turn)]
            return await super().answer(play, effect, send)


class Recording(Scripted):
    """A stored run's replies. Nothing is sent, not even to the offline server."""

    def __init__(self) -> None:
        super().__init__((), "recording")

    async def answer(self, play: Play, effect: CallModel, send: Send) -> Replied | Stalled:
        if not play.turns:
            return _stop(play, "the run asked for a reply that was never recorded")
        reply: Replied = play.turns.popleft()
        return reply.model_copy(
            update={"router": effect.router, "mode": effect.mode, "allowed": effect.allowed}
        )


def _stop(play: Play, problem: str) -> Replied:
    play.problems.append(problem)
    return Replied(model="offline", fault="invalid_request", finish="ERROR", message=problem)


def _playable(turn: ModelTurn) -> testing.Turn:
    if turn.route:
        return testing.route(turn.route, turn.confidence, turn.target)
    if turn.call:
        return testing.call(turn.call, **turn.arguments)
    if turn.parallel:
        return testing.parallel(*(testing.call(each.call, **each.arguments) for each in turn.parallel))
    if turn.finish:
        return testing.finish(turn.finish)
    return testing.answer(turn.answer) if turn.say is None else testing.say(turn.say)
