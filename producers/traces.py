"""Reading a run back: every decision, with what led to it."""

from typing import Any

from pydantic import Field

from stepward.controller import requests
from stepward.controller.effects import CallModel
from stepward.controller.state import State
from stepward.models.encoding import Value
from stepward.models.evals import Score
from stepward.models.release import Release
from stepward.models.runs import Job, Outcome
from stepward.models.steps import Called, Replied, Step
from stepward.models.store import deliveries, evals, registry, runs
from stepward.models.store.deliveries import Delivery
from stepward.producers.backend import Backend


class Turn(Value):
    """What one model call was allowed to do. `phase` counts from 1, and is None outside the phases."""

    phase: int | None
    mode: str
    allowed: tuple[str, ...]


class Routing(Value):
    route: str
    confidence: float | None
    target: str | None
    fallback: str | None
    phases: tuple[tuple[str, ...], ...]
    turns: tuple[Turn, ...]
    applied: bool | None


class Trace(Value):
    outcome: Outcome
    job: Job
    release: Release | None
    routing: Routing | None
    children: tuple[Outcome, ...]
    deliveries: tuple[Delivery, ...]
    scores: tuple[Score, ...] = ()
    steps: tuple[Step, ...] = Field(exclude=True)
    earlier: tuple[tuple[Job, list[Step]], ...] = Field(exclude=True, repr=False)

    @property
    def calls(self) -> list[Called]:
        """Each tool call with its arguments, and its result or error."""
        return [step for step in self.steps if isinstance(step, Called)]

    @property
    def replies(self) -> list[Replied]:
        return [step for step in self.steps if isinstance(step, Replied)]

    def state(self, before: int | None = None) -> State:
        """The state now, or just before the step at this position."""
        return State.of([*self.earlier, (self.job, self.steps[:before])])

    def request(self, position: int) -> dict[str, Any]:
        """The body that was sent for the reply at this position, derived as the worker derived it."""
        reply = self.steps[position]
        assert isinstance(reply, Replied) and self.release
        effect = CallModel(reply.mode, reply.allowed, reply.cap, None, reply.router)
        return requests.build(self.release, self.state(position), effect, reply.cap)

    def as_json(self) -> dict[str, Any]:
        steps = [{"step": step.step} | step.model_dump(mode="json", exclude_none=True) for step in self.steps]
        return self.model_dump(mode="json") | {"steps": steps}


def read(backend: Backend, run_id: str) -> Trace:
    with backend.database.read() as tx:
        job = backend.job(tx, run_id)
        outcome = runs.outcomes(tx, [job.id])[job.id]
        *earlier, (_, steps) = runs.conversations(tx, [job.id])[job.id]
        state = State(job, steps)
        children = runs.outcomes(tx, [call.child for call in state.calls if call.child])
        return Trace(
            outcome=outcome,
            job=job,
            release=registry.release(tx, state.release) if state.release else None,
            routing=_routing(job, steps),
            children=tuple(children[id] for id in sorted(children)),
            deliveries=tuple(deliveries.of_run(tx, job.id)),
            scores=tuple(evals.scores(tx, job.id)) if job.mode == "eval" else (),
            steps=tuple(steps),
            earlier=tuple(earlier),
        )


def _routing(job: Job, steps: list[Step]) -> Routing | None:
    state, turns = State(job), []
    for step in steps:
        if state.routed and isinstance(step, Replied):
            phase = state.phase + 1 if state.phase < len(state.routed.phases) else None
            turns.append(Turn(phase=phase, mode=step.mode, allowed=step.allowed))
        state.apply(step)
    if state.routed is None:
        return None
    said = state.routed.model_dump(exclude={"at", "tools"})
    return Routing(**said, turns=tuple(turns), applied=state.applied)
