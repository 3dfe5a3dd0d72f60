"""Whether a worker's memory grows with the runs that it has done, or a fleet slows as ended runs pile up."""

import argparse
import time
from statistics import median

import psycopg

from benchmarks.seed import seed
from benchmarks.systems.ours import Stepward
from benchmarks.trial import running
from stepward.models.store.database import Database

IN_FLIGHT = 1000
PARTS = ["memory", "history"]


def memory(runs: int) -> None:
    print(f"One worker, up to {IN_FLIGHT:,} calls in flight to a 1 s model. Target: under 250 MB, and flat.")
    with running(Stepward, 1, IN_FLIGHT, model_seconds=1) as trial:
        for part in range(1, 11):
            figures = trial.throughput(runs // 10)
            in_flight = figures["flows_per_s"] * figures["model_calls"]
            print(
                f"{part * (runs // 10):>9,} runs: {figures['worker_mb']:.0f} MB, "
                f"{figures['flows_per_s']:.0f} flows/s, {in_flight:.0f} calls in flight on average",
                flush=True,
            )


def history(stored: int, flows: int, rounds: int) -> None:
    def fill(url: str) -> None:
        seed(Database(url), stored)
        with psycopg.connect(url, autocommit=True) as connection:
            # Or the server would catch up on both while it is being timed.
            connection.execute("VACUUM")
            connection.execute("CHECKPOINT")

    with running(Stepward, 2, 100, prepare=fill) as full, running(Stepward, 2, 100) as empty:
        rates = {full: [], empty: []}
        for number in range(rounds + 1):
            for trial in (full, empty) if number % 2 else (empty, full):
                rates[trial].append(trial.throughput(flows)["flows_per_s"])
                time.sleep(1)
    after, before = rates[full][1:], rates[empty][1:]  # The first round warms up.
    ratios = [a / b for a, b in zip(after, before, strict=True)]
    print(
        f"With {stored:,} ended runs stored: {median(after):.0f} flows/s against {median(before):.0f}, "
        f"{median(ratios):.2f} times ({min(ratios):.2f}-{max(ratios):.2f}). Target: 0.9 or more."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--runs", type=int, default=100_000, help="for the memory part")
    parser.add_argument("--stored", type=int, default=1_000_000, help="for the history part")
    parser.add_argument("--flows", type=int, default=2000, help="in each round of the history part")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if "memory" in options.parts:
        memory(options.runs)
    if "history" in options.parts:
        history(options.stored, options.flows, options.rounds)
