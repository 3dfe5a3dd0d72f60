"""The steps that hand a run to a person, or end it."""

from typing import Any

from stepward.controller.effects import Record, record
from stepward.controller.state import State
from stepward.models.encoding import loads
from stepward.models.reviews import Kind
from stepward.models.runs import Status
from stepward.models.steps import Asked, Ended, Replied


def ask(state: State, kind: Kind, reason: str, message: str, **details: Any) -> Asked | Ended:
    """Put a question to a person. A rehearsal asks nobody: it ends, and says what it would have asked."""
    if state.job.mode == "rehearsal":
        return Ended(status=kind.status, reason=reason, message=message, output=details.get("draft"))
    # The id sorts by the run's age, so that the customer who has waited longest comes first. Each question
    # has its own, so that an answer can never reach a later one.
    review = f"rev_{state.job.id.partition('_')[2]}{state.seq:04x}"
    return Asked(review=review, kind=kind, reason=reason, message=message, **details)


def escalate(state: State, reason: str, message: str) -> Record:
    try:
        draft = state.draft and loads(state.draft, allow_inf_nan=False)
    except ValueError:
        draft = state.draft
    return record(ask(state, Kind.ESCALATION, reason, message, draft=draft))


def give_up(state: State, reply: Replied) -> Record:
    """The model cannot go on. If something has been changed already, somebody must tell the customer."""
    reason = reply.fault or "model_error"
    message = reply.message or f"The model's reply could not be used ({reply.finish})."
    if any(call.succeeded and (call.intent or call.child) for call in state.calls):
        return escalate(state, reason, message)
    return record(Ended(status=Status.FAILED, reason=reason, message=message))
