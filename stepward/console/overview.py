"""The numbers as charts, and the fleet's state."""

import re
from typing import Literal

from fastapi import Request, Response

from stepward.console import charts, words
from stepward.console.pages import new_router, redirect, render
from stepward.models.access import Role
from stepward.producers.api.access import Admin, Reviewer
from stepward.producers.browsing import Browsing

_STACK = ("completed", "in_review", "awaiting_input", "failed", "blocked", "cancelled", "running", "queued")
_FAILED_DELIVERIES = 10

router = new_router()


@router.get("/overview")
def overview(
    request: Request, caller: Reviewer, flow: str = "", period: Literal["24h", "7d", "30d"] = "7d"
) -> Response:
    client, hourly = caller.client, period == "24h"
    report = client.stats.report(flow or None, since=period, every="hour" if hourly else "day")
    pattern = "%H:%M" if hourly else "%d %b"
    points = [(format(each.start, pattern), each) for each in report.series]
    outcomes = [(label, {code: each.outcomes.get(code, 0) for code in _STACK}) for label, each in points]
    spent = [(label, {"accent": each.usd}) for label, each in points]
    browsing, operator = Browsing(client.backend), caller.who.operator
    return render(
        request,
        "overview",
        report=report,
        total=report.total,
        outcomes=charts.stacked(outcomes, words.number, words.status, least=1),
        cost=charts.stacked(spent, _short_dollars, lambda _: "Spent", least=0.0001),
        flow=flow,
        flows=browsing.flows(),
        queues=browsing.queues(),
        period=period,
        checks=client.fleet.health() if operator else (),
        flower=client.backend.settings.flower_url if operator else None,
        failed=client.deliveries.list(limit=_FAILED_DELIVERIES) if caller.who.role is Role.ADMIN else (),
    )


def _short_dollars(usd: float) -> str:
    return re.sub(r"(\.\d\d+?)0+$", r"\1", words.dollars(usd))


@router.post("/deliveries/{delivery_id}/resend")
def resend(caller: Admin, delivery_id: str) -> Response:
    caller.client.deliveries.resend(delivery_id)
    return redirect("/overview#deliveries")
