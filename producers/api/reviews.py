"""The review queue. The audit trail names whoever was authenticated: no request can say otherwise."""

from collections.abc import Sequence
from typing import Any

from fastapi import Response
from pydantic import Field

from stepward.models.reviews import Act, Action, Kind, Review
from stepward.models.steps import Called
from stepward.producers.api.access import Reviewer
from stepward.producers.api.plumbing import Body, Cursor, Limit, Page, new_router, page
from stepward.producers.reviews import actions_for

router = new_router("reviews")


class ReviewInFull(Review):
    actions: Sequence[Action] = Field(description="The answers that the item takes now.")
    evidence: Sequence[Called] = Field(description="The tool results that the run held when it asked.")
    audit: Sequence[Act]


class Approving(Body):
    arguments: dict[str, Any] | None = Field(default=None, description="Changes to the write's arguments.")


class Rejecting(Body):
    reason: str


class Resolving(Body):
    output: dict[str, Any]


class SendingBack(Body):
    guidance: str


class Settling(Body):
    happened: bool


@router.get("/reviews")
def list_reviews(
    caller: Reviewer,
    queue: str | None = None,
    run_id: str | None = None,
    flow: str | None = None,
    kind: Kind | None = None,
    reason: str | None = None,
    decided: bool = False,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[Review]:
    """Open items, or decided ones. The oldest run's come first."""
    found = caller.client.reviews.list(
        queue=queue,
        run_id=run_id,
        flow=flow,
        kind=kind,
        reason=reason,
        decided=decided,
        after=cursor,
        limit=limit + 1,
    )
    return page(found, limit)


@router.post("/reviews/next", response_model=Review, responses={204: {"description": "No item is free."}})
def claim_next_review(
    caller: Reviewer, queue: str | None = None, after: str | None = None
) -> Review | Response:
    """Claim the oldest item that nobody else has. `after` skips up to that item."""
    return caller.client.reviews.claim_next(by=caller.who.name, queue=queue, after=after) or Response(
        status_code=204
    )


@router.get("/reviews/{review_id}")
def get_review(caller: Reviewer, review_id: str) -> ReviewInFull:
    reviews = caller.client.reviews
    review = reviews.get(review_id)
    return ReviewInFull(
        **dict(review),
        actions=actions_for(review),
        evidence=reviews.evidence(review_id),
        audit=reviews.audit(review_id),
    )


@router.post("/reviews/{review_id}/claim")
def claim_review(caller: Reviewer, review_id: str) -> Review:
    """Keep other reviewers off the item for 15 minutes."""
    return caller.client.reviews.claim(review_id, by=caller.who.name)


@router.post("/reviews/{review_id}/release")
def release_review(caller: Reviewer, review_id: str) -> Review:
    """Give up a claim."""
    return caller.client.reviews.release(review_id, by=caller.who.name)


@router.post("/reviews/{review_id}/approve")
def approve_review(caller: Reviewer, review_id: str, body: Approving | None = None) -> Review:
    """Approve the write, or the draft."""
    return caller.client.reviews.approve(
        review_id, by=caller.who.name, arguments=body.arguments if body else None
    )


@router.post("/reviews/{review_id}/reject")
def reject_review(caller: Reviewer, review_id: str, body: Rejecting) -> Review:
    """A rejected write is final, and the model goes on without it. Any other item ends its run."""
    return caller.client.reviews.reject(review_id, by=caller.who.name, reason=body.reason)


@router.post("/reviews/{review_id}/resolve")
def resolve_review(caller: Reviewer, review_id: str, body: Resolving) -> Review:
    """End the run with this output."""
    return caller.client.reviews.resolve(review_id, by=caller.who.name, output=body.output)


@router.post("/reviews/{review_id}/send-back")
def send_back_review(caller: Reviewer, review_id: str, body: SendingBack) -> Review:
    """Let the model try again, with guidance and a fresh budget."""
    return caller.client.reviews.send_back(review_id, by=caller.who.name, guidance=body.guidance)


@router.post("/reviews/{review_id}/settle")
def settle_review(caller: Reviewer, review_id: str, body: Settling) -> Review:
    """Say whether a write of unknown outcome happened."""
    return caller.client.reviews.settle(review_id, by=caller.who.name, happened=body.happened)
