"""A write's way from proposal to known outcome."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from stepward.controller.calls import refusal
from stepward.controller.effects import Effect, Reconcile, Wait, Write, record
from stepward.controller.endings import ask
from stepward.controller.state import Call, State
from stepward.models.reviews import Kind
from stepward.models.steps import Called, Doubted, Intent, Step

ATTEMPTS = 4

# Whether some stored arguments mean the same as those of the call in hand.
Same = Callable[[Any], bool]


@dataclass(frozen=True, slots=True)
class Clearance:
    """What today's guards say about a call that passed them."""

    arguments: dict[str, Any]
    made_earlier: bool  # An earlier turn of the conversation made this very write.
    queue: str | None  # Where the tool's approvals go, if it has any.
    needs_approval: bool
    approval_expires_at: float | None
    question: str | None
    question_expires_at: float
    retry_until: float | None
    reconcile: bool


def key(state: State, call: Call) -> str:
    return f"{state.job.id}-{call.index}"


def among(written: Iterable[tuple[str, Any]], call: Call, same: Same) -> bool:
    return any(tool == call.name and same(arguments) for tool, arguments in written)


def duplicate(state: State, call: Call, same: Same) -> Called | None:
    if among(state.written, call, same) or _twin((c for c in state.calls if c.succeeded), call, same):
        message = "This write has been applied already in this run."
        return refusal(call, "duplicate_write", message, retryable=False)
    return None


def declined(state: State, call: Call, same: Same) -> Called | None:
    """The calls of one turn get a review each, but nobody is asked twice about the same one."""
    if _twin((each for each in call.turn.calls if each.error == "rejected"), call, same):
        return refusal(call, "rejected", "A person has declined this call. That is final.", retryable=False)
    return None


def _twin(others: Iterable[Call], call: Call, same: Same) -> bool:
    """A call counts in the form that the model proposed too, before a reviewer's edit or a default."""
    for other in (each for each in others if each.name == call.name):
        as_proposed = call.proposed == other.proposed or (other.edited and same(other.proposed))
        if same(other.arguments) or (as_proposed and not call.edited):
            return True
    return False


def clear(state: State, call: Call, cleared: Clearance, written_before: bool) -> Step:
    """Ask the next person whose word is needed, or record the intent."""
    about: dict[str, Any] = {"call": call.index, "tool": call.name, "arguments": cleared.arguments}
    queue = {"queue": cleared.queue} if cleared.queue else {}
    granted = call.grants(cleared.arguments)
    if (written_before or cleared.made_earlier) and Kind.REPEAT_WRITE not in granted:
        message = f"An earlier run has called {call.name} for this ticket. Should it run again?"
        return ask(state, Kind.REPEAT_WRITE, "repeat_write", message, **about, **queue)
    # Once a reviewer has had a say on a tool, the model cannot slip under the threshold with a smaller call.
    needed = cleared.needs_approval or (cleared.queue and call.name in state.reviewed)
    if needed and Kind.APPROVAL not in granted:
        expires_at = cleared.approval_expires_at
        message = f"{call.name} needs approval."
        return ask(
            state, Kind.APPROVAL, "approval_required", message, expires_at=expires_at, **about, **queue
        )
    if cleared.question and Kind.CONFIRM not in granted:
        expires_at = cleared.question_expires_at
        return ask(state, Kind.CONFIRM, "confirm", cleared.question, expires_at=expires_at, **about)
    return Intent(**about, key=key(state, call), retry_until=cleared.retry_until, reconcile=cleared.reconcile)


def after_crash(state: State) -> list[Step]:
    """An intent that a worker finds, and did not record itself, may or may not have been acted on."""
    call = state.in_doubt
    if call is None or call.doubt:
        return []
    return [Doubted(call=call.index, tool=call.name, cause="crash", message="The worker stopped.")]


def settle(state: State, call: Call, now: float) -> Effect:
    """Guards do not run again from here on, or a refund that landed would look refused."""
    intent, doubt = call.intent, call.doubt
    assert intent
    if doubt is None:
        return Write(call)
    if doubt.cause != "unconfirmed":
        due_at = doubt.at + (0 if doubt.cause == "crash" else 3 ** (call.attempts - 1))
        if not state.cancelling and call.attempts < ATTEMPTS and max(now, due_at) < (intent.retry_until or 0):
            return Wait("backoff", due_at) if due_at > now else record(intent)
        if intent.reconcile:
            return Reconcile(call)
    message = f"Did {call.name} happen? It was called with the key {intent.key}, and gave no answer."
    about: dict[str, Any] = {"call": call.index, "tool": call.name, "arguments": intent.arguments}
    return record(ask(state, Kind.UNKNOWN_WRITE, "unknown_write", message, **about))
