"""OpenTelemetry spans in the GenAI conventions.

Trace and span ids are derived from the run's id, so workers need pass no context to each other.
"""

import hashlib
import logging
import os
import threading
from collections.abc import Iterable, Sequence
from importlib.metadata import entry_points, version
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import Link, NonRecordingSpan, SpanContext, SpanKind, StatusCode, TraceFlags
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from stepward.controller.state import FAILURES, Said, State, Turn
from stepward.logs import describe
from stepward.models import steps as s
from stepward.models.encoding import dumps
from stepward.models.runs import Status
from stepward.models.store.checkpoints import Checkpoint, Claim
from stepward.workers.active import ActiveRun

MAX_CONTENT = 20_000
_FLUSH_PATIENCE = 2

log = logging.getLogger("stepward.worker")


def _id(name: str, size: int) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:size])


class _Ids(IdGenerator):
    """Hands the SDK the ids that were chosen for the next span. Only the engine's loop uses it."""

    trace = span = 0

    def generate_trace_id(self) -> int:
        return self.trace

    def generate_span_id(self) -> int:
        return self.span


class Spans:
    def __init__(self, exporters: Sequence[str], *, content: bool) -> None:
        self._content = content
        self._ids = _Ids()
        resource = Resource.create({"service.name": "stepward"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        self._tracer = self._provider.get_tracer("stepward", version("stepward"))
        flag = os.environ.get("GOOGLE_GENAI_USE_ENTERPRISE") or os.environ.get(
            "GOOGLE_GENAI_USE_VERTEXAI", ""
        )
        self._gemini = "gcp.vertex_ai" if flag.lower() in ("true", "1") else "gcp.gemini"
        for name in exporters:
            if found := entry_points(group="opentelemetry_traces_exporter", name=name):
                self._provider.add_span_processor(BatchSpanProcessor(found[name].load()()))
            else:  # A platform often sets these variables for everything that it runs. Tickets go on.
                log.error("The OpenTelemetry exporter %s is not installed, so it gets no spans", name)

    def close(self) -> None:
        """A collector that is down does not hold up the exit."""
        closing = threading.Thread(target=self._provider.shutdown, name="stepward-spans", daemon=True)
        closing.start()
        closing.join(_FLUSH_PATIENCE)

    def record(self, run: ActiveRun, checkpoint: Checkpoint) -> None:
        try:
            self._record(run, checkpoint)
        except Exception as error:  # The step is committed, and must not count as a crash.
            log.error("Spans were lost: %s", describe(error), extra={"run_id": run.state.job.id})

    def _record(self, run: ActiveRun, checkpoint: Checkpoint) -> None:
        job = run.state.job
        self._ids.trace = _id(job.root_id, 16)
        decision = self._provider.sampler.should_sample(Context(), self._ids.trace, "").decision
        if decision is not Decision.RECORD_AND_SAMPLE:
            return
        stretch, began = _stretch(checkpoint.claim)
        for seq, step in enumerate(checkpoint.steps, checkpoint.seq):
            name, parent, start, links = f"{job.id}/{seq}", stretch, step.at - getattr(step, "seconds", 0), []
            match step:
                case s.Replied():
                    operation, target, fields = "generate_content", step.model, self._model(run, step)
                case s.Called() | s.Doubted():
                    operation, target, fields = self._tool(run, step)
                case s.Stalled():
                    operation, target = "wait", step.reason
                    fields = {"error.type": step.reason if step.attempted else None}
                case s.Asked() | s.Ended():
                    operation, target, fields = "invoke_agent", job.flow, self._agent(run, step)
                    name, start, links = stretch, min(began, step.at), _caller(job.request.traceparent)
                    parent = job.id if stretch != job.id else job.ancestors[-1] if job.ancestors else ""
                case _:
                    continue
            fields |= {
                "gen_ai.operation.name": None if operation == "wait" else operation,
                "gen_ai.agent.name": job.flow,
                "gen_ai.conversation.id": job.request.earlier[0] if job.request.earlier else job.root_id,
                "stepward.run.id": job.id,
                "stepward.release": run.state.release,
            }
            self._ids.span = _id(f"span {name}", 8)
            span = self._tracer.start_span(
                f"{operation} {target}",
                self._under(parent),
                SpanKind.CLIENT if isinstance(step, s.Replied) else SpanKind.INTERNAL,
                {key: value for key, value in fields.items() if value is not None},
                links,
                start_time=int(start * 1e9),
            )
            if fields.get("error.type"):
                span.set_status(StatusCode.ERROR)
            span.end(int(step.at * 1e9))

    def _under(self, parent: str) -> Context:
        if not parent:
            return Context()
        above = SpanContext(self._ids.trace, _id(f"span {parent}", 8), False, TraceFlags(TraceFlags.SAMPLED))
        return trace.set_span_in_context(NonRecordingSpan(above), Context())

    def _model(self, run: ActiveRun, step: s.Replied) -> dict[str, Any]:
        fields = {
            "gen_ai.provider.name": self._gemini,
            "gen_ai.request.model": step.model,
            "gen_ai.request.max_tokens": step.cap or None,
            "gen_ai.response.finish_reasons": [step.finish.lower()],
            "gen_ai.usage.input_tokens": step.input_tokens,
            "gen_ai.usage.cache_read.input_tokens": step.cached_tokens,
            "gen_ai.usage.output_tokens": step.output_tokens + step.thought_tokens,
            "gen_ai.usage.reasoning.output_tokens": step.thought_tokens,
            "stepward.usd": step.usd,
            "stepward.router": step.router or None,
            "error.type": step.fault,
        }
        if self._content:
            reply = {"role": "assistant", "parts": _parts(step.parts), "finish_reason": step.finish.lower()}
            fields["gen_ai.output.messages"] = dumps([reply])
            fields["gen_ai.input.messages"] = dumps(list(_messages(run.state, step)))
            if not step.router:
                fields["gen_ai.system_instructions"] = dumps([_text(run.release.prompt)])
        return fields

    def _tool(self, run: ActiveRun, step: s.Called | s.Doubted) -> tuple[str, str, dict[str, Any]]:
        call = run.state.calls[step.call]
        # A name that the model made up could be a customer's words.
        tool = step.tool if step.tool in run.release.tools or step.tool in call.turn.allowed else "unknown"
        result = "unknown" if isinstance(step, s.Doubted) else step.error.type if step.error else "ok"
        fields = {
            "gen_ai.tool.name": tool,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": call.wire_id,
            "stepward.tool.result": result,
            "error.type": result if result in (*FAILURES, "unknown") else None,
        }
        if self._content:
            fields["gen_ai.tool.call.arguments"] = dumps(_cut(call.arguments))
            if isinstance(step, s.Called):
                fields["gen_ai.tool.call.result"] = dumps(_cut(step.error or step.output))
        return "execute_tool", tool, fields

    def _agent(self, run: ActiveRun, step: s.Asked | s.Ended) -> dict[str, Any]:
        job, routed = run.state.job, run.state.routed
        status = step.status if isinstance(step, s.Ended) else step.kind.status
        fields = {
            "gen_ai.provider.name": self._gemini,
            "gen_ai.agent.version": run.release.version or run.state.release,
            "stepward.status": status.value,
            "stepward.reason": step.reason,
            "stepward.route": routed and routed.route,
            "stepward.tenant": job.tenant,
            "stepward.mode": job.mode,
            "stepward.request.id": job.request.request_id,
            "stepward.review.id": step.review if isinstance(step, s.Asked) else None,
            "error.type": step.reason if status is Status.FAILED else None,
        }
        if self._content:
            fields["gen_ai.input.messages"] = dumps([{"role": "user", "parts": [_text(dumps(job.input))]}])
            if isinstance(step, s.Ended) and step.output is not None:
                answer = {"role": "assistant", "parts": [_text(dumps(step.output))], "finish_reason": "stop"}
                fields["gen_ai.output.messages"] = dumps([answer])
        return fields


def _stretch(claim: Claim) -> tuple[str, float]:
    """The name and start of the span over the work since the run began, or since it last waited for a person.

    A span is sent when it ends, so one span over the whole run would be missing while it was in review.
    """
    steps = claim.steps
    asked = max((seq for seq, step in enumerate(steps) if isinstance(step, s.Asked)), default=-1)
    began = steps[asked + 1].at if asked + 1 < len(steps) else claim.now
    return claim.job.id if asked < 0 else f"{claim.job.id}/after/{asked}", began


def _caller(traceparent: str | None) -> list[Link]:
    if not traceparent:
        return []
    context = TraceContextTextMapPropagator().extract({"traceparent": traceparent})
    return [Link(trace.get_current_span(context).get_span_context())]


def _cut(value: Any) -> Any:
    text = value if isinstance(value, str) else dumps(value)
    return value if len(text) <= MAX_CONTENT else f"{text[:MAX_CONTENT]}…"


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "content": _cut(text)}


def _parts(parts: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    shown = []
    for part in parts:
        if call := part.get("functionCall"):
            arguments = _cut(call.get("args"))
            shown.append(
                {"type": "tool_call", "id": call.get("id"), "name": call["name"], "arguments": arguments}
            )
        elif part.get("text") and not part.get("thought"):
            shown.append(_text(part["text"]))
    return shown


def _messages(state: State, reply: s.Replied) -> Iterable[dict[str, Any]]:
    """The conversation up to this reply."""
    for entry in state.history:
        if isinstance(entry, Said):
            yield {"role": "user", "parts": [_text(entry.text)]}
        elif isinstance(entry, Turn):
            if reply.parts and entry.parts and entry.parts[-1] is reply.parts[-1]:
                return
            yield {"role": "assistant", "parts": _parts(entry.parts)}
            for call in entry.calls:
                result = _cut(call.result and (call.result.error or call.result.output))
                part = {"type": "tool_call_response", "id": call.wire_id, "response": result}
                yield {"role": "tool", "parts": [part]}
