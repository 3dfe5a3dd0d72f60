"""The review desk: the inbox, and the screen on which one item is decided."""

from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import Any

from fastapi import Request, Response

from stepward.console import tickets
from stepward.console.forms import Form
from stepward.console.pages import ROWS, Posted, new_router, redirect, render
from stepward.errors import Conflict, InvalidInput, NotFound
from stepward.models.encoding import digest
from stepward.models.reviews import Review
from stepward.models.steps import Asked, Called, Decided, Intent
from stepward.producers.api.access import Caller, Reviewer
from stepward.producers.api.plumbing import page
from stepward.producers.browsing import Browsing
from stepward.producers.reviews import actions_for

router = new_router()


@router.get("/reviews")
def inbox(
    request: Request, caller: Reviewer, queue: str = "", after: str = "", done: str = "", last: str = ""
) -> Response:
    found = page(caller.client.reviews.list(queue=queue or None, after=after or None, limit=ROWS + 1), ROWS)
    return _list(
        request, caller, found.items, queue, more=found.next_cursor, done=_done(caller, done), last=last
    )


@router.get("/reviews/decided")
def decided(request: Request, caller: Reviewer) -> Response:
    items = Browsing(caller.client.backend).last_decided(ROWS)
    return _list(request, caller, items, None, more=None, done=None, last=None)


def _list(request: Request, caller: Caller, items: Any, queue: str | None, **values: Any) -> Response:
    browsing = Browsing(caller.client.backend)
    inputs = browsing.inputs([item.root_id for item in items])
    return render(
        request, "inbox", items=items, inputs=inputs, queues=browsing.queues(), queue=queue, **values
    )


def _done(caller: Caller, review_id: str) -> Review | None:
    """What was just decided is read back, so that a link cannot make the page say that something was."""
    with suppress(NotFound):
        if review_id and (review := caller.client.reviews.get(review_id)).decided_by == caller.who.name:
            return review
    return None


@router.post("/reviews/next")
def next_review(caller: Reviewer, posted: Posted) -> Response:
    skipped = posted.get("skip")
    if skipped and caller.client.reviews.get(skipped).claimed_by == caller.who.name:
        with suppress(Conflict):
            caller.client.reviews.release(skipped, by=caller.who.name)
    return _move_on(caller, posted.get("queue"), skipped)


def _move_on(caller: Caller, queue: str | None, after: str | None, done: str | None = None) -> Response:
    """Onwards through the queue, so that what was skipped does not come straight back."""
    take = partial(caller.client.reviews.claim_next, by=caller.who.name, queue=queue or None)
    item = take(after=after) or (take() if done else None)
    return redirect(f"/reviews/{item.id}" if item else "/reviews", queue=queue, done=done, last=not item)


@router.get("/reviews/{review_id}")
def review(request: Request, caller: Reviewer, review_id: str, queue: str = "", done: str = "") -> Response:
    item = caller.client.reviews.get(review_id)
    return _screen(request, caller, item, {"queue": queue}, _form(caller, item), done=_done(caller, done))


@router.post("/reviews/{review_id}/claim")
def claim(caller: Reviewer, review_id: str, posted: Posted) -> Response:
    desk = caller.client.reviews
    with suppress(Conflict):  # The page says who has it.
        (desk.release if "release" in posted else desk.claim)(review_id, by=caller.who.name)
    return redirect("/reviews" if "release" in posted else f"/reviews/{review_id}", queue=posted.get("queue"))


@router.post("/reviews/{review_id}")
def decide(request: Request, caller: Reviewer, review_id: str, posted: Posted) -> Response:
    item = caller.client.reviews.get(review_id)
    form = _form(caller, item, posted)
    if "change" in posted:
        form.change(posted["change"])
        return _screen(request, caller, item, posted | {"action": "edit"}, form, seen=posted.get("seen"))
    try:
        if posted.get("seen") != _seen(caller, item):
            raise Conflict("This item has changed since you opened it. Read it again before you decide")
        _act(caller, item, posted, form)
    except Conflict as error:
        item = caller.client.reviews.get(review_id)
        return _screen(request, caller, item, posted, form, 409, fault=str(error))
    except InvalidInput as error:
        return _screen(request, caller, item, posted, form, 422, fault=str(error))
    return _move_on(caller, posted.get("queue"), item.id, done=item.id)


def _act(caller: Caller, item: Review, posted: dict[str, str], form: Form) -> None:
    desk, by = caller.client.reviews, caller.who.name
    match action := posted.get("action"):
        case "approve":
            if form.read().value != _form(caller, item).read().value:
                posted["action"] = "edit"
                raise InvalidInput(
                    "You have changed a field, and Approve would ignore that. Send your changes from here, "
                    "or reopen the item to drop them"
                )
            desk.approve(item.id, by=by)
        case "edit":
            edited = form.read()
            if edited.faults:
                raise InvalidInput("Correct what is marked below")
            if item.tool:
                desk.approve(item.id, by=by, arguments=edited.value)
            else:
                desk.resolve(item.id, by=by, output=edited.value)
        case "send_back":
            desk.send_back(item.id, by=by, guidance=_said(posted, "guidance", "what to do differently"))
        case "reject":
            desk.reject(item.id, by=by, reason=_said(posted, "reason", "why you reject it"))
        case "happened" | "did_not_happen":
            desk.settle(item.id, by=by, happened=action == "happened")
        case _:
            raise InvalidInput("Choose what to do")


def _said(posted: dict[str, str], name: str, what: str) -> str:
    if text := posted.get(name, "").strip():
        return text
    raise InvalidInput(f"Say {what}")


def _schema(caller: Caller, item: Review) -> dict[str, Any]:
    return caller.client.reviews.schema(item, "arguments" if item.tool else "output")


def _form(caller: Caller, item: Review, posted: dict[str, str] | None = None) -> Form:
    return Form(_schema(caller, item), item.arguments if item.tool else item.draft, posted)


def _seen(caller: Caller, item: Review) -> str:
    """The item never changes, since a new question gets a new id. Its fields' meaning can, with a deploy,
    and so can what the customer wants."""
    later = Browsing(caller.client.backend).written_since(item)
    return digest([item.id, _schema(caller, item), list(later)])


def _screen(
    request: Request,
    caller: Caller,
    item: Review,
    posted: dict[str, str],
    form: Form,
    status: int = 200,
    *,
    fault: str = "",
    done: Review | None = None,
    seen: str | None = None,
) -> Response:
    client = caller.client
    seen = seen or _seen(caller, item)  # First, so that it never vouches for more than the page shows.
    trace = client.run(item.run_id).trace()
    root = trace if item.root_id == item.run_id else client.run(item.root_id).trace()
    before = list(
        takewhile(lambda step: not (isinstance(step, Asked) and step.review == item.id), trace.steps)
    )
    above = [] if root is trace else [call for call in root.calls if call.at <= item.created_at.timestamp()]
    failures = {(s.tool, s.error.type): s for s in before if isinstance(s, Called) and s.error}
    return render(
        request,
        "review",
        status,
        item=item,
        actions=actions_for(item),
        job=root.job,
        handed=None if root is trace else trace.job.input,
        outcome=trace.outcome,
        conversation=list(tickets.conversation([*root.earlier, (root.job, root.steps)])),
        later=Browsing(client.backend).written_since(item).values(),
        facts=[call for call in above if not call.error] + list(client.reviews.evidence(item.id)),
        failures=failures.values(),
        earlier=[step for step in before if isinstance(step, Decided) and step.by != "customer"],
        reference=next((step.key for step in reversed(before) if isinstance(step, Intent)), None),
        tools={name: t for each in (root, trace) if each.release for name, t in each.release.tools.items()},
        audit=client.reviews.audit(item.id),
        fields=form.read(),
        focus=form.focus,
        seen=seen,
        posted=posted,
        fault=fault,
        done=done,
    )
