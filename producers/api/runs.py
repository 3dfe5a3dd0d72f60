"""Submitting runs, reading them, and answering for the customer."""

import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Any

from fastapi import Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.sse import KEEPALIVE_COMMENT, format_sse_event
from pydantic import AwareDatetime, Field, ValidationError, ValidatorFunctionWrapHandler, field_validator
from pydantic_core import PydanticCustomError

from stepward import logs
from stepward.errors import Conflict, DatabaseUnavailable, NotFound
from stepward.models.encoding import MAX_LABEL, dumps
from stepward.models.release import Interface
from stepward.models.runs import Mode, Outcome, Status
from stepward.models.steps import Step
from stepward.producers.api.access import Caller, Producer, Reader
from stepward.producers.api.intake import Order
from stepward.producers.api.plumbing import Body, Cursor, Limit, Page, new_router, page
from stepward.producers.async_client import AsyncRun
from stepward.producers.run import Run
from stepward.producers.runs import Progress
from stepward.producers.submission import Submission
from stepward.producers.traces import Trace

MAX_WAIT = 120
KEEPALIVE = 15
# A stream is then closed and its client reconnects, so that authentication of any kind is checked again.
STREAM_SECONDS = 600

Wait = Annotated[
    float,
    Query(ge=0, le=MAX_WAIT, description="Wait up to this many seconds for the run to end or need a person."),
]
Key = Annotated[str | None, Header(alias="Idempotency-Key", min_length=1, max_length=MAX_LABEL)]

router = new_router("runs")


class NewRun(Body):
    input: dict[str, Any] = Field(description="Checked against the flow's input schema.")
    caller: Any = Field(default=None, description="For `authorize` and tools. The model never sees it.")
    subject: str | None = None
    metadata: dict[str, Any] | None = None
    deadline: float | Annotated[AwareDatetime, Field(strict=False)] | None = Field(
        default=None, description="A time, or seconds from now."
    )
    follows: str | None = Field(default=None, description="The run that this one carries on from.")

    @field_validator("deadline", mode="wrap")
    @classmethod
    def _one_fault(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        """A union otherwise reports a field for each of its members."""
        try:
            return validate(value)
        except ValidationError:
            raise PydanticCustomError("deadline", "must be a time with a zone, or seconds from now") from None


class CustomerReply(Body):
    text: str


class Confirmation(Body):
    yes: bool
    question: str | None = Field(
        default=None, description="The text that the customer saw. 409 if the run has asked another since."
    )


class RunTrace(Trace):
    steps: tuple[dict[str, Any], ...] = Field(description="`step` is the kind of each.")  # type: ignore[assignment]


@router.post(
    "/flows/{flow}/runs",
    status_code=202,
    responses={200: {"model": Outcome, "description": "With `wait`: the run has ended or needs a person."}},
)
async def submit_run(
    caller: Producer,
    flow: str,
    body: NewRun,
    request: Request,
    response: Response,
    key: Key = None,
    wait: Wait = 0,
) -> Outcome:
    """Accept a run. The same key gives the same run, or 409 if the input differs."""
    with logs.origin(
        request_id=request.headers.get("x-request-id"), traceparent=request.headers.get("traceparent")
    ):
        origin = logs.current_origin()
    order = Order(caller.client.backend, flow, Submission(**dict(body), key=_text(key)), origin)
    outcome = await caller.shared.accept(order)
    if wait and not outcome.status.settled:
        with suppress(DatabaseUnavailable):  # The run is accepted, and the caller must learn its id.
            outcome = await _handle(caller, outcome.id).wait(wait)
    response.status_code = 200 if wait and outcome.status.settled else 202
    response.headers["location"] = f"../../runs/{outcome.id}"
    return outcome


def _text(header: str | None) -> str | None:
    """Headers are read as Latin-1. A key sent in UTF-8 must be the key that the Python client would give."""
    with suppress(UnicodeError):
        return header and header.encode("latin-1").decode()
    return header


def _handle(caller: Caller, id: str) -> AsyncRun[Any]:
    return AsyncRun(Run(caller.client.backend, id))


@router.get("/flows/{flow}")
def get_flow(caller: Reader, flow: str) -> Interface:
    """The JSON Schemas of a flow's input, output and writes, as workers published them."""
    return caller.client.backend.interface(flow)


@router.get("/runs")
def list_runs(
    caller: Reader,
    flow: str | None = None,
    status: Status | None = None,
    reason: str | None = None,
    route: str | None = None,
    applied: bool | None = None,
    release: str | None = None,
    mode: Mode | None = None,
    key: str | None = None,
    subject: str | None = None,
    batch_id: str | None = None,
    text: Annotated[str | None, Query(description="An id, key or subject, or words in the input.")] = None,
    since: AwareDatetime | None = None,
    until: AwareDatetime | None = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[Outcome]:
    """Newest first."""
    found = caller.client.runs.list(
        flow=flow,
        status=status,
        reason=reason,
        route=route,
        applied=applied,
        release=release,
        mode=mode,
        key=key,
        subject=subject,
        batch_id=batch_id,
        text=text,
        since=since,
        until=until,
        before=cursor,
        limit=limit + 1,
    )
    return page(found, limit)


@router.get("/runs/{run_id}")
async def get_run(caller: Reader, run_id: str, wait: Wait = 0) -> Outcome:
    run = _handle(caller, run_id)
    return await (run.wait(wait) if wait else run.outcome())


@router.get("/runs/{run_id}/trace", response_model=RunTrace)
def get_trace(caller: Reader, run_id: str) -> Response:
    """Everything that happened, and why."""
    return Response(dumps(caller.client.run(run_id).trace().as_json()), media_type="application/json")


@router.get(
    "/runs/{run_id}/events",
    response_class=StreamingResponse,
    responses={
        200: {"content": {"text/event-stream": {}}},
        204: {"description": "The run has ended, and the last event was seen."},
    },
)
async def follow_run(
    caller: Reader, run_id: str, seen: Annotated[int, Header(alias="Last-Event-ID", ge=0)] = 0
) -> Response:
    """Server-sent events until the run ends: `step` as in the trace, and `status` with the run."""
    changes = _handle(caller, run_id).follow(seen, KEEPALIVE)
    first = await anext(changes)  # Before the headers go, so that a missing run is a 404.
    if first.ended and seen > first.total:
        return Response(status_code=204)  # This stops a browser from reconnecting.
    return StreamingResponse(
        _events(caller, first, changes), media_type="text/event-stream", headers={"x-accel-buffering": "no"}
    )


async def _events(caller: Caller, now: Progress, changes: AsyncIterator[Progress]) -> AsyncIterator[bytes]:
    """An id is the number of steps so far, and one more on the last event."""
    shown, until = None, time.monotonic() + STREAM_SECONDS
    with suppress(StopAsyncIteration, DatabaseUnavailable, NotFound):
        while True:
            events = [
                format_sse_event(event="step", id=str(count), data_str=_step(step))
                for count, step in enumerate(now.steps, now.total - len(now.steps) + 1)
            ]
            if shown != (shown := (now.outcome.status, now.outcome.reason, now.outcome.question)):
                id = str(now.total + now.ended)
                events.append(format_sse_event(event="status", id=id, data_str=dumps(now.outcome)))
            yield b"".join(events) or KEEPALIVE_COMMENT
            now = await anext(changes)
            if time.monotonic() > until or await caller.revoked():
                return


def _step(step: Step) -> str:
    return dumps({"step": step.step} | step.model_dump(mode="json", exclude_none=True))


@router.post("/runs/{run_id}/cancel", status_code=202)
def cancel_run(caller: Producer, run_id: str) -> Outcome:
    """Stop the run and its children at the next safe point. 409 if it has ended in another way."""
    run: Run[Any] = caller.client.run(run_id)
    stopping, outcome = run.cancel(by=caller.who.name), run.outcome()
    if not stopping and outcome.status is not Status.CANCELLED:
        raise Conflict(f"The run {run.id} has ended already: {outcome.status}")
    return outcome


@router.post("/runs/{run_id}/reply", status_code=202)
async def reply_to_run(
    caller: Producer, run_id: str, body: CustomerReply, key: Key = None, wait: Wait = 0
) -> Outcome:
    """Give the customer's answer to the run's question. A key that was used before does nothing."""
    await _handle(caller, run_id).reply(body.text, key=_text(key))
    return await get_run(caller, run_id, wait)


@router.post("/runs/{run_id}/confirm", status_code=202)
async def confirm_run(
    caller: Producer, run_id: str, body: Confirmation, key: Key = None, wait: Wait = 0
) -> Outcome:
    """Give the customer's yes or no to the write that the run has asked about."""
    await _handle(caller, run_id).confirm(**dict(body), key=_text(key))
    return await get_run(caller, run_id, wait)
