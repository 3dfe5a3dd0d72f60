"""Limits and outages on real workers, which share nothing but the database."""

import json
import time

import pytest

from stepward.testing import fault
from tests.gemini.support import BAD_KEY, Switch, reasons, stalls, statuses
from tests.support.fleet import Fleet
from tests.support.shop import DONE, SHOP, TICKET
from tests.support.waiting import until

LIMITED, BUSY = "gemini-limited", "gemini-busy"
LIMIT = 600
APP = f"""
from stepward import Contract, Flow
from tests.gemini.support import flow
from tests.support.shop import Reply, Ticket

limited = Flow(Contract("limited", input=Ticket, output=Reply), model="{LIMITED}", prompt="Help.")
busy = Flow(Contract("busy", input=Ticket, output=Reply), model="{BUSY}", prompt="Help.")
"""


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, postgres, redis):
    folder = tmp_path_factory.mktemp("fleet")
    (folder / "three_models.py").write_text(APP)
    limits = json.dumps({LIMITED: {"requests": LIMIT}})
    with Fleet(
        folder, "three_models", postgres=postgres, redis=redis, limits=limits, concurrency=20
    ) as fleet:
        for worker in [fleet.start_worker(env={"GEMINI_API_KEY": key}, wait=False) for key in "AB"]:
            fleet.wait_for_worker(worker)
        yield fleet


def key(request):
    return request.headers["x-goog-api-key"]


def complete(runs):
    return {run.wait(100).status for run in runs} == {"completed"}


def test_one_workers_bad_key_is_shown_stops_no_other_and_mends_by_itself(fleet):
    def round_of_runs():
        assert complete(fleet.client.submit_many(SHOP, [TICKET] * 25))
        return True

    fleet.gemini.script = lambda request: BAD_KEY if key(request) == "A" else DONE.after(0.05)
    until(lambda: round_of_runs() and "bad_key" in reasons(fleet), 100)
    assert any("bad_key" in check.detail for check in fleet.client.fleet.health())
    fleet.gemini.script = Switch(DONE.after(0.05))
    until(lambda: round_of_runs() and "bad_key" not in reasons(fleet), 100)


def test_a_429_on_one_worker_stops_the_other_for_that_model_only(fleet):
    calls = []

    def script(request):
        calls.append(request.model)
        return fault(429, retry_delay=3000) if calls == [BUSY] else DONE

    fleet.gemini.script = script
    fleet.client.submit("busy", TICKET)
    until(lambda: fleet.log().count(f"Calls to {BUSY} are held back") == 2, message=fleet.log)
    runs = fleet.client.submit_many("busy", [TICKET] * 20)
    until(lambda: all(map(stalls, runs)), 100)
    assert complete(fleet.client.submit_many(SHOP, [TICKET] * 5))
    assert calls.count(BUSY) == 1 and fleet.client.reviews.list() == []


def test_two_workers_keep_one_limit_and_a_flood_leaves_room_for_another_tenant(fleet):
    calls = []

    def script(request):
        if request.model == LIMITED:
            calls.append((time.time(), key(request)))
        return DONE

    fleet.gemini.script = script
    began = time.time()
    flood = fleet.client.submit_many("limited", [TICKET] * 2000)
    until(lambda: len(calls) > LIMIT * 0.17, 100)
    quiet = fleet.client.for_tenant("quiet").submit_many("limited", [TICKET] * 5)
    other_model = fleet.client.submit_many(SHOP, [TICKET] * 5)
    assert complete([*quiet, *other_model])
    assert len(calls) < len(flood) / 2 and {who for _, who in calls} == {"A", "B"}
    for count, (at, _) in enumerate(list(calls)):
        assert count <= LIMIT * (0.15 + (at - began) / 60)  # A tenth, once each has heard of the other.
    assert "in_review" not in statuses(flood[:50])
