"""A live run's latency on an idle fleet, and with a large batch waiting, or another tenant's flood."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks import flow
from benchmarks.systems.ours import TICKETS, Stepward
from benchmarks.trial import running
from stepward import Client
from stepward.models.wakeups import queue_name

TARGET = 1.5
SLOTS = 100  # A worker's default.


def probe(client: Client, probes: int) -> tuple[float, float, int]:
    """The p50 and p95 in seconds of live runs that arrive four a second, and the broker's greatest depth."""

    def one(number: int) -> float:
        started = time.perf_counter()
        outcome = client.submit(TICKETS, flow.ticket(number)).wait(600)
        assert outcome.status == "completed"
        return time.perf_counter() - started

    gaps, futures, deepest = random.Random(0), [], 0
    with ThreadPoolExecutor(probes) as pool:
        for number in range(probes):
            futures.append(pool.submit(one, number))
            time.sleep(gaps.expovariate(4))
            depths = (
                client.backend.broker.depth(queue_name(lane, TICKETS.name)) for lane in ("live", "batch")
            )
            deepest = max(deepest, sum(depths))
    times = sorted(future.result() for future in futures)
    return times[len(times) // 2], times[len(times) * 95 // 100], deepest


def measure(
    waiting: int = 100_000, flood: int = 10_000, probes: int = 100, latency: float = 1, workers: int = 2
) -> None:
    with running(Stepward, workers, SLOTS, model_seconds=latency) as trial:
        client = trial.system.client
        trial.throughput(20)
        p50, idle, _ = probe(client, probes)
        print(f"A live run on an idle fleet: p50 {p50:.2f} s, p95 {idle:.2f} s", flush=True)
        batch = client.batches.create(TICKETS, map(flow.ticket, range(waiting)))

        def report(title: str) -> None:
            before, started = client.batches.get(batch.id).done, time.perf_counter()
            p50, p95, deepest = probe(client, probes)
            rate = (client.batches.get(batch.id).done - before) / (time.perf_counter() - started)
            print(
                f"{title}: p50 {p50:.2f} s, p95 {p95:.2f} s, {p95 / idle:.2f} times idle; "
                f"batch {rate:.1f} runs/s; at most {deepest} messages in the broker",
                flush=True,
            )

        report(f"With {waiting:,} batch runs waiting (target {TARGET} times idle)")
        client.for_tenant("noisy").submit_many(TICKETS, map(flow.ticket, range(flood)))
        report(f"And {flood:,} live runs of another tenant")
