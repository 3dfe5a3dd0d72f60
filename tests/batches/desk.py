"""A flow whose tickets say what the model does with them."""

import csv

from pydantic import BaseModel

from stepward import Approval, Context, Contract, Flow, write
from stepward.testing import answer, blocked, call
from tests.support.shop import Reply, Ticket, shop

# What reached the outside world.
WORLD = []


@write
def pay(ctx: Context[Ticket], cents: int) -> str:
    """Pay."""
    WORLD.append(("pay", ctx.input.account_id, cents))
    return "paid"


@write(rehearse=lambda: "credited in theory", approval=Approval(when=lambda cents: cents > 100))
def credit(ctx: Context[Ticket], cents: int) -> str:
    """Credit."""
    WORLD.append(("credit", ctx.input.account_id, cents))
    return "credited"


class Task(BaseModel):
    account_id: str
    message: str


def on_outcome(ctx, outcome):
    WORLD.append(("on_outcome", outcome.key))


def on_escalate(ctx, review):
    WORLD.append(("on_escalate", review.reason))


def desk(**options):
    clerk = Flow(Contract("clerk", input=Task, output=Reply), prompt="Do it.", tools=[pay])
    return shop(pay, credit, clerk, **{"ask": True} | options)


def model(request):
    """The message is a verb and, for some, its argument. Every call costs the same."""
    verb, _, rest = request.input["message"].partition(" ")
    if request.model_turns:
        turn = answer(text=f"After {verb}.")
    elif verb in ("pay", "credit"):
        turn = call(verb, cents=int(rest))
    else:
        turn = {
            "read": call("get_invoice"),
            "clerk": call("clerk", account_id=request.input["account_id"], message=rest),
            "escalate": call("escalate", reason="Too hard."),
            "ask": call("ask_customer", question="Which invoice?"),
            "fail": blocked(),
        }.get(verb) or answer(text=request.input["message"])
    return turn.using(prompt=1000, output=100, thoughts=0)


def tickets(path, *messages):
    """A file whose keys are 001, 002 and so on, each with an account of its own."""
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["Ticket ID", "Account ID", "Message"])
        writer.writerows([f"{n:03}", f"acct_{n}", message] for n, message in enumerate(messages, 1))
    return path


flow = desk()
