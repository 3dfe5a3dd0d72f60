"""The flex tier: half the price, for calls that Google may keep waiting or turn away."""

import pytest

from stepward import Budget
from stepward.settings import Price
from stepward.testing import OfflineGemini, call, fault, raw
from stepward.workers.pricing import Prices
from tests.gemini.support import BACKENDS, MODEL, Switch, flow, pass_time, pauses, worker_and_client
from tests.support.shop import DONE, TICKET, shop

PRICES = {MODEL: Price(input=0, output=1000)}


def start(client, flow, rows=1):
    client.batches.create(flow, [TICKET] * rows, flex=True)


def outcomes(client):
    return [each for each in client.runs.list(limit=100) if each.batch_id]


@pytest.mark.parametrize("backend", BACKENDS)
def test_each_backend_is_asked_for_flex_in_its_own_way_at_half_price(tmp_path, backend):
    with (
        OfflineGemini(Switch(DONE.using(prompt=1000, output=100))) as gemini,
        worker_and_client(flow, tmp_path, base_url=gemini.url, **BACKENDS[backend]) as (worker, client),
    ):
        start(client, flow)
        worker.work()
        live = client.submit(flow, TICKET)
        worker.work()
        sent = [(each.tier, each.headers["x-server-timeout"]) for each in gemini.requests]
        assert sent == [("flex", "1200"), ("standard", "120")] and gemini.rejections == []
        assert live.outcome().usd == pytest.approx(Prices({}).cost(MODEL, 1000, 0, 100))
        assert outcomes(client)[0].usd == pytest.approx(live.outcome().usd / 2)


def test_a_call_that_was_served_as_standard_costs_the_full_price(play):
    candidate = {"content": {"parts": [{"text": '{"text": "Done."}'}]}}
    usage = {"candidatesTokenCount": 1000, "serviceTier": "standard"}
    h = play(flow, raw({"candidates": [candidate], "usageMetadata": usage}), prices=PRICES)
    start(h.client, flow)
    h.work()
    assert outcomes(h.client)[0].usd == pytest.approx(1)


def test_the_wait_at_google_meets_neither_the_usual_timeout_nor_the_time_budget(play):
    hurried = shop(budget=Budget(seconds=0.05))
    h = play(hurried, call("invented").after(0.1), DONE, model_timeout=0.05)
    start(h.client, hurried)
    h.work()
    assert outcomes(h.client)[0].status == "completed"


def test_a_dollar_limit_buys_twice_the_output(play):
    limited = shop(budget=Budget(usd=1.1))
    h = play(limited, Switch(), prices=PRICES)
    h.run(TICKET)
    start(h.client, limited)
    h.work()
    assert [each.body["generationConfig"]["maxOutputTokens"] for each in h.gemini.requests] == [1024, 2048]


def test_shed_flex_calls_wait_and_neither_stop_live_runs_nor_count_as_failing_alone(play):
    flex = Switch(fault(503))
    h = play(flow, lambda request: flex.turn if request.tier == "flex" else DONE)
    start(h.client, flow, 8)
    for _ in range(8):
        assert h.run(TICKET).status == "completed"
        h.advance(100)
    assert [pause.model for pause in pauses(h)] == [f"{MODEL} (flex)"]
    assert not any(each.status.settled for each in outcomes(h.client))
    flex.turn = DONE
    pass_time(h, 400, 100)
    assert [each.status for each in outcomes(h.client)] == ["completed"] * 8
