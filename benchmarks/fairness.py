"""A live run's latency on an idle fleet, and with a large batch waiting, or another tenant's flood.

python -m benchmarks.fairness [--waiting 100000] [--probes 100] [--latency 1]
"""

import argparse
import random
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks import flow
from benchmarks.batches import production
from benchmarks.systems.ours import TICKETS
from stepward import Client
from stepward.models.wakeups import queue_name

TARGET = 1.5


def probe(client: Client, probes: int) -> tuple[float, float, int]:
    """The p50 and p95 in seconds of live runs that arrive four a second, and the most that the broker held."""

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--waiting", type=int, default=100_000, help="runs in the batch")
    parser.add_argument("--flood", type=int, default=10_000, help="live runs of another tenant")
    parser.add_argument("--probes", type=int, default=100, help="live runs in each measurement")
    parser.add_argument("--latency", type=float, default=1, help="the model's, in seconds")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()

    with production(options.workers, latency=options.latency) as trial:
        client = trial.system.client
        trial.throughput(20)
        p50, idle, _ = probe(client, options.probes)
        print(f"idle: p50 {p50:.2f} s, p95 {idle:.2f} s", flush=True)
        batch = client.batches.create(TICKETS, map(flow.ticket, range(options.waiting)))

        def report(title: str) -> None:
            before, started = client.batches.get(batch.id).done, time.perf_counter()
            p50, p95, deepest = probe(client, options.probes)
            rate = (client.batches.get(batch.id).done - before) / (time.perf_counter() - started)
            print(
                f"{title}: p50 {p50:.2f} s, p95 {p95:.2f} s, {p95 / idle:.2f} times idle; "
                f"batch {rate:.1f} runs/s; at most {deepest} messages in the broker",
                flush=True,
            )

        report(f"{options.waiting:,} batch runs waiting (target {TARGET} times)")
        client.for_tenant("noisy").submit_many(TICKETS, map(flow.ticket, range(options.flood)))
        report(f"and {options.flood:,} live runs of another tenant")


if __name__ == "__main__":
    main()
