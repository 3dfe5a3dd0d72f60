"""Statistics, the fleet's state, and failed deliveries."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import Query, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel

from stepward.models.runs import Mode
from stepward.models.stats import Report
from stepward.models.store.deliveries import Delivery
from stepward.models.store.quotas import Pause
from stepward.models.store.registry import Worker
from stepward.producers.api.access import Admin, Analyst, Monitor
from stepward.producers.api.plumbing import Cursor, Limit, Page, new_router, page
from stepward.producers.fleet import Backlog
from stepward.producers.stats import Every

Moment = Annotated[str | None, Query(description="A time, or an age such as 90m, 24h or 7d.")]

router = new_router("operations")
# Prometheus looks for this one at the root.
scrape = new_router("operations", prefix="")


class FleetState(BaseModel):
    workers: Sequence[Worker]
    backlog: Sequence[Backlog]
    paused: Sequence[Pause]


@router.get("/stats")
def get_stats(
    caller: Analyst,
    flow: str | None = None,
    release: str | None = None,
    since: Moment = None,
    until: Moment = None,
    mode: Mode = "live",
    every: Every | None = None,
) -> Report:
    """The runs submitted in a period: in all, by flow, by release, and with `every` as a series."""
    return caller.client.stats.report(flow, release=release, since=since, until=until, mode=mode, every=every)


@router.get("/fleet")
def get_fleet(caller: Monitor) -> FleetState:
    fleet = caller.client.fleet
    return FleetState(workers=fleet.workers(), backlog=fleet.backlog(), paused=fleet.paused())


@router.get("/deliveries")
def list_deliveries(
    caller: Admin,
    failed: Annotated[bool, Query(description="False lists all of them.")] = True,
    flow: str | None = None,
    target: str | None = None,
    run_id: str | None = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[Delivery]:
    """Webhooks and hooks whose last attempt failed. One with no `due_at` has been given up."""
    found = caller.client.deliveries.list(
        failed=failed, flow=flow, target=target, run_id=run_id, before=cursor, limit=limit + 1
    )
    return page(found, limit)


@router.post("/deliveries/{delivery_id}/resend", status_code=202)
def resend_delivery(caller: Admin, delivery_id: str) -> Delivery:
    """Have a worker try a failed delivery again now."""
    return caller.client.deliveries.resend(delivery_id)


@scrape.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def get_metrics(caller: Monitor) -> Response:
    """For Prometheus."""
    return Response(caller.shared.metrics.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
