"""Limits and outages on real workers, which share nothing but the database."""

import json
import time

import pytest

from stepward.testing import fault
from tests.gemini.support import BAD_KEY, MODEL, Switch, reasons, stalls, statuses
from tests.support.fleet import Fleet
from tests.support.shop import DONE, SHOP, TICKET
from tests.support.waiting import until

LIMITED = "gemini-limited"
LIMIT = 600
APP = f"""
from stepward import Contract, Flow
from tests.gemini.support import flow
from tests.support.shop import Reply, Ticket

limited = Flow(Contract("limited", input=Ticket, output=Reply), model="{LIMITED}", prompt="Help.")
"""


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, postgres, redis):
    folder = tmp_path_factory.mktemp("fleet")
    (folder / "two_models.py").write_text(APP)
    limits = json.dumps({LIMITED: {"requests": LIMIT}})
    with Fleet(folder, "two_models", postgres=postgres, redis=redis, limits=limits, concurrency=20) as fleet:
        for worker in [fleet.start_worker(env={"GEMINI_API_KEY": key}, wait=False) for key in "AB"]:
            fleet.wait_for_worker(worker)
        yield fleet


def key(request):
    return request.headers["x-goog-api-key"]


def complete(runs):
    return {run.wait(100).status for run in runs} == {"completed"}


def test_one_workers_bad_key_is_shown_stops_no_other_and_mends_by_itself(fleet):
    fleet.gemini.script = lambda request: BAD_KEY if key(request) == "A" else DONE.after(0.05)
    until(lambda: complete(fleet.client.submit_many(SHOP, [TICKET] * 40)) and reasons(fleet) == ["bad_key"])
    assert "bad_key" in fleet.cli("doctor", "--json", check=False).stdout
    fleet.gemini.script = Switch(DONE.after(0.05))
    until(lambda: complete(fleet.client.submit_many(SHOP, [TICKET] * 40)) and reasons(fleet) == [], 100)


def test_a_429_on_one_worker_stops_the_other(fleet):
    fleet.gemini.script = Switch(fault(429, retry_delay=4))
    first = fleet.client.submit(SHOP, TICKET)
    until(lambda: reasons(fleet) == ["rate_limited"])
    fleet.gemini.script = Switch()
    until(lambda: stalls(first))
    time.sleep(2)  # Workers listen every second. Too short a sleep is what this would then show.
    runs = fleet.client.submit_many(SHOP, [TICKET] * 40)
    assert complete([first, *runs])
    assert fleet.client.reviews.list() == []
    until(lambda: complete([fleet.client.submit(SHOP, TICKET)]) and reasons(fleet) == [], 100)


def test_two_workers_keep_one_limit_and_a_flood_leaves_room_for_another_tenant(fleet):
    calls = []

    def script(request):
        if request.model == LIMITED:
            calls.append((time.time(), key(request)))
        return DONE

    fleet.gemini.script = script
    began = time.time()
    flood = fleet.client.submit_many("limited", [TICKET] * 2000)
    until(lambda: len(calls) > LIMIT * 0.12, 100)
    quiet = fleet.client.for_tenant("quiet").submit_many("limited", [TICKET] * 5)
    other_model = fleet.client.submit_many(SHOP, [TICKET] * 5)
    assert complete([*quiet, *other_model])
    assert len(calls) < len(flood) / 2 and {who for _, who in calls} == {"A", "B"}
    for count, (at, _) in enumerate(list(calls)):
        assert count <= LIMIT * (0.1 + (at - began) / 60)
    assert MODEL != LIMITED and "in_review" not in statuses(flood[:50])
