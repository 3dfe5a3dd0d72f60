"""A blog operator: two reads, and a write that cannot be taken back."""

from pydantic import BaseModel

from stepward import Budget, Context, Contract, Flow, Refuse, Route, read, write
from stepward.examples.shelf import Shelf

SAMPLE = {"hello-world": "published", "pricing-update": "published", "spring-launch": "draft"}
VIEWS = {"hello-world": 1840, "pricing-update": 312}


class Command(BaseModel):
    message: str


class Report(BaseModel):
    message: str


BLOG = Contract("blog", input=Command, output=Report)
Ctx = Context[Command, Shelf]


@read
def get_article_stats(ctx: Ctx) -> dict[str, int]:
    """Return the views of each published article, by its slug."""
    return {slug: VIEWS.get(slug, 0) for slug, state in ctx.deps.all().items() if state == "published"}


@read
def list_pending_drafts(ctx: Ctx) -> list[str]:
    """Return the slugs of the drafts that are waiting to be published."""
    return [slug for slug, state in ctx.deps.all().items() if state == "draft"]


def is_a_draft(ctx: Ctx, slug: str) -> None:
    if ctx.deps.all().get(slug) != "draft":
        raise Refuse("There is no such draft.")


def was_published(ctx: Ctx, slug: str) -> bool:
    return ctx.deps.all().get(slug) == "published"


@write(
    after=[list_pending_drafts],
    check=is_a_draft,
    confirm="Publish {slug}? This cannot be undone.",
    reconcile=was_published,
)
def publish_article(ctx: Ctx, slug: str) -> str:
    """Publish a draft. This cannot be undone."""
    if not ctx.deps.swap(slug, "draft", "published"):
        raise Refuse("There is no such draft.")
    return "Published."


blog = Flow(
    BLOG,
    prompt="""You operate a blog for its owner. Report only what the tools return. Publish only the draft
that the owner names, and never another in its place: if it does not exist, or they name none, ask.""",
    tools=[get_article_stats, list_pending_drafts, publish_article],
    routes=[
        Route("stats", "Asks how articles are doing.", phases=[get_article_stats]),
        Route("drafts", "Asks which drafts are waiting.", phases=[list_pending_drafts]),
        Route("publish", "Asks to publish a draft.", phases=[list_pending_drafts, publish_article]),
    ],
    budget=Budget(model_calls=7, tool_calls=5),
    ask=True,
    lifespan=lambda: Shelf("blog", SAMPLE),
)
