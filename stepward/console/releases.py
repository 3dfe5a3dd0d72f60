"""Releases: what changed, how it did, and going back."""

from fastapi import Request, Response

from stepward.console.diffs import marked
from stepward.console.pages import Posted, new_router, redirect, render
from stepward.producers.api.access import Operator

router = new_router()


@router.get("/releases")
def releases(request: Request, caller: Operator, flow: str = "") -> Response:
    desk = caller.client.releases
    stored = desk.list()
    flows = list(dict.fromkeys(each.flow for each in stored))
    flow = flow or next(iter(flows), "")
    return render(
        request,
        "releases",
        flow=flow,
        flows=flows,
        releases={each.id: each for each in stored if each.flow == flow},
        history=desk.history(flow) if flow else (),
        previous=desk.previous(flow) if flow else None,
    )


@router.get("/releases/{flow}/{release}")
def release(request: Request, caller: Operator, flow: str, release: str, against: str = "") -> Response:
    desk = caller.client.releases
    found, stored = desk.get(flow, release), {each.id: each for each in desk.list(flow)}
    older = list(stored)[list(stored).index(found.id) + 1 :]
    against = against or next(iter(older), "")
    return render(
        request,
        "release",
        release=found,
        listed=stored[found.id],
        others=[each for each in stored.values() if each.id != found.id],
        diff=desk.diff(flow, against, found.id) if against else None,
        marked=marked,
        evals=desk.evals(flow, found.id),
        total=caller.client.stats.report(flow, release=found.id).total,
    )


@router.post("/releases/{flow}/rollback")
def roll_back(caller: Operator, flow: str, posted: Posted) -> Response:
    """`to` is what the page promised, so a second click or a stale page cannot go further back."""
    note = posted.get("note", "").strip() or None
    caller.client.releases.rollback(flow, by=caller.who.name, note=note, to=posted.get("to", ""))
    return redirect("/releases", flow=flow)


@router.post("/releases/{flow}/unpin")
def unpin(caller: Operator, flow: str, posted: Posted) -> Response:
    caller.client.releases.unpin(flow, by=caller.who.name, note=posted.get("note", "").strip() or None)
    return redirect("/releases", flow=flow)
