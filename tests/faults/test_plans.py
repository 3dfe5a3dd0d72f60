"""The work table swings between empty and huge, so PostgreSQL's statistics about it are often wrong."""

from contextlib import closing

import pytest

from stepward.models.migrations import migrate
from stepward.models.runs import Job, Request
from stepward.models.steps import Started
from stepward.models.store import admission, checkpoints, leases, registry, runs
from stepward.models.store.checkpoints import Checkpoint
from stepward.models.store.database import Database
from stepward.models.wakeups import Stream

BACKLOG = 3000
READ = """SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'stepward_work'"""


@pytest.mark.parametrize("last_seen", ["never", "empty", "full"])
def test_a_step_does_not_read_the_backlog(postgres, last_seen):
    def fill(prefix):
        jobs = [
            Job(id=f"{prefix}{n}", tenant="t", flow="f", input={}, request=Request()) for n in range(BACKLOG)
        ]
        with database.write() as tx:
            runs.insert(tx, jobs, {Stream.of(jobs[0]): 6})
        return [job.id for job in jobs[:6]]

    def frugal(operation, *arguments):
        with database.write(by_index=True) as tx:
            before = tx.value(READ)
            result = operation(tx, *arguments)
            assert tx.value(READ) - before < BACKLOG / 10
        return result

    with closing(Database(postgres.create_database())) as database:
        migrate(database)
        with database.read() as tx:
            tx.run("ALTER TABLE stepward_work SET (autovacuum_enabled = false)")
            if last_seen == "empty":
                fill("old")
                tx.run("DELETE FROM stepward_work")
                tx.run("ANALYZE stepward_work")
            ids = fill("new")
            registry.beat(tx, "worker", 10, 0, {"f": "r"})
            if last_seen == "full":
                tx.run("ANALYZE stepward_work")

        claims = frugal(checkpoints.commit, ids[:4], [], 60).claims
        saves = [Checkpoint(claim, 0, [Started(release="r")], "ready") for claim in claims[:2]]
        assert frugal(checkpoints.commit, [], saves, 60).saved == ["saved"] * 2
        assert sorted(frugal(leases.renew, {each.job.id: each.fence for each in claims}, -1)) == ids[2:4]
        assert len(frugal(leases.expire, ids)) == 2
        assert len(frugal(leases.republish, ids, -1)) == 6
        assert frugal(admission.admit, [claims[0].stream], {})
