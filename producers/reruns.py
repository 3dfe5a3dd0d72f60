"""Running a stored run again, as a new run. The old one is never changed."""

from collections.abc import Sequence

from stepward.controller.state import State
from stepward.errors import Conflict, InvalidInput
from stepward.models.encoding import new_id
from stepward.models.runs import Job, Mode, Status
from stepward.models.steps import Step
from stepward.models.store import ledger, reruns, runs
from stepward.models.store.database import Transaction
from stepward.models.wakeups import Stream
from stepward.producers import traces
from stepward.producers.backend import Backend
from stepward.producers.releases import Releases


def retry(backend: Backend, run_id: str) -> str:
    trace = traces.read(backend, run_id)
    job, status = trace.job, trace.outcome.status
    if job.mode != "live":
        raise Conflict(f"The run {job.id} was not live, so it is not retried live. Fork it instead.")
    if status not in (Status.FAILED, Status.CANCELLED):
        raise Conflict(f"Only a failed or cancelled run can be retried, and {job.id} is {status}")
    return _start(backend, trace, "live", None, ())


def fork(backend: Backend, run_id: str, at: int, release: str | None, live: bool) -> str:
    trace = traces.read(backend, run_id)
    job, last = trace.job, max(0, len(trace.steps) - 1)
    if isinstance(at, bool) or not isinstance(at, int) or not 0 <= at <= last:
        raise InvalidInput("There is no such step", {"at": f"must be from 0 to {last}"})
    if at and release is not None:
        raise InvalidInput("Another release starts from the input: one release's steps do not fit another")
    if live and job.mode == "eval":
        raise Conflict(f"The run {job.id} is an eval's, and its input is test data")
    # Every check of a live rerun is about the run that it repeats, and a rehearsal between would hide that.
    if live and job.mode == "rehearsal" and job.request.origin:
        raise Conflict(f"The run {job.id} only rehearses {job.request.origin}. Fork that one instead.")
    if live and at and job.mode != "live":
        raise Conflict("A rehearsal's writes did not happen, so a live fork of it starts from the input")
    chosen = trace.outcome.release if release is None else Releases(backend).resolve(job.flow, release)
    steps = trace.steps[: _resting_place(job, trace.steps[:at])]
    return _start(backend, trace, "live" if live else "rehearsal", chosen, steps)


def _resting_place(job: Job, steps: Sequence[Step]) -> int:
    """How many of these steps a new run can take over.

    A question, a wait, a child or a write in flight belongs to the old run. So does an approval that has not
    been used yet: it was given for one call, and must not pay for a second.
    """
    state, found = State(job), 0
    for position, step in enumerate(steps, 1):
        state.apply(step)
        busy = state.asked or state.stalls or state.verdict or state.cancelling or state.ended
        proposed = {proposal.call for proposal in state.proposals}
        if not busy and not any(
            c.intent or c.child or c.granted or c.index in proposed for c in state.pending
        ):
            found = position
    return found


def _start(
    backend: Backend, trace: traces.Trace, mode: Mode, release: str | None, steps: Sequence[Step]
) -> str:
    old, live = trace.job, mode == "live"
    if live and old.ancestors:
        raise Conflict(f"The run {old.id} is part of {old.root_id}, and only that one can run again live")
    if live and trace.outcome.ended_at is None:
        raise Conflict(f"The run {old.id} has not ended, and could still write. Cancel it first.")
    request = old.request.model_copy(
        update={"origin": old.id, "release": release}
        | dict.fromkeys(("deadline", "lineage", "tier", "traceparent", "request_id"))
    )
    # Without a ticket there is no ledger, so a run that had no key lends its id to its live reruns.
    ticket = old.ticket or (old.root_id if live else None)
    fresh = {"id": new_id("run"), "key": None, "batch_id": None, "ticket": ticket}
    job = old.model_copy(update=fresh | {"mode": mode, "request": request})
    with backend.database.write(by_index=True) as tx:
        backend.job(tx, old.id)  # It may have been erased meanwhile.
        if ticket and not old.ticket:
            _enter_writes(tx, old, ticket)
        _, wakeups = runs.insert(tx, [job], backend.take_room(tx, [Stream.of(job)]))
        if steps:
            reruns.begin_with(tx, job.id, steps)
    backend.publish(wakeups)
    return job.id


def _enter_writes(tx: Transaction, root: Job, ticket: str) -> None:
    """Put in the ledger what the run and its children wrote, or may have written."""
    family = runs.with_descendants(tx, root)
    steps, entries = runs.steps(tx, family), []
    for job in runs.jobs(tx, family).values():
        state, ticketed = State(job, steps[job.id]), job.model_copy(update={"ticket": ticket})
        entries += [
            ledger.entry(ticketed, call.name, call.intent.key)
            for call in state.calls
            if call.intent and not call.error
        ]
    ledger.record(tx, entries, ())
