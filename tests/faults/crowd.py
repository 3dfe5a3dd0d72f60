"""A flow with every kind of wait: a child, an approval inside it, and turns on a subject."""

from stepward import Approval, Contract, Flow, write
from stepward.testing import call
from tests.support.shop import DONE, Reply, Ticket


class Task(Ticket):
    """Settle a billing matter."""


@write(approval=Approval())
def refund(cents: int) -> None:
    """Refund."""


clerk = Flow(
    Contract("clerk", input=Task, output=Reply, subject="account_id"),
    prompt="Be a clerk.",
    tools=[refund],
)
FRONT = Contract("front", input=Ticket, output=Reply)
flow = Flow(FRONT, prompt="Help.", tools=[clerk])


def model(request):
    if request.model_turns:
        return DONE
    if request.system == "Be a clerk.":
        return call("refund", cents=5)
    return call("clerk", account_id=request.input["account_id"], message="Refund")
