"""Releases. They serve every tenant, so only an admin of the whole fleet reaches them."""

from pydantic import Field

from stepward.models.promotions import Change, Diff, Listed
from stepward.models.release import Release
from stepward.producers.api.access import Operator
from stepward.producers.api.plumbing import Body, Page, new_router

router = new_router("releases")


class Noted(Body):
    note: str | None = None


class RollingBack(Noted):
    to: str | None = Field(default=None, description="409 unless it lands here, so a retry goes back once.")


class Promotion(Noted):
    release: str = Field(description="Its id, the start of its id, or its version label.")
    percent: float = Field(default=100, gt=0, le=100, description="Of new runs.")
    override_eval: bool = False


@router.get("/releases")
def list_releases(caller: Operator, flow: str | None = None) -> Page[Listed]:
    """By flow, newest first."""
    return Page(items=caller.client.releases.list(flow))


@router.get("/flows/{flow}/releases/{release}")
def get_release(caller: Operator, flow: str, release: str) -> Release:
    return caller.client.releases.get(flow, release)


@router.get("/flows/{flow}/history")
def list_release_changes(caller: Operator, flow: str) -> Page[Change]:
    """Deploys, promotions, rollbacks and unpins, newest first."""
    return Page(items=caller.client.releases.history(flow))


@router.get("/flows/{flow}/diff")
def diff_releases(caller: Operator, flow: str, old: str | None = None, new: str | None = None) -> Diff:
    """By default, what the canary or the present release changed."""
    return caller.client.releases.diff(flow, old, new)


@router.post("/flows/{flow}/promote")
def promote_release(caller: Operator, flow: str, body: Promotion) -> Change:
    """Give new runs, or a share of them, to this release until the flow is unpinned."""
    options = body.model_dump(exclude={"release"})
    return caller.client.releases.promote(flow, body.release, by=caller.who.name, **options)


@router.post("/flows/{flow}/rollback")
def roll_back_release(caller: Operator, flow: str, body: RollingBack | None = None) -> Change:
    """End the canary, or else go back to the release before the present one."""
    return caller.client.releases.rollback(flow, by=caller.who.name, **dict(body or ()))


@router.post("/flows/{flow}/unpin")
def unpin_release(caller: Operator, flow: str, body: Noted | None = None) -> Change:
    """Let new runs get the release in the workers' code again."""
    return caller.client.releases.unpin(flow, by=caller.who.name, note=body.note if body else None)
