"""The engine's CPU time for each feature, small and ten times larger: `python -m benchmarks.features`.

Runs go through a Harness on SQLite. The offline model's thread is left out of the count.
"""

import argparse
import gc
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from stepward import Approval, Budget, Contract, Flow, KnownId, Route, read, write
from stepward.testing import Harness, Turn, answer, call, conversation, parallel, route


class Ticket(BaseModel):
    account_id: str


class Reply(BaseModel):
    text: str


DONE = answer(text="Done.")
LOOK = call("look")
PAY = call("pay", cents=5)
ROOMY = Budget(model_calls=10_000, tool_calls=10_000, seconds=3600)


@dataclass
class Case:
    flow: Flow[Any, Any]
    script: Callable[[Any], Turn]
    runs: int = 5
    in_one_conversation: bool = False


def flow(*tools: Any, name: str = "bench", **options: Any) -> Flow[Any, Any]:
    contract = Contract(name, input=Ticket, output=Reply, subject="account_id")
    return Flow(contract, prompt="Help.", tools=tools, budget=ROOMY, **options)


def looking(result: Any = "ok", name: str = "look") -> Any:
    def look(page: int = 1) -> Any:
        """Look something up."""
        return result

    look.__name__ = name
    return read(look)


def paying(**rules: Any) -> Any:
    @write(after=["look"], **rules)
    def pay(cents: int, invoice: KnownId | None = None) -> str:
        """Pay."""
        return "paid"

    return pay


def plain(runs: int) -> Case:
    return Case(flow(looking()), conversation(LOOK, LOOK, DONE), runs)


def writes(runs: int) -> Case:
    return Case(flow(looking(), paying()), conversation(LOOK, PAY, DONE), runs)


def routed(runs: int) -> Case:
    routes = [Route("pay", "Wants money", phases=["look", "pay"])]
    return Case(flow(looking(), paying(), routes=routes), conversation(route("pay"), LOOK, PAY, DONE), runs)


def approvals(runs: int) -> Case:
    return Case(flow(looking(), paying(approval=Approval())), conversation(LOOK, PAY, DONE), runs)


def handoffs(runs: int) -> Case:
    def script(request: Any) -> Turn:
        first = call("child", **request.input) if "child" in request.declared else LOOK
        return DONE if request.model_turns else first

    return Case(flow(flow(looking(), name="child")), script, runs)


def result_rows(rows: int) -> Case:
    result = [{"id": f"in_{n}", "cents": n, "note": "Monthly plan, paid by card."} for n in range(rows)]
    pay = call("pay", cents=5, invoice=f"in_{rows - 1}")
    return Case(flow(looking(result), paying()), conversation(LOOK, pay, DONE), 2)


def tools(count: int) -> Case:
    others = [looking(name=f"look_{n}") for n in range(count - 1)]
    return Case(flow(looking(), *others), conversation(LOOK, LOOK, DONE))


def steps(count: int) -> Case:
    return Case(flow(looking()), conversation(*[LOOK] * count, DONE), 1)


def parallel_reads(count: int) -> Case:
    return Case(flow(looking()), conversation(parallel(*[LOOK] * count), DONE), 1)


def turns(count: int) -> Case:
    return Case(flow(looking()), lambda request: DONE if request.model_turns % 2 else LOOK, count, True)


CASES = {
    plain: 20,
    writes: 20,
    routed: 20,
    approvals: 20,
    handoffs: 20,
    result_rows: 2000,
    tools: 50,
    steps: 20,
    parallel_reads: 50,
    turns: 10,
}


def engine_seconds() -> float:
    (model,) = (thread for thread in threading.enumerate() if thread.name == "offline-gemini")
    assert model.ident
    return time.process_time() - time.clock_gettime(time.pthread_getcpuclockid(model.ident))


def measure(case: Case) -> float:
    """CPU seconds for all of the case's runs."""

    def script(request: Any) -> Turn:
        harness.gemini.requests.clear()  # Or the engine's threads would pay to collect garbage among them.
        return case.script(request)

    with Harness(case.flow, script) as harness:
        started, runs = engine_seconds(), []
        for n in range(case.runs):
            follows = runs[-1].id if runs and case.in_one_conversation else None
            ticket = {"account_id": "acct" if case.in_one_conversation else f"acct_{n}"}
            runs.append(harness.client.submit(case.flow, ticket, follows=follows))
        harness.work()
        for item in harness.reviews.list(kind="approval"):
            harness.reviews.approve(item.id, by="reviewer")
        harness.work()
        seconds = engine_seconds() - started
        assert all(run.outcome().status == "completed" for run in runs)
        return seconds


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=[case.__name__ for case in CASES])
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    options = parser.parse_args(arguments)
    measure(approvals(1))  # Pays for imports and schemas.
    gc.freeze()  # As a worker does.
    print(f"{'':16}{'size':>6}{'CPU-ms/run':>12}{'at 10x':>10}{'total grows':>13}")
    for make, size in CASES.items():
        if options.only and make.__name__ not in options.only:
            continue
        size = max(1, round(size * options.scale))
        small, large = make(size), make(size * 10)
        less, more = measure(small) * 1000, measure(large) * 1000
        each = f"{less / small.runs:12.1f}{more / large.runs:10.1f}"
        print(f"{make.__name__:16}{size:6}{each}{more / less:12.1f}x")


if __name__ == "__main__":
    main()
