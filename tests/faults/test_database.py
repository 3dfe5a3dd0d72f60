"""The database answers, but will not take a write, or not this one."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest
from sqlalchemy import create_engine

from stepward import Context, DatabaseUnavailable, read, write
from stepward.models.steps import Started
from stepward.models.store import checkpoints, leases
from stepward.models.store.checkpoints import Checkpoint
from stepward.testing import call, conversation
from stepward.workers.commits import Committer
from stepward.workers.sweeper import rescue
from tests.support.inline import inline
from tests.support.shop import DONE, SHOP, TICKET, Ticket, shop
from tests.support.waiting import until


def set_read_only(database, value):
    """As a hosted server does when its disk is nearly full, and a primary once it is demoted."""
    with psycopg.connect(database.url.set(database="postgres").render_as_string(), autocommit=True) as admin:
        name = database.url.database
        admin.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = {value}")
        if value:
            admin.execute(
                "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE datname = %s", [name]
            )


def claim(database, run_id, lease):
    with database.write() as tx:
        return checkpoints.commit(tx, [run_id], [], lease).claims[0]


def test_a_read_only_server_is_an_outage_and_loses_no_result(tmp_path, postgres, caplog):
    calls = []

    @read
    def look() -> str:
        """Look."""
        calls.append(1)
        set_read_only(site.database, True)
        return "found"

    with (
        inline([shop(look)], tmp_path, postgres, conversation(call("look"), DONE)) as site,
        ThreadPoolExecutor(1) as pool,
    ):
        run = site.client.submit(SHOP, TICKET)
        working = pool.submit(site.work)
        try:
            until(lambda: working.done() or "read-only transaction. Trying again" in caplog.text)
            with pytest.raises(DatabaseUnavailable, match="read-only"):
                site.client.submit(SHOP, TICKET)
        finally:
            set_read_only(site.database, False)
        working.result()
        assert (run.outcome().status, calls) == ("completed", [1])


def test_no_lease_expires_for_a_time_in_which_nobody_could_renew_it(tmp_path, postgres, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(rescue, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    with inline([shop()], tmp_path, postgres) as site:
        rescuer = rescue.Rescuer(site.work.__self__.engine, lambda queue: 1)

        def sweep(seconds):
            for _ in range(seconds):
                clock[0] += 1
                with suppress(DatabaseUnavailable):
                    rescuer()
            with site.database.read() as tx:
                return tx.value("SELECT crashes FROM stepward_work")

        sweep(20)
        claim(site.database, site.client.submit(SHOP, TICKET).id, lease=-1)
        set_read_only(site.database, True)
        sweep(20)
        set_read_only(site.database, False)
        assert (sweep(9), sweep(3)) == (0, 1)


def test_an_outage_just_before_a_write_is_not_a_crash(tmp_path, monkeypatch):
    hold_subject, paid = leases.hold_subject, []

    def fail_once(*_):
        monkeypatch.setattr(leases, "hold_subject", hold_subject)
        raise DatabaseUnavailable("It is restarting")

    @write
    def pay(ctx: Context[Ticket]) -> None:
        """Pay."""
        paid.append(1)

    monkeypatch.setattr(leases, "hold_subject", fail_once)
    with inline([shop(pay)], tmp_path, script=conversation(call("pay"), DONE)) as site:
        run = site.client.submit(SHOP, TICKET)
        site.work()
        assert (run.outcome().status, paid) == ("completed", [1])


@pytest.mark.parametrize(
    ("error", "rows", "failed"), [("query_canceled", 1, 0), ("program_limit_exceeded", 0, 8)]
)
def test_a_commit_that_is_too_large_does_not_stop_the_worker(tmp_path, postgres, error, rows, failed):
    with inline([shop()], tmp_path, postgres) as site:
        database = site.database
        claims = [claim(database, run.id, 60) for run in site.client.submit_many(SHOP, [TICKET] * 8)]
        with psycopg.connect(database.url.render_as_string()) as admin:
            admin.execute(f"""
                CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                    IF (SELECT count(*) FROM added) > {rows} THEN RAISE {error}; END IF; RETURN NULL; END $$;
                CREATE TRIGGER refuse AFTER INSERT ON stepward_steps
                    REFERENCING NEW TABLE AS added EXECUTE FUNCTION refuse()""")

        async def save_together():
            committer = Committer(database, 60, asyncio.get_running_loop(), lambda wakeups: None)
            saves = [committer.save(Checkpoint(each, 0, [Started(release="r")], "ready")) for each in claims]
            try:
                return await asyncio.wait_for(asyncio.gather(*saves, return_exceptions=True), 60)
            finally:
                committer.close()

        assert sum(isinstance(result, Exception) for result in asyncio.run(save_together())) == failed


def test_a_callers_open_transaction_holds_up_no_worker(tmp_path, postgres):
    with inline([shop()], tmp_path, postgres, lambda request: DONE) as site, ThreadPoolExecutor(1) as pool:
        first = site.client.submit(SHOP, TICKET)
        theirs = create_engine(site.database.url)
        with theirs.begin() as transaction:
            second = site.client.submit(SHOP, TICKET, follows=first.id, transaction=transaction)
            pool.submit(site.work).result(60)
            assert first.outcome().status == "completed"
        theirs.dispose()
        rescue.Rescuer(site.work.__self__.engine, lambda queue: 1)()
        site.work()
        assert second.outcome().status == "completed"
