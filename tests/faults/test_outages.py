"""The broker or the database is away, a step is slow, or the worker is told to stop."""

import threading
import time

import pytest

from benchmarks.faults import app
from stepward import DatabaseUnavailable
from tests.support.waiting import until


def test_a_worker_rides_out_each_outage_and_repeats_nothing(open_site):
    site = open_site()
    world = site.world
    site.start_workers(2)

    # A step that outlasts its lease several times over keeps it.
    slow = site.submit("slow", hold="read")
    until(lambda: world.is_held("slow"))
    held_at = time.monotonic()

    # Runs are accepted without a broker, and happen when it is back.
    site.redis.freeze()
    frozen = site.submit("redis-frozen")
    site.redis.kill()
    down = site.submit("redis-down")
    site.redis.start()
    assert [run.wait(90).status for run in (frozen, down)] == ["completed"] * 2

    # A reply that arrives while the database is down for longer than a lease is kept.
    gate, play = threading.Event(), app.model(world, 0)
    site.fleet.gemini.script = lambda request: play(request).when(gate)
    paid_for = site.submit("paid-for")
    until(lambda: world.marks()["paid-for", "model0"])
    site.postgres.freeze()
    with pytest.raises(DatabaseUnavailable, match="cannot be reached"):
        site.submit("refused")
    site.postgres.kill()
    gate.set()
    with pytest.raises(DatabaseUnavailable, match="cannot be reached"):
        site.submit("refused")
    site.postgres.start()
    assert paid_for.wait(90).status == "completed"

    until(lambda: time.monotonic() > held_at + 9)
    world.release("slow")
    assert slow.wait(60).status == "completed"
    assert {call for call, marks in world.marks().items() if len(marks) > 1} == set()
    assert site.audit() == []


def test_sigterm_finishes_what_it_can_and_gives_back_the_rest_with_redis_frozen(open_site):
    site = open_site(lease_seconds=600, shutdown_grace=4)  # Nothing here may wait for a lease.
    site.fleet.env |= {"STEPWARD_APP": "tests.faults.closing", "GEMINI_API_KEY": "1"}
    (worker,) = site.start_workers(1)
    site.submit("finishes", hold="after", mode="plain")
    site.submit("hangs", hold="read")
    until(lambda: site.world.is_held("finishes") and site.world.is_held("hangs"))
    site.redis.freeze()
    worker.terminate()
    site.world.release("finishes")
    assert worker.wait(60) == 0
    site.redis.thaw()
    (second,) = site.start_workers(1)
    assert site.finish(60) == {}
    second.terminate()
    assert second.wait(60) == 0
    assert site.audit() == []
    assert [len(site.world.marks()[name, "read"]) for name in ("finishes", "hangs")] == [1, 2]

    # With Redis frozen or not, a worker closes its lifespans and reports what it spent last.
    assert "Traceback" not in site.fleet.log()
    assert len(list(site.world.folder.glob("closed.*"))) == 2
    with site.fleet.database.read() as tx:
        spent = tx.value("SELECT sum(usd) FROM stepward_spend")
        assert spent == pytest.approx(tx.value("SELECT sum(usd) FROM stepward_runs"))


def test_the_file_broker_serves_a_machine_without_redis_and_the_audit_is_not_blind(open_site):
    site = open_site(embedded=True, env={"PATH": ""})
    site.start_workers(2)
    assert (site.world.folder / "home/stepward-broker/kind").read_text() == "files"
    for number in range(30):
        site.submit(f"t{number}")
    assert site.finish(90) == {}
    assert site.audit() == []

    site.world.pay("t0")
    site.world.mark("t0", "model1")
    assert site.audit() == [
        "t0 was paid 2 times, and says {'refunded': True}",
        "t0: model1 was repeated after its checkpoint",
    ]
