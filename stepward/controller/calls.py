"""Which of the model's calls may run, and in what order.

Reads that stand together run together. A write, a handoff or a question waits for the calls before it, and
the calls after it wait for it.
"""

import re
from typing import Any

from stepward.controller import budget
from stepward.controller.effects import Delegate, Effect, Prepare, Read, record
from stepward.controller.endings import ask, escalate
from stepward.controller.state import Call, Said, State
from stepward.models.release import ASK, ESCALATE, Release
from stepward.models.reviews import Kind
from stepward.models.steps import Called, Concern, ErrorType, ToolError

_BUILT_IN_ARGUMENT = {ESCALATE: "reason", ASK: "question"}
_STARTS, _ENDS = re.compile(r"(?<!\w)(?<!\w[-.])"), re.compile(r"(?![-.]?\w)")


def refusal(call: Call, kind: ErrorType, message: str, *, retryable: bool = True, **details: Any) -> Called:
    error = ToolError(type=kind, message=message, retryable=retryable)
    return Called(call=call.index, tool=call.name, arguments=call.arguments, error=error, **details)


def next_calls(release: Release, state: State, now: float) -> Effect:
    pending = state.pending
    # If the model wants a person, nothing else that it asked for in the same breath should happen.
    call = next((each for each in pending if each.name == ESCALATE), pending[0])
    if call.name == ESCALATE:
        reason = _text(call) or "The model gave no reason."
        done = Called(
            call=call.index, tool=ESCALATE, arguments=call.arguments, output="A person has the run."
        )
        return record(done, Concern(reason="model_escalated", message=reason))
    if call.spends and (spent := budget.spent(release, state, "tool_calls")):
        return escalate(state, *spent)
    if refused := _screen(release, state, call):
        return record(refused)
    if call.name == ASK:
        expires_at = now + (release.ask_seconds or 0)
        return record(
            ask(state, Kind.QUESTION, "question", _text(call), call=call.index, expires_at=expires_at)
        )
    kind = release.tools[call.name].kind
    if kind == "write":
        return Prepare(call)
    if kind == "flow":
        spent = budget.spent(release, state, "model_calls")
        return escalate(state, *spent) if spent else Delegate(call)
    reads = [call]
    for each in pending[1 : budget.left(release, state).tool_calls]:
        if each.name == ASK or _screen(release, state, each) or release.tools[each.name].kind != "read":
            break
        reads.append(each)
    return Read(tuple(reads))


def _text(call: Call) -> str:
    value = call.arguments.get(_BUILT_IN_ARGUMENT[call.name]) if isinstance(call.arguments, dict) else None
    return value.strip() if isinstance(value, str) else ""


def _screen(release: Release, state: State, call: Call) -> Called | None:
    if state.barred.get(call.name, call.turn) is not call.turn:
        return refusal(
            call, "rejected", f"A person has declined {call.name}. That is final.", retryable=False
        )
    if call.name not in call.turn.allowed:
        offered = ", ".join(call.turn.allowed) or "none"
        if call.name in release.tools:
            return refusal(call, "not_allowed", f"{call.name} is not allowed now. Allowed tools: {offered}.")
        return refusal(call, "unknown_tool", f"There is no such tool. Allowed tools: {offered}.")
    if not isinstance(call.arguments, dict):
        return refusal(call, "invalid_arguments", "The arguments must be an object.")
    if call.name == ASK:
        valid = _text(call) and len(call.arguments) == 1
        return None if valid else refusal(call, "invalid_arguments", "Give one argument, question, as text.")
    spec = release.tools[call.name]
    if spec.writes and any(each.name == ASK and each.succeeded for each in call.turn.calls):
        message = f"Read the customer's reply before you call {call.name}."
        return refusal(call, "prerequisite_missing", message)
    for group in spec.after:
        needed = [each for each in state.all_calls() if each.name in group]
        beside = any(each.turn is call.turn for each in needed)
        if (spec.writes and beside) or not any(
            each.succeeded and each.turn is not call.turn for each in needed
        ):
            message = f"Call {' or '.join(group)} first, and read its result before you call {call.name}."
            return refusal(call, "prerequisite_missing", message)
    return None


def was_given(state: State, call: Call, value: str) -> bool:
    """Whether the model had seen this id, whole, when it made the call."""
    sources = [entry.given for entry in state.history if isinstance(entry, Said)]
    for result in (each.result for each in state.all_calls() if each.turn is not call.turn):
        if result and not result.error:
            sources.append(result.output)
        elif result and result.error and result.via in ("customer", "reviewer"):
            sources.append(result.error.message)
    return bool(value.strip()) and _holds(sources, value)


def _holds(sources: list[Any], value: str) -> bool:
    for source in sources:  # It grows as containers are opened.
        kind = type(source)
        if kind is str or kind is int:
            if value in (text := str(source)) and _whole_in(value, text):
                return True
        elif kind is dict:
            sources += source
            sources += source.values()
        elif kind is list:
            sources += source
    return False


def _whole_in(value: str, text: str) -> bool:
    """Without a pattern made from the value, which would be compiled afresh for every id."""
    at = text.find(value)
    while at >= 0 and not (_STARTS.match(text, at) and _ENDS.match(text, at + len(value))):
        at = text.find(value, at + 1)
    return at >= 0
