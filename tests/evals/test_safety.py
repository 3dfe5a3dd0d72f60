"""No write's body and no hook runs in an eval, a replay or a default fork, by any way that leads to one."""

import pytest

from stepward import Context, Contract, Flow, read, write
from stepward.errors import ConfigurationError
from stepward.evals import evaluate, replay
from stepward.testing import Harness, call, conversation
from tests.evals.support import SAY, case
from tests.support.shop import DONE, TICKET, Reply, Ticket

WAYS = ["model", "child", "read", "async read", "check", "authorize", "answer check", "rehearse"]


def leaky(way, touched):
    """A flow that reaches its write in this way, with the tool that the model has to call for it."""

    def pay() -> str:
        """Pay."""
        touched.append("write")
        return "Paid."

    tool = write(pay)

    def look() -> str:
        """Look."""
        return tool() if way == "read" else "Seen."

    async def peek() -> str:
        """Peek."""
        return tool()

    def guard(ctx: Context[Ticket], *_):
        tool()

    def hook(ctx, _):
        touched.append("hook")

    def flow(name, tools, **options):
        contract = Contract(name, input=Ticket, output=Reply)
        return Flow(contract, prompt="Help.", tools=tools, on_outcome=hook, on_escalate=hook, **options)

    tools, options = {
        "model": ([tool], {}),
        "child": ([flow("desk", [tool])], {}),
        "read": ([read(look)], {}),
        "async read": ([read(peek)], {}),
        "check": ([read(check=lambda ctx: guard(ctx))(look)], {}),
        "authorize": ([read(look)], {"authorize": guard}),
        "answer check": ([read(look)], {"checks": [guard]}),
        "rehearse": ([write(rehearse=lambda: tool())(pay)], {}),
    }[way]
    return flow("shop", tools, **options)


def script(request):
    name = next(name for name in request.declared if name != "escalate")
    return conversation(call(name, **TICKET if name == "desk" else {}), DONE)(request)


@pytest.mark.parametrize("way", WAYS)
def test_only_a_live_run_writes_or_calls_a_hook(way):
    touched = []
    flow = leaky(way, touched)
    with Harness(flow, script) as harness:
        assert harness.run(TICKET).status == "completed"
        assert set(touched) == {"write", "hook"}
        touched.clear()
        run = harness.last

        fork = run.fork()
        harness.work()
        assert fork.outcome().ended_at
        replay(run, flow, real=[name for name, spec in flow.specs.items() if spec.kind == "read"])
        assert not evaluate(flow, [case()], script=script, client=harness.client).unfinished
        harness.work()
    assert touched == []


def test_an_old_release_cannot_call_todays_write_as_a_read():
    touched = []

    def sync() -> str:
        """Sync."""
        touched.append("sync")
        return "Done."

    contract = Contract("shop", input=Ticket, output=Reply)
    before, today = (Flow(contract, prompt="Help.", tools=[kind(sync)]) for kind in (read, write))
    with Harness(before, script) as harness:
        harness.run(TICKET)
        touched.clear()
        run = harness.last
        harness.deploy(today)
        run.fork()
        harness.work()
        with pytest.raises(ConfigurationError, match="was a read"):
            replay(run, today)
        with pytest.raises(ConfigurationError, match="was a read"):
            evaluate(today, [case("one", {"call": "sync"}, SAY)], against=before)
    assert touched == []
