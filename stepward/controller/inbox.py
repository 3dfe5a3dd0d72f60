"""What mail means for a run: a person's decision, a cancellation, or a child's end."""

from stepward.controller.calls import refusal
from stepward.controller.state import Call, State
from stepward.models.reviews import Kind
from stepward.models.runs import Status
from stepward.models.steps import Asked, Called, Concern, Decided, Ended, Returned, Step


def receive(state: State, mail: Step) -> list[Step]:
    if isinstance(mail, Returned):
        return _returned(state, mail)
    if not isinstance(mail, Decided):
        return [] if state.cancelling else [mail]
    if not state.asked or state.asked.review != mail.review:
        return []
    if mail.action == "expire":
        if state.asked.kind.for_customer:
            return [mail, Concern(reason="no_reply", message="The customer did not answer in time.")]
        return [mail, Concern(reason="approval_expired", message="Nobody gave the approval in time.")]
    result = None if state.asked.call is None else _result(state.calls[state.asked.call], state.asked, mail)
    return [mail, result] if result else [mail]


def _result(call: Call, asked: Asked, decided: Decided) -> Called | None:
    def done(output: object, **details: object) -> Called:
        about = {"call": call.index, "tool": call.name, "arguments": call.arguments}
        return Called.model_validate(about | {"output": output} | details)

    match decided.action:
        case "reply" if asked.kind is Kind.QUESTION:
            return done({"customer_reply": decided.text}, via="customer")
        case "reply":
            message = f"The customer did not confirm, so nothing was done. They replied: {decided.text}"
            return refusal(call, "refused", message, via="customer")
        case "reject" if asked.kind is Kind.CONFIRM:
            return refusal(call, "rejected", "The customer declined.", retryable=False, via="customer")
        case "reject":
            message = f"A reviewer rejected this call, and that is final: {decided.text}"
            return refusal(call, "rejected", message, retryable=False, via="reviewer")
        case "happened":
            return done("A reviewer confirmed that this was applied.", via="reviewer", typed=False)
        case "did_not_happen":
            return refusal(call, "not_applied", "A reviewer found that this was not applied.", via="reviewer")
    return None


def _returned(state: State, child: Returned) -> list[Step]:
    call = state.calls[child.call]
    if child.reason == "write_proposed":
        return [child, Ended(status=child.status, reason=child.reason)]
    if child.status is Status.COMPLETED:
        about = {"call": call.index, "tool": call.name, "arguments": call.arguments}
        return [child, Called(**about, output=child.output, via="child", spend=child.spend)]
    message = f"{call.name} ended as {child.status} ({child.reason})."
    result = refusal(call, "failed", message, retryable=False, via="child", spend=child.spend)
    if child.status in (Status.IN_REVIEW, Status.AWAITING_INPUT):  # Only a rehearsal ends so.
        return [child, result, Ended(status=child.status, reason=child.reason, message=message)]
    # Calling the child again would start afresh, and could repeat its writes or go round a person's no.
    return [child, result, Concern(reason="handoff_failed", message=message)]
