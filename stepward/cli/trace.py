"""A run's trace, for a terminal."""

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

import typer

from stepward.cli.common import compact, moment, not_applied, print_fields, print_outcome
from stepward.models.steps import Called, Replied, Step
from stepward.producers.traces import Routing, Trace

Fields = Iterator[tuple[str, object]]

_LAST_YEAR = datetime(9999, 1, 1, tzinfo=UTC).timestamp()
_WORD = re.compile(r"[\w.-]+")


def print_trace(trace: Trace, requests: Mapping[int, Any]) -> None:
    """`requests` has the bodies to show, by the position of their reply."""
    print_outcome(trace.outcome)
    if trace.routing:
        print_fields(_routing(trace.routing, not_applied(trace.outcome)))
    print_fields(_summary(trace))
    if trace.steps:
        typer.echo()
    for position, step in enumerate(trace.steps):
        label = f"{position:>3} {step.at - trace.steps[0].at:+7.2f}s {step.step}"
        lines = list(_lines(step)) or ["-"]
        if position in requests:
            lines.insert(1, f"request: {compact(requests[position])}")
        print_fields([(label, "\n".join(lines))], width=24)
    if trace.replies and not requests:
        typer.echo("\n--requests adds the prompt and each body that was sent.", err=True)


def _routing(routing: Routing, otherwise: str) -> Fields:
    route = routing.route
    if routing.confidence is not None:
        route += f", confidence {routing.confidence:.2f}"
    if routing.target:
        route += f", target {compact(routing.target)}"
    if routing.fallback:
        route += f"; nothing forced ({routing.fallback})"
    if routing.applied is not None:
        route += "; applied" if routing.applied else f"; {otherwise}"
    yield "Route", route
    yield "Phases", " -> ".join(" | ".join(phase) for phase in routing.phases)
    turns = []
    for turn in routing.turns:
        phase = f"phase {turn.phase}" if turn.phase else "free"
        turns.append(f"{phase:<8} {turn.mode:<4} {', '.join(turn.allowed)}".rstrip())
    yield "Turns", "\n".join(turns)


def _summary(trace: Trace) -> Fields:
    outcome, job, release = trace.outcome, trace.job, trace.release
    yield "Flow", f"{job.flow} ({job.mode}), tenant {job.tenant}"
    if release:
        yield "Release", release.id + (f", version {release.version}" if release.version else "")
        yield "Model", release.model + (f", router {release.router_model}" if release.router_model else "")
        yield "Settings", _pairs(release.settings.model_dump(exclude_none=True))
        yield "Budget", _pairs(release.budget.model_dump(exclude_none=True))
    calls = f"model calls {outcome.model_calls}, tool calls {outcome.tool_calls}"
    yield "Spent", f"{calls}, tokens {outcome.tokens:,}, ${outcome.usd:.6f}"
    yield "Created", moment(outcome.created_at)
    yield "Ended", moment(outcome.ended_at)
    yield "Key", job.key
    yield "Subject", job.subject
    yield "Batch", job.batch_id
    yield "Parent", outcome.parent_id
    yield "Rerun of", job.request.origin
    yield "Follows", ", ".join(job.request.earlier[-1:])
    yield "Caller", None if job.request.caller is None else compact(job.request.caller)
    yield "Metadata", compact(job.request.metadata) if job.request.metadata else None
    yield "Input", compact(job.input)
    scores = [
        f"{'pass' if score.passed else 'FAIL'} {score.case}: {score.name} {score.message}".rstrip()
        for score in trace.scores
    ]
    yield "Scores", "\n".join(scores)
    for child in trace.children:
        yield "Child", f"{child.id} {child.flow}: {child.status}, ${child.usd:.6f}"
    for delivery in trace.deliveries:
        state = "delivered" if delivery.delivered_at else "due" if delivery.due_at else "given up"
        yield "Delivery", f"{delivery.target}: {state}, attempts {delivery.attempts}\n{delivery.error or ''}"


def _lines(step: Step) -> Iterator[str]:
    if isinstance(step, Replied):
        yield from _reply(step)
    elif isinstance(step, Called):
        yield f"{step.tool} {compact(step.arguments)} in {step.seconds:.3f} s" + (
            f", by {step.via}" if step.via else ""
        )
        yield (
            f"error: {step.error.type}: {step.error.message}"
            if step.error
            else f"result: {compact(step.output)}"
        )
    elif fields := step.model_dump(mode="json", exclude={"at", "traceback"}, exclude_defaults=True):
        for name in fields.keys() & {"expires_at", "retry_until"}:
            fields[name] = moment(datetime.fromtimestamp(min(fields[name], _LAST_YEAR), UTC))
        yield _pairs(fields)
    if traceback := getattr(step, "traceback", None):
        yield traceback.rstrip()


def _reply(step: Replied) -> Iterator[str]:
    asked = "router" if step.router else step.mode + (f" [{', '.join(step.allowed)}]" if step.allowed else "")
    yield f"{step.model} {asked} in {step.seconds:.3f} s, {step.finish}"
    yield (
        f"tokens: {step.input_tokens:,} in ({step.cached_tokens:,} cached), {step.output_tokens:,} out, "
        f"{step.thought_tokens:,} thinking; ${step.usd:.6f}"
    )
    if step.fault:
        yield f"discarded: {step.fault}" + (f": {step.message}" if step.message else "")
    for part in step.parts:
        if isinstance(call := part.get("functionCall"), dict):
            yield f"calls: {call.get('name')} {compact(call.get('args', {}))}"
        elif part.get("text"):
            yield f"{'thinks' if part.get('thought') else 'says'}: {part['text']}"


def _pairs(fields: Mapping[str, Any]) -> str:
    return " ".join(
        f"{name}={value if isinstance(value, str) and _WORD.fullmatch(value) else compact(value)}"
        for name, value in fields.items()
    )
