"""Requests and tokens a minute, the daily cap, the ramp after an outage, and who goes first."""

import asyncio
import random
from collections import Counter

import pytest

from stepward.errors import ConfigurationError
from stepward.models.migrations import migrate
from stepward.models.store import quotas, registry
from stepward.models.store.database import Database
from stepward.models.wakeups import Stream
from stepward.settings import Limit, Price
from stepward.testing import Harness
from stepward.workers import limits
from stepward.workers.allowance import Allowance
from stepward.workers.breaker import CALM, Breaker
from stepward.workers.gate import Gate, Pass
from stepward.workers.outages import Outage
from stepward.workers.spending import DAY, Spending
from tests.gemini.support import MODEL, Switch, flow, pass_time, pauses, reasons, statuses, submit
from tests.support.shop import DONE, TICKET, shop

DOLLAR_A_CALL = {MODEL: Price(input=0, output=1000)}
COSTLY = DONE.using(output=1000)


@pytest.fixture
def no_patience(monkeypatch):
    """A wait inside a step takes real time, which the harness's clock cannot skip."""
    monkeypatch.setattr(limits, "PATIENCE", 1.01)
    monkeypatch.setattr(limits, "_REFILL_EVERY", 0.01)


@pytest.mark.parametrize("limit", [1, 5, 19, 60, 1000])
def test_workers_together_stay_within_the_limit_in_every_minute_and_use_most_of_it(tmp_path, limit):
    migrate(database := Database(f"sqlite:///{tmp_path}/db"))
    chance, calls = random.Random(limit), []
    workers = [Allowance("model", limit, workers=3) for _ in range(3)]
    with database.write() as tx:
        for second in range(400):
            for turn, worker in enumerate(chance.sample(workers, 3)):
                tx._clock_offset = second + turn / 3
                queued = 0 if second < 100 else 1000  # Quiet at first, so that every store is full.
                worker.stock += worker.draw(tx, worker.wanted(queued))[0]
                if queued:
                    calls += [tx.now()] * int(worker.stock)
                    worker.stock = 0
    database.close()
    assert max(sum(start <= at < start + 59 for at in calls) for start in set(calls)) <= limit
    assert len(calls) >= 0.85 * 5 * limit


def test_a_worker_gives_up_stock_when_the_fleet_grows():
    with Harness(flow, limits={MODEL: Limit(requests=1200)}) as h:
        allowance = h.worker.engine.gateway._limits.gate(MODEL).requests
        h.work()
        assert allowance.stock == 60
        with h.database.write() as tx:
            for name in "abc":
                registry.beat(tx, name, 1, 0, {})
        h.work()
        assert allowance.stock == 15


def test_a_request_limit_paces_runs_and_loses_none(no_patience):
    with Harness(flow, Switch(), limits={MODEL: Limit(requests=2)}) as h:
        runs = submit(h, 4)
        h.work()
        assert len(h.gemini.requests) == 1
        for made in (2, 3, 4):
            h.advance(40)
            assert len(h.gemini.requests) == made
        assert statuses(runs) == {"completed": 4} and pauses(h) == []


def test_a_token_limit_goes_by_what_gemini_counted(no_patience):
    with Harness(flow, Switch(DONE.using(prompt=1500)), limits={MODEL: Limit(tokens=1000)}) as h:
        assert h.run(TICKET).status == "completed"  # Larger than the limit, and it still gets its turn.
        assert not h.run(TICKET).status.settled
        pass_time(h, 30, 3)
        assert len(h.gemini.requests) == 1
        pass_time(h, 120, 3)
        assert h.resume().status == "completed"


def test_a_limit_on_one_model_holds_no_other():
    with Harness(flow, Switch(), limits={"gemini-4-neon": Limit(requests=1)}) as h:
        assert [h.run(TICKET).status for _ in range(3)] == ["completed"] * 3


def test_the_daily_cap_outlasts_a_restart_and_ends_at_midnight():
    with Harness(flow, Switch(COSTLY), daily_usd=2, prices=DOLLAR_A_CALL) as h:
        with h.database.read() as tx:
            h.database.clock_offset = DAY - tx.now() % DAY + 3600
        assert [h.run(TICKET).status.settled for _ in range(3)] == [True, True, False]
        h.deploy(flow)
        assert not h.advance(20 * 3600).status.settled
        (pause,) = pauses(h)
        assert (pause.model, pause.reason, pause.until.hour) == ("*", "daily_spend", 0)
        assert "$2" in pause.message
        assert h.advance(4 * 3600).status == "completed" and reasons(h) == []


def test_a_worker_that_stops_reports_its_last_spend():
    with Harness(flow, Switch(COSTLY), daily_usd=1, prices=DOLLAR_A_CALL) as h:
        engine = h.worker.engine
        engine.call(engine.step(submit(h, 1)[0].id))  # Without the sweep that would report it.
        h.worker.close()
        h._workers.clear()
        with h.database.read() as tx:
            assert quotas.spent(tx, tx.now()) == pytest.approx(1)


def test_batches_leave_the_last_of_the_daily_cap_to_live_runs():
    spending = Spending(10)
    spending.unreported = 9.5
    assert spending.pause(0, batch=False) is None
    assert spending.pause(0, batch=True).reason == "daily_spend_batch"


def test_a_daily_cap_needs_every_price():
    with pytest.raises(ConfigurationError, match=r"STEPWARD_DAILY_USD.*gemini-unheard-of"):
        Harness(shop(model="gemini-unheard-of"), daily_usd=5)


def test_after_a_429_there_is_a_silence_then_one_probe_then_a_ramp():
    breaker = Breaker(MODEL)
    breaker.in_flight = 40
    breaker.failed(0, "run", Outage("rate_limited", "", 30), now=0)
    breaker.succeeded(0, now=1)  # It left before the 429, so it proves nothing.
    breaker.in_flight = 0
    assert breaker.room(29) == 0
    rounds = []
    for _ in range(8):
        rounds.append(int(breaker.room(30)))
        for _ in range(rounds[-1]):
            breaker.succeeded(breaker.era, now=30)
    assert rounds == [1, 2, 4, 8, 16, 23, 28, 35]
    breaker.calm_down(31 + CALM)
    assert breaker.room(31 + CALM) > 5000


def test_scattered_errors_stop_nobody_and_a_run_of_them_does():
    breaker, down = Breaker(MODEL), Outage("model_unavailable", "")
    for number in range(20):
        breaker.failed(0, f"run {number}", down, now=0)
        breaker.succeeded(0, now=0)
    for number in range(5):
        assert breaker.pause is None
        breaker.failed(0, f"run {number}", down, now=0)
    assert breaker.pause.shared


@pytest.mark.parametrize(("reason", "goes_on"), [("model_unavailable", True), ("rate_limited", False)])
def test_a_worker_behind_a_broken_proxy_stops_the_others_only_once(reason, goes_on):
    sick, well, outage = Breaker(MODEL), Breaker(MODEL), Outage(reason, "", 30)
    for number in range(5):
        sick.failed(0, f"run {number}", outage, now=100)
    well.hear(sick.pause, now=101)
    assert well.room(129) == 0 and well.room(130) == 1
    probe = well.era
    sick.failed(sick.era, "run", outage, now=130)
    well.hear(sick.pause, now=131)
    well.succeeded(probe, now=132)
    sick.failed(sick.era, "run", outage, now=160)
    well.hear(sick.pause, now=161)
    assert (well.room(162) > 0) is goes_on


def served(*waiting):
    """The order in which these streams' calls go when the quota comes one call at a time."""

    async def serve():
        gate, order = Gate(MODEL, Limit(requests=60), 1000), []

        async def wait(stream, started):
            await gate.queue(Pass(gate.standard, 1), stream, started, 0, 60)
            order.append((stream, started))

        tasks = [asyncio.create_task(wait(*each)) for each in waiting]
        await asyncio.sleep(0)
        for _ in waiting:
            gate.requests.stock = 1
            gate.advance(0)
        await asyncio.gather(*tasks)
        return order

    return asyncio.run(serve())


def stream(lane, tenant="default"):
    return Stream(lane, "shop", "", tenant)


def test_live_runs_go_first_and_a_batch_still_advances():
    order = served(*[(stream("batch"), False)] * 50, *[(stream("live"), False)] * 50)
    assert order[0][0].lane == "live"
    assert Counter(each.lane for each, _ in order[:50]) == {"live": 45, "batch": 5}


def test_a_flood_takes_turns_with_other_tenants():
    order = served(*[(stream("live", "flood"), False)] * 50, *[(stream("live", "quiet"), False)] * 3)
    assert [each.tenant for each, _ in order[:6]] == ["flood", "quiet"] * 3


def test_a_run_under_way_goes_before_new_ones():
    order = served(*[(stream("batch"), False)] * 5, (stream("batch"), True))
    assert order[0][1] is True
