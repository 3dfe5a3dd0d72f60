"""What the broker and the database are asked to hold."""

import threading

import redis

from benchmarks.faults import app
from stepward import Client
from stepward.models.store import runs
from stepward.producers.backend import Backend
from stepward.testing import fault
from tests.support.waiting import until


def test_waiting_holds_no_connection_worker_or_message(open_site):
    site = open_site(concurrency=40)
    fleet, gate, play = site.fleet, threading.Event(), app.model(site.world, 0)
    fleet.gemini.script = lambda request: play(request).when(gate)
    site.start_workers(1)
    queue = site.client.backend.broker

    # A long backlog waits in the database, and 40 model calls are in flight on a pool of ten.
    backlog = site.client.submit_many(app.STORM, [{"name": f"t{n}", "account": "a"} for n in range(2000)])
    until(lambda: len(site.world.marks()) == 40, 60)
    assert queue.depth("live.storm") <= 40
    with fleet.database.read() as tx:
        assert tx.value("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()") <= 20
    assert site.client.erase(subject="a").runs == len(backlog)
    gate.set()

    # A message that is not ours, and a full Redis.
    with redis.Redis.from_url(site.redis.url) as server:
        for garbage in ("{not json", "[]", "7", "null", "{}", '{"properties": 1}', b"\xff"):
            server.lpush(f"{fleet.settings.broker_prefix}live.storm", garbage)
        server.config_set("maxmemory", 1)
        accepted = site.submit("full")
        server.config_set("maxmemory", 0)
    assert accepted.wait(90).status == "completed", fleet.log()

    # A wake-up is published only once another connection can see its row.
    def look(wakeups):
        with fleet.database.read() as tx:
            seen.extend(runs.jobs(tx, [wakeup.run_id for wakeup in wakeups]))
        queue.publish(wakeups)

    seen = []
    fleet.gemini.script = lambda request: fault(429, retry_delay=600)
    delayed = Client.on(Backend(fleet.settings, fleet.database, look)).submit(
        app.STORM, {"name": "delayed", "account": "b"}
    )
    assert seen == [delayed.id]

    # Its backoff is a time in a row.
    def parked():
        with fleet.database.read() as tx:
            return tx.value("SELECT NOT admitted AND due_at > :now FROM stepward_work")

    until(parked, 60)
    assert queue.depth("live.storm") == 0
