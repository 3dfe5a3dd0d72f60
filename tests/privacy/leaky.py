"""A flow whose every part handles the ticket's text."""

import logging

from stepward import Context, Flow, read
from tests.support.shop import SHOP, Ticket


@read
def look(ctx: Context[Ticket], note: str) -> str:
    """Return text."""
    return f"{ctx.input.message} {note}"


@read
async def fail(ctx: Context[Ticket]) -> str:
    """Raise with the ticket in the message."""
    logging.getLogger("leaky").warning("about to fail")
    raise ValueError(f"{ctx.input.message} paid with 4242 4242 4242 4242")


def hook(ctx, _):
    raise ValueError(ctx.input.message)


flow = Flow(SHOP, prompt="Help.", tools=[look, fail], on_outcome=hook, on_escalate=hook)
