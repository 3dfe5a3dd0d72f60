"""What a run does next. Every way in which a run can stop is on this page.

Invariants:
- A write in doubt is settled before anything else happens, a cancellation included.
- A call runs only if it was offered on the turn that made it, and its prerequisites had been seen by then.
- Every model call and tool call is counted, and none starts once the budget is spent.
- Only a reviewer gives a fresh budget.
"""

from stepward.controller import budget, calls, routing, writes
from stepward.controller.effects import Authorize, CallModel, Effect, Judge, Wait, record
from stepward.controller.endings import escalate, give_up
from stepward.controller.replies import RETRIES
from stepward.controller.state import INVALID, State
from stepward.models.encoding import dumps
from stepward.models.release import Release
from stepward.models.reviews import Kind
from stepward.models.runs import Status
from stepward.models.steps import Ended

# A daily quota can take 24 hours to come back.
WAIT_LIMIT = 26 * 3600
RELEASE_GRACE = 6 * 3600
LONE_FAILURES = 5
INVALID_TURNS = 3
DEFAULT_CAP, HIGHEST_CAP = 8192, 65536


def decide(release: Release, state: State, now: float) -> Effect:
    if state.asked and (state.asked.kind is Kind.UNKNOWN_WRITE or not state.cancelling):
        return Wait("person")
    pending = state.pending
    if pending and (call := state.in_doubt):
        return writes.settle(state, call, now)
    if pending and any(call.child for call in pending):
        return Wait("child")
    if state.cancelling:
        return record(Ended(status=Status.CANCELLED, reason="cancelled"))
    if state.concern:
        return escalate(state, state.concern.reason, state.concern.message)
    if stop := _verdict(state) or _waiting(state, now):
        return stop
    if not state.authorized:
        return Authorize()
    if state.answer is not None:
        return Judge(state.answer)
    if stop := _trouble(release, state):
        return stop
    if pending:
        return calls.next_calls(release, state, now)
    if release.routes and not state.routed and (routed := routing.conclude(release, state)):
        return routed
    if spent := budget.spent(release, state, "model_calls"):
        return escalate(state, *spent)
    usd_left = budget.left(release, state).usd
    if release.routes and not state.routed:
        return CallModel("NONE", (), routing.ROUTER_CAP, usd_left, router=True)
    if routing.phase_exhausted(release, state):
        return escalate(state, "phase_exhausted", f"Phase {state.phase + 1} of the route did not succeed.")
    cap = release.settings.max_output_tokens or min(DEFAULT_CAP << state.stint.cut_off, HIGHEST_CAP)
    return CallModel(*routing.offer(release, state), cap, usd_left)


def _verdict(state: State) -> Effect | None:
    if not state.verdict:
        return None
    asked, decided = state.verdict
    if decided.action == "reject":
        return record(Ended(status=Status.FAILED, reason="rejected", message=decided.text))
    if decided.action == "approve":
        return Judge(dumps(asked.draft), "approved")
    return Judge(dumps(decided.output), "resolved")


def _waiting(state: State, now: float) -> Effect | None:
    if state.deadline and now >= state.deadline and state.answer is None:
        return escalate(state, "deadline", "The run's deadline has passed.")
    if not state.stalls:
        return None
    first, last = state.stalls[0], state.stalls[-1]
    if last.reason == "release_unfit" and last.at - first.at > RELEASE_GRACE:
        return escalate(state, "release_unfit", last.message)
    if last.at - first.at > WAIT_LIMIT:
        return escalate(state, "waited_too_long", f"The run has waited over 26 hours. {last.message}")
    if sum(stall.alone for stall in state.stalls) >= LONE_FAILURES:
        return escalate(
            state, "keeps_failing", f"This run keeps failing while others succeed. {last.message}"
        )
    due_at = last.at + (last.retry_in or 0)
    return Wait("backoff", min(due_at, state.deadline or due_at)) if due_at > now else None


def _trouble(release: Release, state: State) -> Effect | None:
    stint = state.stint
    if stint.discarded:
        reply = stint.discarded[-1]
        out_of_money = reply.fault == "max_tokens" and budget.spent(release, state, "model_calls")
        if len(stint.discarded) > RETRIES.get(reply.fault or "", 0) and not out_of_money:
            return give_up(state, reply)
    for tool, failures in stint.failures.items():
        if failures >= release.budget.failures:
            return escalate(state, "tool_failed", f"{tool} failed {failures} times.")
    for reason, allowed in (("invalid_output", 1), ("check_failed", release.budget.failures - 1)):
        given = [feedback for feedback in stint.feedback if feedback.reason == reason]
        if len(given) > allowed:
            return escalate(state, reason, given[-1].message)
    last = stint.turns[-INVALID_TURNS:]
    if len(last) == INVALID_TURNS and all(t.calls and all(c.error in INVALID for c in t.calls) for t in last):
        return escalate(state, "invalid_calls", f"The model made only invalid calls for {len(last)} turns.")
    return None
