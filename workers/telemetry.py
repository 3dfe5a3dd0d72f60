"""Log lines and spans about runs. Both are made from steps that have been committed."""

import logging
import os

from stepward.models.steps import Asked, Ended
from stepward.models.store.checkpoints import Checkpoint
from stepward.workers.active import ActiveRun
from stepward.workers.engine import Engine

log = logging.getLogger("stepward.run")


def attach(engine: Engine) -> None:
    if log.isEnabledFor(logging.WARNING):
        engine.observers.append(_log)
    if names := _exporters():
        from stepward.workers.spans import Spans

        try:
            spans = Spans(names, content=engine.settings.span_content)
        except (ValueError, OSError) as error:  # A dashboard's settings must not stop the tickets.
            log.error("The OpenTelemetry settings are not valid, so no spans are sent: %s", str(error))
            return
        engine.observers.append(spans.record)
        engine.on_close.append(spans.close)


def _exporters() -> list[str]:
    """Those that the standard variables ask for, by their entry points' names."""

    def otlp(name: str) -> str | None:
        return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(
            f"OTEL_EXPORTER_OTLP_{name}"
        )

    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return []
    asked = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if otlp("ENDPOINT") else "none")
    by_protocol = "otlp_proto_grpc" if otlp("PROTOCOL") == "grpc" else "otlp_proto_http"
    names = (name.strip().lower() for name in asked.split(","))
    return [by_protocol if name == "otlp" else name for name in names if name != "none"]


def _log(run: ActiveRun, checkpoint: Checkpoint) -> None:
    state, debug = run.state, log.isEnabledFor(logging.DEBUG)
    failed = [step for step in checkpoint.steps if getattr(step, "traceback", None)]
    if not (debug or failed or state.ended or state.asked):
        return
    job = state.job
    ids = {"run_id": job.id, "request_id": job.request.request_id, "flow": job.flow, "tenant": job.tenant}
    for step in failed:  # An exception's text can hold a customer's, so it stays in the database.
        log.warning(
            "A tool or guard raised. `stepward runs show` has the traceback.",
            extra=ids | {"tool": getattr(step, "tool", None)},
        )
    for step in checkpoint.steps:
        if isinstance(step, Ended | Asked):
            about = {
                "status": (step.status if isinstance(step, Ended) else step.kind.status).value,
                "reason": step.reason,
                "review_id": step.review if isinstance(step, Asked) else None,
                "release": state.release,
                "mode": None if job.mode == "live" else job.mode,
                "parent_id": job.ancestors[-1] if job.ancestors else None,
                "batch_id": job.batch_id,
                "model_calls": state.own.model_calls,
                "tool_calls": state.own.tool_calls,
                "tokens": state.tokens,
                "usd": round(state.own.usd, 6),
            }
            log.info("Run ended" if isinstance(step, Ended) else "Run needs a person", extra=ids | about)
        elif debug:
            log.debug("Step stored", extra=ids | {"step": step.step})
