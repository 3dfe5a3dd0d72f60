"""A run's state in the few fields that lists, statistics and hooks need."""

from typing import Any

from stepward.controller.state import FAILURES, State
from stepward.models.encoding import dumps, plain
from stepward.models.release import ASK, ESCALATE
from stepward.models.runs import Status


def summarise(state: State) -> dict[str, Any]:
    """The changing columns of the run's row."""
    stop, routed = state.ended or state.asked, state.routed
    output = state.ended and state.ended.output
    tools: dict[str, list[int]] = {}
    for call in state.calls:
        if call.name not in (ESCALATE, ASK) and (call.succeeded or call.error in FAILURES):
            tools.setdefault(call.name, [0, 0])[not call.succeeded] += 1
    return {
        "id": state.job.id,
        "status": state.status.value,
        "reason": plain(stop.reason) if stop else None,
        "message": plain(stop.message) if stop else None,
        "question": plain(stop.message) if stop and state.status is Status.AWAITING_INPUT else None,
        "output": None if output is None else dumps(output),
        "release": state.release,
        "route": routed and routed.route,
        "confidence": routed and routed.confidence,
        "applied": state.applied,
        "tools": dumps(tools) if tools else None,
        "flags": dumps(state.flags) if state.flags else None,
        "model_calls": state.own.model_calls,
        "tool_calls": state.own.tool_calls,
        "tokens": state.tokens,
        "usd": state.own.usd,
        "ended_at": state.ended and state.ended.at,
    }
