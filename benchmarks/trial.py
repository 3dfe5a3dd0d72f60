"""One measurement of one system, on servers of its own, so that no system pays for another's leftovers."""

import gc
import http.client
import random
import signal
import statistics
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

from benchmarks import flow, meters, systems
from benchmarks.systems.base import ROOT, Setup, System
from stepward.process import raise_file_limit
from tests.support.servers import Postgres, Redis

Figures = dict[str, float]

IDLE_SECONDS = 5


@dataclass(frozen=True)
class Plan:
    scenario: str
    flows: int
    warm_up: int
    workers: int
    concurrency: int | None
    shape: flow.Shape
    timeout: int


class Trial:
    def __init__(self, system: System, servers: dict[str, int]) -> None:
        self.system = system
        self.servers = servers
        self.tickets = map(flow.ticket, count())

    def cpu(self) -> Figures:
        return {
            "workers": meters.cpu_seconds(self.system.pids),
            **{name: meters.cpu_seconds([pid]) for name, pid in self.servers.items()},
        }

    def model_calls(self) -> int:
        with closing(
            http.client.HTTPConnection(self.system.setup.model_url.removeprefix("http://"))
        ) as model:
            model.request("GET", "/")
            return int(model.getresponse().read())

    def throughput(self, flows: int) -> Figures:
        tickets = list(islice(self.tickets, flows))
        calls, before = self.model_calls(), self.cpu()
        started, producer = time.perf_counter(), time.process_time()
        handles = self.system.submit(tickets)
        self.system.wait(handles)
        seconds, producer = time.perf_counter() - started, time.process_time() - producer
        spent = {name: value - before[name] for name, value in self.cpu().items()} | {"producer": producer}
        # Counted before the answers are read, so a `wait` that returns early shows as too few calls.
        calls = self.model_calls() - calls
        if calls < flows * self.system.setup.shape.model_calls:
            raise RuntimeError(f"Only {calls} model calls were made for {flows} flows.")
        check(tickets, self.system.outputs(handles))
        return {
            "flows_per_s": flows / seconds,
            "cpu_ms": 1000 * sum(spent.values()) / flows,
            **{f"{name}_cpu_ms": 1000 * value / flows for name, value in spent.items()},
            "worker_mb": meters.largest_rss(self.system.pids) / 1e6,
            "model_calls": calls / flows,
        }

    def latency(self, flows: int) -> Figures:
        pauses = random.Random(0)
        times = []
        for ticket in islice(self.tickets, flows):
            # Uneven, or submissions would fall into step with a system's polling.
            time.sleep(pauses.uniform(0.1, 0.2))
            started = time.perf_counter()
            output = self.system.run_one(ticket)
            times.append(1000 * (time.perf_counter() - started))
            check([ticket], [output])
        time.sleep(1)
        before = sum(self.cpu().values())
        time.sleep(IDLE_SECONDS)
        return {
            "p50_ms": statistics.median(times),
            "p90_ms": sorted(times)[len(times) * 9 // 10],
            "idle_core_percent": 100 * (sum(self.cpu().values()) - before) / IDLE_SECONDS,
        }

    def storage(self, flows: int) -> Figures:
        before = meters.stored_bytes(self.system.setup.database_url)
        self.throughput(flows)
        return {"stored_kb": (meters.stored_bytes(self.system.setup.database_url) - before) / flows / 1000}


@dataclass(frozen=True)
class Scenario:
    title: str
    measure: Callable[[Trial, int], Figures]
    flows: int
    model_seconds: float = 0
    all_at_once: bool = False
    low_latency: bool = False


SCENARIOS = {
    "instant": Scenario("An instant model", Trial.throughput, 2000),
    "slow": Scenario(
        "A 1 s model, every flow at once", Trial.throughput, 2000, model_seconds=1, all_at_once=True
    ),
    "idle": Scenario("Submit to result on an idle system", Trial.latency, 50, low_latency=True),
    "storage": Scenario("Stored for each flow", Trial.storage, 500),
}


def check(tickets: list[flow.Json], outputs: list[Any]) -> None:
    for ticket, output in zip(tickets, outputs, strict=True):
        if output != flow.expected(ticket):
            raise RuntimeError(f"Wrong answer for {ticket['account_id']}: {output!r}")


@contextmanager
def stand_in(seconds: float, steps: int) -> Iterator[str]:
    command = [sys.executable, "-m", "benchmarks.standin", f"--latency={seconds}", f"--steps={steps}"]
    with subprocess.Popen(
        command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as model:
        yield model.stdout.readline().strip()


@contextmanager
def running(
    kind: type[System],
    workers: int,
    concurrency: int,
    *,
    model_seconds: float = 0,
    shape: flow.Shape = flow.Shape(),  # noqa: B008
    low_latency: bool = False,
    prepare: Callable[[str], None] = lambda url: None,
) -> Iterator[Trial]:
    """A started system on servers of its own. `prepare` is given the empty database's URL first."""
    raise_file_limit()
    with ExitStack() as stack:
        database = stack.enter_context(Postgres(fsync=True))
        broker = stack.enter_context(Redis()) if kind.needs_broker else None
        setup = Setup(
            database_url=database.create_database(),
            broker_url=broker.url if broker else None,
            model_url=stack.enter_context(stand_in(model_seconds, shape.steps)),
            workers=workers,
            concurrency=concurrency,
            shape=shape,
            low_latency=low_latency,
        )
        prepare(setup.database_url)
        system = kind(setup)
        stack.callback(system.stop)
        try:
            system.start()
            yield Trial(system, {"database": database.pid} | ({"broker": broker.pid} if broker else {}))
        except BaseException:
            system.log.seek(0)
            sys.stderr.writelines(deque(system.log, 40))
            raise


def run(name: str, plan: Plan) -> Figures:
    """Call this in a fresh process: it becomes the system's producer, and its CPU time is counted."""

    def give_up(*_: object) -> None:
        # Not an Exception, which a client's retry loop could swallow.
        raise SystemExit(f"{name} did not finish in {plan.timeout} s. Raise --timeout if it is only slow.")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(plan.timeout)
    scenario, kind = SCENARIOS[plan.scenario], systems.load(name)
    usual = -(-plan.flows // plan.workers) if scenario.all_at_once else kind.concurrency
    with running(
        kind,
        plan.workers,
        plan.concurrency or usual,
        model_seconds=scenario.model_seconds,
        shape=plan.shape,
        low_latency=scenario.low_latency,
    ) as trial:
        gc.freeze()
        # Twice, with a pause: a worker that is slow to find its queue would otherwise start cold.
        for _ in range(2):
            trial.throughput(-(-plan.warm_up // 2))
            time.sleep(1)
        return scenario.measure(trial, plan.flows)
