"""The flow under test, and its model: read, refund in one of the three recovery modes, answer."""

import os
import random
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from benchmarks.faults.world import World
from stepward import Context, Contract, Flow, read, write
from stepward.testing import answer, call
from stepward.testing.request import Request
from stepward.testing.script import Turn

MODES = ("idempotent", "reconciled", "plain")
Point = Literal["read", "check", "before", "after", "answer"]


class Ticket(BaseModel):
    name: str
    account: str
    mode: Literal["idempotent", "reconciled", "plain"] = "idempotent"
    hold: Point | None = None
    crash: Point | None = None


class Reply(BaseModel):
    refunded: bool


STORM = Contract("storm", input=Ticket, output=Reply, subject="account")
world = World(Path())  # A worker's folder.


def reach(ticket: Ticket, point: Point) -> None:
    if ticket.hold == point:
        world.hold(ticket.name)
    if ticket.crash == point:
        os.kill(os.getpid(), signal.SIGKILL)


@read(timeout=120)
def look_up(ctx: Context[Ticket]) -> str:
    """Look the account up."""
    nonce = world.mark(ctx.input.name, "read")
    reach(ctx.input, "read")
    return nonce


def pay(ticket: Ticket, key: str | None = None) -> bool:
    world.mark(ticket.name, "write")
    reach(ticket, "before")
    time.sleep(random.uniform(0, 0.04))
    world.pay(ticket.name, key)
    reach(ticket, "after")
    time.sleep(random.uniform(0, 0.04))
    return True


def check(ctx: Context[Ticket]) -> None:
    reach(ctx.input, "check")


def was_paid(ctx: Context[Ticket]) -> bool:
    return world.payments(ctx.input.name) > 0


@write(after=[look_up], check=check, timeout=120, idempotent=True)
def refund_idempotent(ctx: Context[Ticket]) -> bool:
    """Refund, with a key that the provider honours."""
    return pay(ctx.input, ctx.idempotency_key)


@write(after=[look_up], check=check, timeout=120, reconcile=was_paid)
def refund_reconciled(ctx: Context[Ticket]) -> bool:
    """Refund, at a provider that can be asked afterwards."""
    return pay(ctx.input)


@write(after=[look_up], check=check, timeout=120)
def refund_plain(ctx: Context[Ticket]) -> bool:
    """Refund, with no way to find out."""
    return pay(ctx.input)


flow = Flow(
    STORM,
    prompt="Refund.",
    tools=[look_up, refund_idempotent, refund_reconciled, refund_plain],
    checks=[lambda ctx, _: reach(ctx.input, "answer")],
)


def model(world: World, latency: float) -> Callable[[Request], Turn]:
    """Each worker's key is its process id, and each reply carries its call's nonce as a thought."""

    def play(request: Request) -> Turn:
        ticket, position = request.input, request.model_turns
        nonce = world.mark(ticket["name"], f"model{position}", int(request.headers["x-goog-api-key"]))
        if position == 0:
            turn = call("look_up")
        elif position == 1:
            turn = call(f"refund_{ticket.get('mode', 'idempotent')}")
        else:
            turn = answer(refunded=not request.results[-1].error)
        return turn.thinking(nonce).after(latency)

    return play


if os.environ.get("GEMINI_API_KEY") == "offline" and os.environ.get("STEPWARD_APP") == __name__:
    os.environ["GEMINI_API_KEY"] = str(os.getpid())
