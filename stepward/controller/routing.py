"""Which tools the model is offered on its next turn, and whether it must call one."""

from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from stepward.controller.effects import Record, record
from stepward.controller.endings import give_up
from stepward.controller.replies import RETRIES
from stepward.controller.state import Said, State, Turn, text_of
from stepward.models.release import ASK, ESCALATE, SKIPPED, UNSUPPORTED, UNSURE, Release, RouteSpec
from stepward.models.steps import CallingMode, Concern, Routed

PHASE_ATTEMPTS = 3
ROUTER_CAP = 1024


class _Choice(BaseModel):
    route: str
    confidence: float = Field(ge=0, le=1, strict=True)
    target: str | None = None


def permitted(release: Release, state: State) -> list[RouteSpec]:
    assert state.authorized
    return [route for route in release.routes if route.name in state.authorized.routes]


def _named(route: RouteSpec) -> list[str]:
    return [*(name for phase in route.phases for name in phase), *route.tools]


def _reads(release: Release, names: Iterable[str]) -> tuple[str, ...]:
    return tuple(name for name in dict.fromkeys(names) if not release.tools[name].writes)


def conclude(release: Release, state: State) -> Record | None:
    """Settle the route, or return None if the router has still to be called."""
    routes = permitted(release, state)
    allowed = {name for route in routes for name in _named(route)}
    denied = {name for route in release.routes for name in _named(route)} - allowed
    reads = _reads(release, (name for name in release.tools if name not in denied))

    def fall_back(why: str, route: str = UNSURE, **said: Any) -> Record:
        return record(Routed(route=route, **said, fallback=why, tools=reads))

    reply = state.router_reply
    if not any(route.phases or route.escalate or route.flag for route in routes) and allowed <= set(reads):
        return fall_back(SKIPPED, SKIPPED)
    if reply is None:
        return None
    if reply.fault:
        return fall_back("unreadable") if reply.fault in RETRIES else give_up(state, reply)
    try:
        choice = _Choice.model_validate_json(text_of(reply.parts))
    except ValidationError:
        return fall_back("unreadable")
    said = choice.model_dump()
    route = next((each for each in routes if each.name == choice.route), None)
    if choice.route in (UNSURE, UNSUPPORTED):
        return fall_back(choice.route, **said)
    if route is None:
        return fall_back("unreadable")
    if choice.confidence < release.settings.route_confidence:
        return fall_back("low_confidence", **said)
    if route.escalate:
        concern = Concern(reason=route.name, message=route.description)
        return record(Routed(**said, tools=reads, flag=route.flag), concern)
    tools = _reads(release, _named(route)) if route.phases else route.tools
    return record(Routed(**said, phases=route.phases, tools=tools, flag=route.flag))


def _attempts(state: State) -> list[Turn]:
    return [turn for turn in state.stint.turns if turn.phase == state.phase]


def _released(release: Release, state: State) -> bool:
    """Code or a person may have said no to this phase, so the model must be free to explain instead."""
    if state.guided and any(release.tools[name].writes for name in _phase(state)):
        return True
    calls = (call for call in state.calls if call.turn.phase == state.phase)
    return any(call.error in ("refused", "rejected") for call in calls)


def _phase(state: State) -> tuple[str, ...]:
    phases = state.routed.phases if state.routed else ()
    return phases[state.phase] if state.phase < len(phases) else ()


def _out_of_attempts(state: State) -> bool:
    asking = (any(call.name == ASK and call.succeeded for call in turn.calls) for turn in _attempts(state))
    return sum(not asked for asked in asking) >= PHASE_ATTEMPTS


def phase_exhausted(release: Release, state: State) -> bool:
    return bool(_phase(state)) and _out_of_attempts(state) and not _released(release, state)


def _missing(release: Release, state: State, reads: tuple[str, ...]) -> tuple[str, ...]:
    """A phase ends with its first success, so the next may have nothing to run until another read is made."""
    done = {call.name for call in state.all_calls() if call.succeeded}
    unmet = [[each for each in release.tools[name].after if done.isdisjoint(each)] for name in _phase(state)]
    needed = {name for groups in unmet for group in groups for name in group} if all(unmet) else ()
    return tuple(name for name in reads if name in needed and name not in _phase(state))


def offer(release: Release, state: State) -> tuple[CallingMode, tuple[str, ...]]:
    feedback, last = state.stint.feedback, state.history[-1]
    repairing = feedback and feedback[-1].reason == "invalid_output" and isinstance(last, Said)
    if repairing:
        return "NONE", ()
    ways_out = (ESCALATE, ASK) if release.ask_seconds else (ESCALATE,)
    free = state.routed.tools if state.routed else tuple(release.tools)
    phase = _phase(state)
    if phase and not _released(release, state):
        return "ANY", (*_missing(release, state, free), *phase, *ways_out)
    if phase and not _out_of_attempts(state):
        free = tuple(dict.fromkeys((*phase, *free)))
    return "AUTO", (*(name for name in free if name not in state.barred), *ways_out)
