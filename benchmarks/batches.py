"""Batches through the command line: how fast rows are accepted, how fast they run, and that none is lost.

python -m benchmarks.batches accept [--rows 10000 100000] [--embedded]
python -m benchmarks.batches throughput [--rows 100000]
python -m benchmarks.batches interrupted FILE... [--embedded]
"""

import argparse
import csv
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import flow
from benchmarks.systems.base import ROOT
from benchmarks.systems.ours import Stepward
from benchmarks.trial import running
from stepward.examples import standin
from tests.support.fleet import Fleet
from tests.support.servers import Postgres, Redis
from tests.support.waiting import until


def write_tickets(path: Path, rows: int) -> Path:
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["Ticket ID", "Account ID", "Message"])
        writer.writerows([number, *flow.ticket(number).values()] for number in range(rows))
    return path


@contextmanager
def own_fleet(folder: Path, app: str, embedded: bool, script: Any = ()) -> Iterator[Fleet]:
    with ExitStack() as stack:
        servers = {} if embedded else {"postgres": Postgres(fsync=True), "redis": Redis()}
        servers = {name: stack.enter_context(server) for name, server in servers.items()}
        yield stack.enter_context(Fleet(folder, app, script, **servers))


def command(env: dict[str, str], *arguments: object) -> tuple[Any, dict[str, float]]:
    """The report of `stepward batch *arguments`, and what the command took."""
    started = time.perf_counter()
    line = [sys.executable, "-m", "stepward", "batch", *map(str, arguments), "--json"]
    with subprocess.Popen(line, cwd=ROOT, env=env, stdout=subprocess.PIPE) as process:
        # Not `ru_maxrss`, which starts from the size of this process.
        peak = 0
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = int(found[1]) if found else peak
            time.sleep(0.02)
        report, (_, status, usage) = process.stdout.read(), ended
    if status:
        raise RuntimeError(f"`stepward batch {arguments[0]}` failed; its error is above.")
    seconds, cpu = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    return json.loads(report), {"seconds": seconds, "cpu": cpu, "mb": peak / 1000}


def accept(options: argparse.Namespace, folder: Path) -> None:
    """Whole commands, start-up included, with no worker running."""
    with own_fleet(folder, "tests.support.shop", options.embedded) as fleet:
        worker = fleet.start_worker()  # Only to publish the flow.
        worker.terminate()
        worker.wait()
        print(f"{'rows':>8} {'command':<14}{'s':>7}{'CPU s':>7}{'rows/s':>9}{'MB':>6}")

        taken: dict[tuple[int, str], dict[str, float]] = {}

        def timed(rows: int, title: str, *arguments: object) -> Any:
            report, took = command(fleet.env, *arguments)
            taken[rows, title] = took
            figures = (
                f"{took['seconds']:7.2f}{took['cpu']:7.2f}{rows / took['seconds']:9,.0f}{took['mb']:6.0f}"
            )
            print(f"{rows:8,} {title:<14}{figures}", flush=True)
            return report

        for rows in options.rows:
            run = ("run", "shop", write_tickets(folder / f"{rows}.csv", rows), "--no-wait")
            batch = timed(rows, "run", *run)
            assert batch["counts"] == {"queued": rows}
            assert timed(rows, "run again", *run) == batch
            timed(rows, "status", "status", batch["id"])
            assert timed(rows, "cancel", "cancel", batch["id"])["counts"] == {"cancelled": rows}
            assert timed(rows, "export", "export", batch["id"], "--out", folder / "out.csv")["rows"] == rows
    few, many = min(options.rows), max(options.rows)
    print(f"{many:,} rows accepted at {many / taken[many, 'run']['seconds']:,.0f} rows/s (target 5,000)")
    memory = (f"{taken[rows, 'run']['mb']:.0f} MB for {rows:,} rows" for rows in (few, many))
    print(f"Memory: {' and '.join(memory)} (target: flat)")


def throughput(options: argparse.Namespace, folder: Path) -> None:
    """The small benchmark, then the whole command: reading, loading, running and writing the results."""
    with running(Stepward, options.workers, 100) as trial:
        trial.throughput(300)
        rounds = [trial.throughput(options.flows) for _ in range(3)]
        rows, out = options.rows, folder / "out.jsonl"
        env, before = trial.system.setup.environment | trial.system.env, trial.cpu()
        _, took = command(env, "run", "tickets", write_tickets(folder / "in.csv", rows), "--out", out)
        spent = {name: cpu - before[name] for name, cpu in trial.cpu().items()} | {"producer": took["cpu"]}
        rounds += [trial.throughput(options.flows) for _ in range(3)]  # On both sides, as machines drift.
    small = {name: median(each[name] for each in rounds) for name in rounds[0]}
    cpu_ms = 1000 * sum(spent.values()) / rows
    with out.open() as results:
        for number, line in zip(range(rows), results, strict=True):
            assert flow.expected(flow.ticket(number)).items() <= json.loads(line).items()
    rate = rows / took["seconds"]
    print(f"small, {options.flows:,} flows: {small['flows_per_s']:.0f}/s, {small['cpu_ms']:.1f} CPU-ms each")
    print("  rounds:", *(f"{each['flows_per_s']:.0f}" for each in rounds))
    print(f"batch, {rows:,} rows: {rate:.0f}/s, {cpu_ms:.1f} CPU-ms each, command {took['mb']:.0f} MB")
    for name, cpu in spent.items():
        print(f"  {name}: {small[f'{name}_cpu_ms']:.2f} and {1000 * cpu / rows:.2f} CPU-ms")
    print(f"ratio {rate / small['flows_per_s']:.2f} (target 0.90), by CPU {small['cpu_ms'] / cpu_ms:.2f}")


def survive(fleet: Fleet, flow: str, path: Path, *flags: str) -> dict[str, Any]:
    """Run a file of messages, with the command interrupted and a worker killed. Returns the figures."""
    out = fleet.folder / f"{path.stem}.out.jsonl"
    run = ["batch", "run", flow, str(path), "--out", str(out), "--json", *flags]
    run += ["--map", "message=text", "--set", "account_id=acct_1001"]
    requests = fleet.gemini.requests
    requests.clear()

    def reach(share: float) -> None:
        def reached() -> bool:
            found = [each for each in fleet.client.batches.list(limit=1) if each.name == path.name]
            time.sleep(0.1)  # Counting reads every row.
            return bool(found) and found[0].done > share * found[0].rows

        until(reached, 900, fleet.log)

    worker = fleet.start_worker()
    first = fleet.spawn("-m", "stepward", *run)
    reach(0.05)
    worker.kill()
    first.send_signal(signal.SIGINT)
    assert first.wait(60) == 130, fleet.log()
    worker = fleet.start_worker()
    assert fleet.spawn("-m", "stepward", *run).wait(1800) == 0, fleet.log()
    worker.terminate()

    results = [json.loads(line) for line in out.read_text().splitlines()]
    (batch,) = (each for each in fleet.client.batches.list() if each.name == path.name)
    runs = fleet.client.runs.list(batch_id=batch.id, limit=2 * batch.rows)
    assert [row["row"] for row in results] == sorted({row["row"] for row in results})
    assert {row["run_id"] for row in results} == {each.id for each in runs}
    assert Counter(row["status"] for row in results) == batch.counts
    repeated = len(requests) - sum(each.model_calls for each in runs)
    return {"rows": len(results), "counts": batch.counts, "calls": len(requests), "repeated": repeated}


def interrupted(options: argparse.Namespace, folder: Path) -> None:
    with own_fleet(folder, "stepward.examples.billing", options.embedded, standin.script) as fleet:
        for path in options.files:
            print(path.name, survive(fleet, "billing", path.resolve(), "--set", "user_id=u_1001"), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parts = parser.add_subparsers(required=True)
    commands = {part: parts.add_parser(part.__name__) for part in (accept, throughput, interrupted)}
    for part, its in commands.items():
        its.set_defaults(part=part)
    commands[accept].add_argument("--rows", type=int, nargs="+", default=[10_000, 100_000])
    commands[throughput].add_argument("--rows", type=int, default=100_000)
    commands[throughput].add_argument("--flows", type=int, default=2000, help="in the small benchmark")
    commands[throughput].add_argument("--workers", type=int, default=2)
    commands[interrupted].add_argument("files", type=Path, nargs="+", help="each with a column named text")
    for part in (accept, interrupted):
        commands[part].add_argument("--embedded", action="store_true", help="SQLite, not PostgreSQL")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        options.part(options, Path(folder))


if __name__ == "__main__":
    main()
