"""How long statistics take as history grows: `python -m benchmarks.stats --runs 10000 100000`."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from datetime import timedelta
from functools import partial

from benchmarks.seed import seed
from stepward import Client
from stepward.models.store.database import Database
from tests.support.servers import Postgres, Redis


def _milliseconds(work, repeats: int) -> float:
    took = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        took.append(time.perf_counter() - start)
    return statistics.median(took) * 1000


def _share_of_bytes(database: Database) -> float:
    with database.read() as tx:
        if tx.postgres:
            sql = """SELECT 1.0 * pg_total_relation_size('stepward_tallies')
                / pg_database_size(current_database())"""
        else:
            sql = """SELECT (SELECT sum(length(counts) + 150.0) FROM stepward_tallies)
                / page_count / page_size FROM pragma_page_count, pragma_page_size"""
        return float(tx.value(sql))


def measure(url: str, broker: str, runs: int, options: argparse.Namespace) -> None:
    with Client(url, broker) as client:
        database, start = client.backend.database, time.perf_counter()
        seed(database, runs, runs // 100, days=options.days, tenants=options.tenants)
        seconds, share = time.perf_counter() - start, _share_of_bytes(database)
        print(f"{database.url.drivername}, {runs:,} runs: seeded in {seconds:.1f} s, {share:.2%} tallies")
        command = [sys.executable, "-m", "stepward", "stats", "--since", "52w"]
        env = os.environ | {"STEPWARD_DATABASE_URL": url, "STEPWARD_BROKER_URL": broker}
        report = client.stats.report
        for name, work in {
            "everything": report,
            "the last 24h, to the second": partial(report, since="24h"),
            "the later half of the runs": partial(report, since=timedelta(days=options.days / 2)),
            "one tenant": client.for_tenant("default").stats.report,
            "24h by hour": partial(report, since="24h", every="hour"),
            "30d by day": partial(report, since="30d", every="day"),
            "stepward stats": partial(subprocess.run, command, env=env, check=True, capture_output=True),
        }.items():
            print(f"  {name:<30}{_milliseconds(work, options.repeats):8.1f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--days", type=float, default=30, help="Try 0.02 for a burst.")
    parser.add_argument("--tenants", type=int, default=5)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        postgres = stack.enter_context(Postgres(fsync=False))
        redis = stack.enter_context(Redis())
        for runs in options.runs:
            for url in (f"sqlite:///{folder}/{runs}.db", postgres.create_database()):
                measure(url, redis.url, runs, options)
