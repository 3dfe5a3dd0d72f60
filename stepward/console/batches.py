"""Batches: their progress, their brakes and their results."""

from fastapi import Request, Response

from stepward.console.pages import Posted, new_router, redirect, render
from stepward.errors import Conflict, InvalidInput
from stepward.producers.api.access import Caller, Producer, Reader
from stepward.producers.api.batches import Format, download
from stepward.producers.api.plumbing import page
from stepward.producers.browsing import Browsing

# Counting a batch reads all its rows.
_LISTED = 10

router = new_router()


@router.get("/batches")
def batches(request: Request, caller: Reader, before: str = "") -> Response:
    found = page(caller.client.batches.list(before=before or None, limit=_LISTED + 1), _LISTED)
    return render(request, "batches", batches=found.items, more=found.next_cursor)


@router.get("/batches/{batch_id}")
def batch(request: Request, caller: Reader, batch_id: str) -> Response:
    return _screen(request, caller, batch_id)


def _screen(
    request: Request, caller: Caller, batch_id: str, status: int = 200, fault: str = "", cap: str = ""
) -> Response:
    found = caller.client.batches.get(batch_id)
    runs = caller.client.runs.list(batch_id=batch_id, limit=_LISTED)
    inputs = Browsing(caller.client.backend).inputs([run.id for run in runs])
    return render(request, "batch", status, batch=found, runs=runs, inputs=inputs, fault=fault, cap=cap)


@router.get("/batches/{batch_id}/results")
def results(caller: Reader, batch_id: str, format: Format = "csv") -> Response:
    return download(caller.client, batch_id, format)


@router.post("/batches/{batch_id}/pause")
def pause(caller: Producer, batch_id: str) -> Response:
    return redirect(f"/batches/{caller.client.batches.pause(batch_id).id}")


@router.post("/batches/{batch_id}/resume")
def resume(request: Request, caller: Producer, batch_id: str, posted: Posted) -> Response:
    cap = posted.get("cap", "").strip()
    try:
        caller.client.batches.resume(batch_id, max_usd=_dollars(cap) if cap else None)
    except (Conflict, InvalidInput) as error:
        return _screen(
            request, caller, batch_id, 409 if isinstance(error, Conflict) else 422, str(error), cap
        )
    return redirect(f"/batches/{batch_id}")


def _dollars(text: str) -> float:
    try:
        return float(text.removeprefix("$"))
    except ValueError:
        raise InvalidInput("Give the cap in dollars, such as 25 or 7.50") from None


@router.post("/batches/{batch_id}/cancel")
def cancel(caller: Producer, batch_id: str) -> Response:
    return redirect(f"/batches/{caller.client.batches.cancel(batch_id, by=caller.who.name).id}")
