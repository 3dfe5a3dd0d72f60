"""A tool that hangs or blocks costs its own run a timeout, and no other run anything."""

import asyncio
import threading

import pytest

from stepward import Budget, Context, Flow, read, write
from stepward.testing import Harness, call, conversation
from tests.support.shop import DONE, SHOP, Ticket
from tests.support.waiting import until


@pytest.fixture
def never():
    event = threading.Event()
    yield event
    event.set()


def tickets(harness, *messages):
    return [
        harness.client.submit(SHOP, {"account_id": f"a{n}", "message": m}) for n, m in enumerate(messages)
    ]


def settle(harness, runs):
    def settled():
        harness.work()
        harness.database.clock_offset += 5
        return all(run.outcome().status.settled for run in runs)

    until(settled, 120)
    return [run.trace() for run in runs]


def errors(trace):
    return [each.error.type for each in trace.calls if each.error]


@pytest.mark.parametrize("how", ["sync", "awaits", "blocks"])
def test_only_the_hung_run_times_out(never, how):
    def sync(ctx: Context[Ticket]) -> str:
        """Look."""
        if ctx.input.message == "hang":
            never.wait()
        return "found"

    async def coroutine(ctx: Context[Ticket]) -> str:
        """Look."""
        assert ctx.deps is asyncio.get_running_loop()
        await asyncio.sleep(0.01 if ctx.input.message == "hang" else 0.1)
        if ctx.input.message == "hang":
            never.wait() if how == "blocks" else await asyncio.Event().wait()
        return "found"

    async def lifespan():
        yield asyncio.get_running_loop()

    def tool(name, timeout):
        body = sync if how == "sync" else coroutine
        body.__name__ = name
        return read(timeout=timeout)(body)

    # Behind a blocked loop, the others' time runs out too, and that must not count against them.
    tools = (
        [tool("hang", 1.5), tool("fine", 1.5)] if how == "blocks" else [tool("hang", 0.3), tool("fine", 30)]
    )
    script = conversation(lambda request: call(request.input["message"]), DONE)
    with Harness(Flow(SHOP, prompt="Help.", tools=tools, lifespan=lifespan), script) as harness:
        hung, *others = settle(harness, tickets(harness, "hang", *["fine"] * 5))
        assert errors(hung) == ["timeout"]
        assert [(errors(each), each.calls[0].output) for each in others] == [([], "found")] * 5


def test_a_write_that_was_queued_behind_a_blocked_loop_runs_once_and_is_not_in_doubt(never):
    blocking, paid = threading.Event(), []

    @read(timeout=2)
    async def block() -> None:
        """Block."""
        if not blocking.is_set():
            blocking.set()
            never.wait()

    @write(check=lambda ctx: blocking.wait(30), timeout=30)
    async def pay() -> None:
        """Pay."""
        paid.append(1)

    script = conversation(lambda request: call(request.input["message"]), DONE)
    with Harness(Flow(SHOP, prompt="Help.", tools=[block, pay]), script) as harness:
        _, paying = settle(harness, tickets(harness, "block", "pay"))
        never.set()  # The old loop wakes up, with the write still in its queue.
        assert (paying.outcome.status, errors(paying)) == ("completed", [])
    assert paid == [1]


def test_a_loop_that_was_replaced_is_closed_with_its_lifespans_once_it_turns_again(never):
    opened, closed = [], []

    @read(timeout=0.3)
    async def block() -> None:
        """Block."""
        never.wait()

    async def lifespan():
        opened.append((asyncio.get_running_loop(), threading.current_thread()))
        yield
        closed.append(asyncio.get_running_loop())

    flow = Flow(SHOP, prompt="Help.", tools=[block], lifespan=lifespan, budget=Budget(failures=1))
    with Harness(flow, conversation(call("block"), DONE)) as harness:
        tickets(harness, "block")
        harness.work()
        until(lambda: len(opened) >= 2)
        never.set()
        loop, thread = opened[0]
        until(lambda: not thread.is_alive())
        assert (loop in closed, loop.is_closed()) == (True, True)
    until(lambda: len(closed) == len(opened))


def test_a_lifespan_that_raises_leaves_nothing_open():
    before = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError):
        Harness(Flow(SHOP, prompt="Help.", lifespan=lambda: 1 / 0))
    until(lambda: not [each for each in set(threading.enumerate()) - before if "stepward" in each.name])
