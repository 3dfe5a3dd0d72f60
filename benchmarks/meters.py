"""CPU time, memory and stored bytes."""

from collections.abc import Iterable
from contextlib import suppress

import psutil
import psycopg


def cpu_seconds(pids: Iterable[int]) -> float:
    """Sum over the processes and all their descendants, living or ended."""
    return sum(_family_seconds(psutil.Process(pid)) for pid in pids)


def _family_seconds(parent: psutil.Process) -> float:
    # An ended child's time moves to its parent's account. If that happens mid-count, count again.
    while True:
        with suppress(psutil.NoSuchProcess):
            before = parent.cpu_times()
            children = sum(map(_family_seconds, parent.children()))
            now = parent.cpu_times()
            ended = now.children_user + now.children_system
            if ended == before.children_user + before.children_system:
                return now.user + now.system + ended + children
        if not parent.is_running():
            raise psutil.NoSuchProcess(parent.pid)


def largest_rss(pids: Iterable[int]) -> int:
    return max(psutil.Process(pid).memory_info().rss for pid in pids)


def stored_bytes(database_url: str) -> int:
    """The size of every table with its indexes, compacted first so that dead rows count for nobody."""
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute("VACUUM FULL")
        query = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
        return int(connection.execute(query).fetchone()[0])
