"""Finding runs, and following one."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

from fastapi import Query, Request, Response
from pydantic import BaseModel

from stepward.console.pages import ROWS, new_router, redirect, render, url
from stepward.errors import NotFound
from stepward.models.encoding import dumps
from stepward.models.steps import Called, Replied
from stepward.producers.api.access import Producer, Reader
from stepward.producers.api.plumbing import page
from stepward.producers.browsing import Browsing

_DAYS = {"24h": 1, "7d": 7, "30d": 30}

router = new_router()


class Filters(BaseModel):
    text: str = ""
    flow: str = ""
    status: str = ""
    mode: str = ""
    period: Literal["", "24h", "7d", "30d"] = ""
    # Other pages link with these.
    reason: str = ""
    route: str = ""
    subject: str = ""
    release: str = ""
    batch_id: str = ""
    before: str = ""


@router.get("/runs")
def runs(request: Request, caller: Reader, filters: Annotated[Filters, Query()]) -> Response:
    given = {name: text.strip() for name, text in filters if text.strip()}
    with suppress(NotFound):  # A search would read every run's input first.
        if re.fullmatch(r"run_[\w-]+", given.get("text", "")):
            return redirect(f"/runs/{caller.client.run(given['text']).outcome().id}")
    since = datetime.now(UTC) - timedelta(_DAYS[filters.period]) if filters.period else None
    query: dict[str, Any] = {name: text for name, text in given.items() if name != "period"}
    found = page(caller.client.runs.list(**query, since=since, limit=ROWS + 1), ROWS)
    browsing = Browsing(caller.client.backend)
    given.pop("before", None)
    return render(
        request,
        "runs",
        runs=found.items,
        inputs=browsing.inputs([run.id for run in found.items]),
        flows=browsing.flows(),
        given=given,
        more=found.next_cursor and url("/runs", **given, before=found.next_cursor),
    )


@router.get("/runs/{run_id}")
def run(request: Request, caller: Reader, run_id: str) -> Response:
    trace = caller.client.run(run_id).trace()
    timed = [step.seconds for step in trace.steps if isinstance(step, Replied | Called)]
    return render(
        request,
        "run",
        trace=trace,
        run=trace.outcome,
        longest=max([*timed, 0.001]),
        waiting=caller.client.reviews.list(run_id=run_id) if trace.outcome.status == "in_review" else (),
    )


@router.get("/runs/{run_id}/trace")
def download_trace(caller: Reader, run_id: str) -> Response:
    trace = caller.client.run(run_id).trace()
    headers = {"content-disposition": f'attachment; filename="{trace.job.id}.json"'}
    return Response(dumps(trace.as_json()), headers=headers, media_type="application/json")


@router.post("/runs/{run_id}/cancel")
def cancel(caller: Producer, run_id: str) -> Response:
    caller.client.run(run_id).cancel(by=caller.who.name)
    return redirect(f"/runs/{run_id}")
