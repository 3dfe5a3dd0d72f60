"""Time every page of the console over a large history: `python -m benchmarks.console [--postgres]`.

It asks a real `stepward serve` over HTTP, as an admin of every tenant, who sees the most.
"""

import argparse
import re
import socket
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, suppress

import httpx

from benchmarks.seed import seed
from tests.support.fleet import Fleet
from tests.support.servers import Postgres, Redis
from tests.support.waiting import until

TARGET_MS = 200


def pages(client, rows: int) -> dict[str, str]:
    item, run = client.reviews.list(queue="finance", limit=1)[0], client.runs.list(limit=1)[0]
    tickets = ({"account_id": f"acct_{n}", "message": "When is my next payment due?"} for n in range(rows))
    batch = client.batches.create("support", tickets, name="backlog")
    client.batches.pause(batch.id)
    return {
        "inbox": "/reviews",
        "inbox, one queue": "/reviews?queue=finance",
        "recently decided": "/reviews/decided",
        "review": f"/reviews/{item.id}",
        "runs": "/runs",
        "runs, a filter with no match": "/runs?status=failed&period=24h",
        "runs, a search": "/runs?text=reseller",
        "runs, a search with no match": "/runs?text=zebra",
        "run": f"/runs/{run.id}",
        "overview, 24 hours": "/overview?period=24h",
        "overview, 7 days": "/overview",
        "overview, 30 days": "/overview?period=30d",
        "batches": "/batches",
        "batch": f"/batches/{batch.id}",
        "releases": "/releases",
        "release": "/releases/support/v2",
    }


def signed_in(http: httpx.Client, link: str) -> bool:
    with suppress(httpx.ConnectError):
        return http.get(link).status_code == 303
    return False


def report(name: str, responses: list[httpx.Response], status: int) -> float:
    assert {each.status_code for each in responses} == {status}, (name, responses[0].text)
    times = [each.elapsed.total_seconds() * 1000 for each in responses]
    print(f"{name:<32}{statistics.median(times):>10.0f}{max(times):>10.0f}")
    return statistics.median(times)


def main(runs: int, reviews: int, batch: int, repeats: int, postgres: bool) -> bool:
    with ExitStack() as exits:
        servers = {"postgres": Postgres(), "redis": Redis()} if postgres else {}
        servers = {name: exits.enter_context(server) for name, server in servers.items()}
        folder = exits.enter_context(tempfile.TemporaryDirectory())
        fleet = exits.enter_context(Fleet(folder, "benchmarks.seed", **servers))
        started = time.monotonic()
        seed(fleet.database, runs, reviews)
        paths = pages(fleet.client, batch)
        print(
            f"{runs:,} runs, {reviews:,} open reviews and a batch of {batch:,} on "
            f"{'PostgreSQL' if postgres else 'SQLite'}, stored in {time.monotonic() - started:.0f} s"
        )
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        fleet.spawn("-m", "stepward", "serve", "--port", str(port))
        url = f"http://127.0.0.1:{port}"
        http = exits.enter_context(httpx.Client(base_url=url, trust_env=False, timeout=60))
        link = fleet.client.tokens.sign_in_link(url, "benchmark")
        until(lambda: signed_in(http, link), 90, fleet.log)

        print(f"{'ms':<32}{'median':>10}{'slowest':>10}")
        medians = [
            report(name, [http.get(path) for _ in range(repeats)], 200) for name, path in paths.items()
        ]
        decisions = []
        for item in fleet.client.reviews.list(queue="finance", limit=repeats):
            form = dict(re.findall(r'name="(csrf|seen)" value="(\w+)"', http.get(f"/reviews/{item.id}").text))
            decisions.append(http.post(f"/reviews/{item.id}", data=form | {"action": "approve"}))
        medians.append(report("approve, and claim the next", decisions, 303))
    print(f"The slowest median is {max(medians):.0f} ms, and the target is under {TARGET_MS} ms.")
    return max(medians) < TARGET_MS


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--reviews", type=int, default=10_000)
    parser.add_argument("--batch", type=int, default=5000, help="Rows in the one batch.")
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("--postgres", action="store_true", help="On a private PostgreSQL and Redis.")
    sys.exit(not main(**vars(parser.parse_args())))
