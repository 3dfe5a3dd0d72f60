"""Scripts: what the offline model does, turn by turn.

A script is a sequence of turns, played in order, or a function from a `Request` to a turn:

    [call("get_invoice"), fault(503), answer(message="It is paid.").after(0.5)]
"""

import json
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from stepward.flow.tools import Named, names_in
from stepward.testing.faults import error_body
from stepward.testing.request import Json, Request


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Json


@dataclass(frozen=True)
class Usage:
    """Token counts. `prompt` includes `cached`; a count left as None is estimated from the sizes."""

    prompt: int | None = None
    output: int | None = None
    thoughts: int | None = None
    cached: int | None = None


@dataclass(frozen=True)
class Turn:
    """One response to one request. Make it with the functions of this module."""

    kind: Literal["reply", "route", "blocked", "raw", "drop", "hang"] = "reply"
    calls: tuple[Call, ...] = ()
    text: str | None = None
    thought: str | None = None
    reason: str = "STOP"
    message: str | None = None
    status: int = 200
    body: Any = None
    headers: Mapping[str, str] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    delay: float = 0.0
    gate: threading.Event | None = None

    def after(self, seconds: float) -> "Turn":
        """Respond this much later."""
        return replace(self, delay=seconds)

    def when(self, event: threading.Event) -> "Turn":
        """Hold the response until the event is set, so that a test can act while the call is in flight."""
        return replace(self, gate=event)

    def using(
        self,
        *,
        prompt: int | None = None,
        output: int | None = None,
        thoughts: int | None = None,
        cached: int | None = None,
    ) -> "Turn":
        """Report these token counts."""
        return replace(self, usage=Usage(prompt, output, thoughts, cached))

    def thinking(self, text: str) -> "Turn":
        """Begin the reply with a thought part."""
        return replace(self, thought=text)


Script = Sequence[Turn] | Callable[[Request], Turn]


class ScriptExhausted(Exception):
    """The model was called in a way that the script did not foresee."""


def call(tool: Named | str, /, **arguments: Any) -> Turn:
    """Call one tool, given itself or by its name."""
    (name,) = names_in(tool)
    return Turn(calls=(Call(name, to_jsonable_python(arguments)),))


def parallel(*calls: Turn) -> Turn:
    """Make several calls in one reply."""
    if not calls or not all(turn.calls for turn in calls):
        raise ValueError("parallel() takes one or more call(...) turns, and no other kind.")
    return Turn(calls=tuple(each for turn in calls for each in turn.calls))


def answer(value: Any = None, /, **fields: Any) -> Turn:
    """Give a final answer as JSON text: a dict or pydantic model, fields, or one with the other on top."""
    if isinstance(value, BaseModel):
        value = value.model_dump(mode="json", by_alias=True)
    if fields or value is None:
        value = {**(value or {}), **fields}
    return say(json.dumps(to_jsonable_python(value), ensure_ascii=False))


def say(text: str) -> Turn:
    """Reply with this very text."""
    return Turn(text=text)


def route(name: str, confidence: float = 0.95, target: str | None = None) -> Turn:
    """Answer a router's request."""
    return replace(answer(route=name, confidence=confidence, target=target), kind="route")


def finish(
    reason: str, text: str | None = None, *, calls: Sequence[Turn] = (), message: str | None = None
) -> Turn:
    """Stop for a finish reason such as SAFETY or MALFORMED_FUNCTION_CALL, after any text and calls.

    CONTINUATION comes with a continuation token. `message` is the candidate's `finishMessage`.
    """
    return Turn(reason=reason, text=text, message=message, calls=parallel(*calls).calls if calls else ())


def empty() -> Turn:
    """Finish with STOP and say nothing."""
    return say("")


def blocked(reason: str = "SAFETY") -> Turn:
    """Refuse the prompt: status 200, a block reason and no candidates."""
    return Turn(kind="blocked", reason=reason)


def fault(
    status: int,
    message: str | None = None,
    *,
    retry_delay: float | str | None = None,
    quota_id: str | None = None,
    reason: str | None = None,
) -> Turn:
    """Fail with Google's error body.

    `retry_delay` (seconds) adds a RetryInfo detail and `quota_id` a QuotaFailure. `reason` adds an ErrorInfo,
    such as API_KEY_INVALID; a status name, such as FAILED_PRECONDITION, sets the error's status instead.
    """
    return raw(error_body(status, message, retry_delay=retry_delay, quota_id=quota_id, reason=reason), status)


def drop() -> Turn:
    """Close the connection without a response."""
    return Turn(kind="drop")


def hang() -> Turn:
    """Never respond."""
    return Turn(kind="hang")


def raw(body: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Turn:
    """Send this body: text and bytes as they are, anything else as JSON."""
    return Turn(kind="raw", body=body, status=status, headers=headers or {})


def conversation(*turns: Turn | Callable[[Request], Turn]) -> Callable[[Request], Turn]:
    """Make a script that any number of runs can share, and that a repeated request does not advance.

    The turn is chosen by how many model turns the request's history holds; it can be a function of the
    request. A router's request gets the `route(...)` turn. A turn that never enters the history, such as a
    fault, is played for ever: put those in a list.
    """
    steps: list[Turn | Callable[[Request], Turn]] = []
    routes: list[tuple[int, Turn]] = []
    for turn in turns:
        if isinstance(turn, Turn) and turn.kind == "route":
            routes.append((len(steps), turn))
        else:
            steps.append(turn)

    def play(request: Request) -> Turn:
        position = request.model_turns
        if request.is_router:
            reached = [turn for start, turn in routes if start <= position]
            if not reached:
                raise ScriptExhausted(
                    "A router asked for a route, but the conversation has no route(...) turn."
                )
            return reached[-1]
        if position >= len(steps):
            raise _exhausted(len(steps))
        step = steps[position]
        return step if isinstance(step, Turn) else step(request)

    return play


def player(script: Script) -> Callable[[Request], Turn]:
    """Turn either kind of script into a function. It raises `ScriptExhausted` past a sequence's end."""
    if callable(script):
        return script
    turns = (script,) if isinstance(script, Turn) else tuple(script)
    remaining = iter(turns)

    def play(request: Request) -> Turn:
        turn = next(remaining, None)
        if turn is None:
            raise _exhausted(len(turns))
        return _in_place(turn, request)

    return play


def _in_place(turn: Turn, request: Request) -> Turn:
    """A run shrugs off an answer that its router cannot read, so a script's slip would go unseen."""
    if not isinstance(turn, Turn):
        return turn
    if request.is_router and turn.calls:
        offered = ", ".join(request.routes)
        raise ScriptExhausted(f"The router was asked, so route(...) must come first, with one of: {offered}.")
    if turn.kind == "route" and not request.is_router:
        raise ScriptExhausted(
            "The script has route(...) where the router was not asked. It is asked once in a run, "
            "and only if a route could change something for this caller."
        )
    return turn


def _exhausted(length: int) -> ScriptExhausted:
    return ScriptExhausted(
        f"The script has run out: the model was asked for more than its {length} turn(s). Add a turn to it."
    )
