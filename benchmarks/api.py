"""One `stepward serve` process over a large history: lists, waiting clients and submissions.

python -m benchmarks.api [--runs 100000] [--reviews 10000] [--sqlite] [--only lists|waiting|submissions]
"""

import argparse
import asyncio
import re
import resource
import statistics
import tempfile
import time
from contextlib import ExitStack

import aiohttp
import psutil
import uvloop

from benchmarks.meters import cpu_seconds
from benchmarks.seed import seed
from stepward import Submission
from stepward.producers.api.runs import KEEPALIVE
from stepward.testing import answer
from tests.support.fleet import Fleet
from tests.support.servers import Postgres, Redis
from tests.support.waiting import until

TICKET = {"account_id": "acct_1", "message": "I was charged twice for the Team plan. Please refund one."}
# Filters that match nothing are the slowest, since they read to the end.
LISTS = """runs runs?limit=500 runs?status=in_review runs?status=failed runs?reason=none runs?key=none
    runs?flow=none runs?text=none runs?until=2020-01-01T00:00Z runs?since=2999-01-01T00:00Z
    runs?tenant=tenant-1&status=failed reviews reviews?limit=500 reviews?queue=finance reviews?queue=none
    reviews?decided=true reviews?decided=true&queue=none reviews?tenant=tenant-1 batches releases deliveries
    stats stats?since=24h&every=hour fleet ../metrics"""


async def lists(http, fleet, server, options):
    run, review = fleet.client.runs.list(limit=1)[0].id, fleet.client.reviews.list(limit=1)[0].id
    took = {}
    for path in (*LISTS.split(), f"runs/{run}", f"runs/{run}/trace", f"reviews/{review}"):
        times = []
        for _ in range(5):
            started = time.perf_counter()
            async with http.get(path) as response:
                await response.read()
            times.append((time.perf_counter() - started) * 1000)
        took[path] = statistics.median(times)
        shown = path.replace(run, "ID").replace(review, "ID")
        print(f"  {shown:<40}{took[path]:7.1f} ms{max(times):7.0f} at worst")
    print(f"Lists: the slowest median is {max(took.values()):.0f} ms (target: under 200)")


def _database_load(fleet):
    """The server's connections, and all statements so far."""
    with fleet.database.read() as tx:
        tx.run("CREATE EXTENSION IF NOT EXISTS pg_stat_statements")
        return tx.tuples(
            """SELECT (SELECT count(*) FROM pg_stat_activity WHERE application_name = 'serve'),
            sum(calls) FROM pg_stat_statements"""
        )[0]


async def waiting(http, fleet, server, options):
    """Half wait for the outcome and half follow the events, each on a run of its own."""

    async def get(path):
        async with http.get(path) as response:
            return '"status":"completed"' in await response.text()

    runs = fleet.client.submit_many("support", [TICKET] * options.waiting)
    paths = (f"runs/{run.id}{'/events' if n % 2 else '?wait=120'}" for n, run in enumerate(runs))
    answers, process = asyncio.gather(*map(get, paths)), psutil.Process(server.pid)
    await asyncio.to_thread(until, lambda: process.num_fds() > len(runs), 60)
    await asyncio.sleep(4)  # A new waiter is looked at more often.
    postgres, seconds = fleet.database.postgres, KEEPALIVE  # Each stream checks its token once in this time.
    before, cpu = postgres and _database_load(fleet), cpu_seconds([server.pid])
    await asyncio.sleep(seconds)
    share = (cpu_seconds([server.pid]) - cpu) / seconds
    held = f"{process.num_threads()} threads, {process.memory_info().rss >> 20} MiB, {share:.0%} of a core"
    if postgres:
        connections, queries = _database_load(fleet)
        held += f", {connections} database connections, {(queries - before[1]) / seconds:.0f} queries/s"
    worker = await asyncio.to_thread(fleet.start_worker)
    print(f"Waiting: {len(runs):,} clients held with {held}; {sum(await answers):,} got their answer")
    worker.terminate()
    worker.wait()


async def submissions(http, fleet, server, options):
    numbers, times = iter(range(options.submissions)), []

    async def producer():
        for number in numbers:
            key, started = {"Idempotency-Key": f"zd-{number}"}, time.perf_counter()
            async with http.post("flows/support/runs", json={"input": TICKET}, headers=key) as response:
                await response.read()
            times.append((time.perf_counter() - started) * 1000)

    started, cpu = time.perf_counter(), cpu_seconds([server.pid])
    await asyncio.gather(*(producer() for _ in range(options.producers)))
    rate = len(times) / (time.perf_counter() - started)
    cpu_ms = (cpu_seconds([server.pid]) - cpu) * 1000 / len(times)
    with fleet.database.read() as tx:
        assert tx.value("SELECT count(*) FROM stepward_runs WHERE key LIKE 'zd-%'") == options.submissions
    cuts = statistics.quantiles(times, n=100)
    print(
        f"Submissions: {rate:,.0f} a second from {options.producers} connections (target: 500), "
        f"p50 {cuts[49]:.0f} ms, p99 {cuts[98]:.0f} ms, {cpu_ms:.2f} ms of the server's CPU each"
    )
    started = time.perf_counter()
    for number in range(200):
        fleet.client.submit("support", TICKET, key=f"one-{number}")
    middle = time.perf_counter()
    fleet.client.submit_many("support", [Submission(TICKET, key=f"many-{n}") for n in range(2000)])
    many = 2000 / (time.perf_counter() - middle)
    print(f"  In Python, on one thread: submit {200 / (middle - started):,.0f}/s, submit_many {many:,.0f}/s")


PARTS = {part.__name__: part for part in (lists, waiting, submissions)}


async def measure(fleet, options):
    token = fleet.client.tokens.create("benchmark", role="admin").secret
    server = fleet.spawn("-m", "stepward", "serve", "--port", "0", env={"PGAPPNAME": "serve"})
    url = until(lambda: re.search(r"Serving on (http://[\d.:]+)", fleet.log()), 60, fleet.log)[1]
    async with aiohttp.ClientSession(
        f"{url}/v1/",
        headers={"Authorization": f"Bearer {token}"},
        connector=aiohttp.TCPConnector(limit=0),
        raise_for_status=True,
    ) as http:
        for name in options.only or PARTS:
            await PARTS[name](http, fleet, server, options)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--reviews", type=int, default=10_000)
    parser.add_argument("--waiting", type=int, default=1000, help="clients that wait at once")
    parser.add_argument("--submissions", type=int, default=5000)
    parser.add_argument("--producers", type=int, default=50, help="connections that submit at once")
    parser.add_argument("--sqlite", action="store_true", help="the embedded default, not PostgreSQL")
    parser.add_argument("--only", nargs="+", choices=PARTS)
    options = parser.parse_args()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, options.waiting + 200), hard))
    with ExitStack() as stack:
        enter = stack.enter_context
        servers = {}
        if not options.sqlite:
            servers["postgres"] = enter(Postgres(shared_preload_libraries="pg_stat_statements"))
            servers["redis"] = enter(Redis())
        folder, done = enter(tempfile.TemporaryDirectory()), answer(text="Done.")
        fleet = enter(Fleet(folder, "benchmarks.seed", lambda _: done, record=False, **servers))
        seed(fleet.settings.database, options.runs, options.reviews, tenants=5)
        print(f"{fleet.database.url.drivername}: {options.runs:,} runs, {options.reviews:,} open reviews")
        uvloop.run(measure(fleet, options))


if __name__ == "__main__":
    main()
