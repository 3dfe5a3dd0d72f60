"""How long each kind of fault is felt, in seconds, at default settings."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from benchmarks.faults.site import Site
from stepward import DatabaseUnavailable
from tests.support.waiting import until

RUNS = 60


def seconds(action: Callable[[], object]) -> float:
    started = time.monotonic()
    action()
    return time.monotonic() - started


def hold_runs(site: Site, prefix: str) -> list[str]:
    names = [f"{prefix}{number}" for number in range(RUNS)]
    for name in names:
        site.submit(name, hold="read")
    until(lambda: all(map(site.world.is_held, names)), 60)
    return names


def moved_on(site: Site, names: list[str]) -> None:
    until(lambda: (marks := site.world.marks()) and all(len(marks[name, "read"]) > 1 for name in names), 120)


def refused(site: Site) -> None:
    with suppress(DatabaseUnavailable):
        site.submit("refused")
        raise AssertionError("A run was accepted without a database")


def measure() -> Iterator[tuple[str, float]]:
    with Site() as site:
        (first,) = site.start_workers(1)
        names = hold_runs(site, "killed")
        (second,) = site.start_workers(1)
        time.sleep(10)  # A worker expires no lease until it has been up for one.
        first.kill()
        yield "kill -9: all its runs are moving on another worker", seconds(lambda: moved_on(site, names))
        site.finish(60)

        for fault, mend in ((site.redis.kill, site.redis.start), (site.redis.freeze, site.redis.thaw)):
            fault()
            slowest = max(seconds(lambda: site.submit(f"r{len(site.tickets)}")) for _ in range(20))
            yield f"Redis {fault.__name__}: slowest submit", slowest
            time.sleep(5)
            mend()
            yield (
                f"Redis {fault.__name__}: those runs end, from its return",
                seconds(lambda: site.finish(120)),
            )

        database = site.postgres
        for fault, mend in ((database.kill, database.start), (database.freeze, database.thaw)):
            site.finish(60)
            fault()
            yield f"PostgreSQL {fault.__name__}: submit raises", seconds(lambda: refused(site))
            mend()

        site.finish(60)
        hold_runs(site, "stopped")
        site.redis.freeze()
        second.terminate()
        yield "SIGTERM with Redis frozen and hung tools: exit (grace 20)", seconds(lambda: second.wait(60))
        site.redis.thaw()
        site.start_workers(1)
        site.finish(60)
        assert not site.audit()
