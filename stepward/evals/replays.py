"""Playing a stored run's replies through today's controller and code, to see where it goes another way."""

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, zip_longest
from typing import Any

from stepward.errors import Conflict, InvalidInput
from stepward.evals import recorded
from stepward.evals.answerers import Recording
from stepward.evals.cases import Case, Json
from stepward.evals.runner import require_fit
from stepward.evals.sandbox import LIFESPAN, Sandbox
from stepward.evals.trial import Family, Play, conversation
from stepward.flow.flow import Flow
from stepward.models.encoding import new_id
from stepward.models.reviews import Kind
from stepward.models.runs import Job
from stepward.models.steps import Asked, Called, Cancelling, Decided, Intent, Replied, Step
from stepward.producers.run import Run
from stepward.producers.traces import Trace

# What is compared of each kind of step. Times, ids, costs and retries differ without meaning anything.
_COMPARED = {
    "authorized": {"routes"},
    "replied": {"router", "mode", "allowed", "fault"},
    "routed": {"route", "fallback", "phases", "tools"},
    "called": {"tool", "arguments", "output", "error"},
    "proposed": {"tool", "arguments", "needs_approval"},
    "delegated": {"flow", "input"},
    "feedback": {"reason", "message"},
    "concern": {"reason", "flag"},
    "asked": {"kind", "reason", "queue", "tool", "arguments"},
    "ended": {"status", "reason", "output"},
}


@dataclass(frozen=True)
class Event:
    run_id: str
    position: int
    what: Json
    traceback: str | None = None


@dataclass(frozen=True)
class Divergence:
    recorded: Event | None
    replayed: Event | None


@dataclass(frozen=True)
class Replay:
    matched: int  # How many events were the same before any divergence.
    divergence: Divergence | None
    # Why the recording could not be followed to its end: a cancellation or the passing of time.
    cut_short: str | None
    trace: Trace = field(repr=False)


def replay(
    run: Run[Any], flow: Flow[Any, Any], *, real: Collection[str] = (), deps: Any = LIFESPAN
) -> Replay:
    """Tools give their recorded results, except the reads named in `real`. Nothing is stored."""
    turns = conversation(run.backend, run.id)
    members = [member for turn in turns for member in turn.members()]
    release = turns[-1].trace.release
    if release is None:
        raise Conflict(f"The run {run.id} has not started, so there is nothing to replay")
    job = turns[-1].trace.job
    if job.mode == "rehearsal" and any(isinstance(step, Intent | Asked) for *_, step in turns[-1].steps()):
        raise Conflict(f"The run {run.id} took over live steps of {job.request.origin}. Replay that one.")
    require_fit(release, flow)
    reads = {name for member in flow.family() for name, spec in member.specs.items() if spec.kind == "read"}
    if others := set(real) - reads:
        raise InvalidInput(f"Only a read can run for real, and {flow.name} has none named {min(others)}")

    steps = [each for turn in turns for each in turn.steps()]
    # A read that was never recorded matches no entry, so it fails rather than run.
    tools = {name: [{"when": {"": None}, "fault": "error"}] for name in reads} | recorded.entries(turns)
    case = Case.model_validate(
        recorded.inputs(turns)
        | {
            "name": run.id,
            "tools": {name: entries for name, entries in tools.items() if name not in real},
            "people": [recorded.answer(*each) for each in recorded.decisions(steps)],
        }
    )
    replies = deque(step for _, _, step in steps if isinstance(step, Replied))
    play = Play(case, _jobs(turns), replies)
    with Sandbox(flow, run.backend.settings, concurrency=1, deps=deps, patience=0) as sandbox:
        for member in members:
            if member.trace.release:
                sandbox.store(member.trace.release)
        sandbox.play([play], Recording(), typed=False)
        again = conversation(sandbox.backend, play.jobs[-1].id)
    return _compare(turns, again)


def _jobs(turns: Sequence[Family]) -> list[Job]:
    jobs: list[Job] = []
    for turn in turns:
        job = turn.trace.job
        changes = {"release": turn.state.release, "earlier": tuple(each.id for each in jobs)}
        request = job.request.model_copy(update=changes | {"deadline": None, "lineage": None})
        mode = "rehearsal" if job.mode == "rehearsal" else "eval"
        fresh = {"id": new_id("run"), "key": None, "ticket": job.key or job.ticket, "batch_id": None}
        jobs.append(job.model_copy(update=fresh | {"mode": mode, "request": request}))
    return jobs


def _outside(step: Step) -> str | None:
    """An event that no reply or tool result brought about."""
    if isinstance(step, Cancelling):
        return "it was cancelled"
    if isinstance(step, Decided) and step.action == "expire":
        return "nobody answered in time"
    reason = getattr(step, "reason", None)
    if step.step != "stalled" and reason in ("deadline", "worker_crashes", "release_unfit", "repeat_write"):
        return f"it stopped for {reason}"
    return None


def _events(turns: Sequence[Family]) -> Iterator[Event | str]:
    steps = [each for turn in turns for each in turn.steps() if each[2].step != "stalled"]
    approved = {step.review for _, _, step in steps if isinstance(step, Decided) and step.action == "approve"}
    for _, group in groupby(steps, lambda each: isinstance(each[2], Called)):
        # Parallel reads finish in any order.
        for run, position, step in sorted(group, key=lambda e: e[2].call if isinstance(e[2], Called) else 0):
            if isinstance(step, Asked) and step.kind is Kind.REPEAT_WRITE and step.review in approved:
                continue
            if why := _outside(step):
                yield why
            elif step.step in _COMPARED:
                what = {"step": step.step} | step.model_dump(mode="json", include=_COMPARED[step.step])
                if isinstance(step, Called) and step.error and step.error.type == "failed":
                    what["error"] = {"type": "failed"}  # The exception itself is not recorded.
                yield Event(run.trace.job.id, position, what, getattr(step, "traceback", None))


def _compare(turns: Sequence[Family], again: Sequence[Family]) -> Replay:
    matched, trace = 0, again[-1].trace
    for old, new in zip_longest(_events(turns), _events(again)):
        if isinstance(old, str):
            return Replay(matched, None, old, trace)
        if old is None and turns[-1].state.ended is None:
            return Replay(matched, None, "it has not ended yet", trace)
        assert not isinstance(new, str)
        if old is None or new is None or old.what != new.what:
            return Replay(matched, Divergence(old, new), None, trace)
        matched += 1
    return Replay(matched, None, None, trace)
