"""Gemini's trouble is not a run's fault: runs wait, and go on when it is over."""

import pytest

from stepward import Unavailable, read
from stepward.testing import Harness, OfflineGemini, call, conversation, drop, fault, finish, hang, raw
from stepward.workers.outages import classify
from tests.gemini.support import (
    BAD_KEY,
    DAILY,
    MODEL,
    Switch,
    claims,
    flow,
    pass_time,
    pauses,
    reasons,
    stalls,
    statuses,
    submit,
)
from tests.support.shop import DONE, TICKET, shop


@pytest.mark.parametrize(
    ("turn", "reason", "shared"),
    [
        (BAD_KEY, "bad_key", False),
        (fault(401), "bad_key", False),
        (fault(402), "credit_spent", False),
        (fault(429, "Your prepayment credits are depleted."), "credit_spent", False),
        (fault(429, "Quota exceeded for metric: requests, limit: 0"), "access_denied", False),
        (fault(403, reason="SERVICE_DISABLED"), "access_denied", False),
        (fault(404), "unknown_model", False),
        (DAILY, "daily_quota", False),
        (finish("PUP_LIMITED_DISABLED"), "account_restricted", False),
        (drop(), "model_unreachable", False),
        (fault(429), "rate_limited", True),
        (fault(503), "model_unavailable", True),
        (raw("<html>Sign in to the proxy</html>"), "model_unavailable", True),
    ],
)
def test_runs_wait_with_a_visible_reason_and_go_on_once_it_is_mended(turn, reason, shared):
    with Harness(flow, gemini := Switch(turn)) as h:
        runs = submit(h, 12)
        h.work()
        pass_time(h, 800, 100)
        assert [(each.model, each.reason, each.shared) for each in pauses(h)] == [(MODEL, reason, shared)]
        assert len(h.gemini.requests) <= 12 + 8  # One probe each time that the clock moved.
        assert h.reviews.list() == [] and not any(status.settled for status in statuses(runs))

        gemini.turn = DONE
        h.advance(3600)
        pass_time(h, 200, 40)
        assert statuses(runs) == {"completed": 12} and pauses(h) == []
        assert {run.outcome().model_calls for run in runs} == {1}


def test_a_gemini_that_hangs_is_an_outage():
    with Harness(flow, gemini := Switch(hang()), model_timeout=0.05) as h:
        runs = submit(h, 8)
        h.work()
        pass_time(h, 800, 100)
        assert reasons(h) == ["model_timeout"] and h.reviews.list() == []
        gemini.turn = DONE
        h.settings = h.settings.model_copy(update={"model_timeout": 60})
        h.deploy(flow)
        pass_time(h, 400, 100)
        assert statuses(runs) == {"completed": 8}


def test_an_unavailable_tool_is_an_outage():
    up = []

    @read
    def lookup() -> str:
        """Look it up."""
        if not up:
            raise Unavailable("The ledger is down.")
        return "found"

    with Harness(shop(lookup), conversation(call("lookup"), DONE)) as h:
        runs = submit(h, 8)
        pass_time(h, 1000, 100)
        assert h.reviews.list() == [] and len(h.gemini.requests) == 8
        up.append(True)
        h.advance(100)
        assert statuses(runs) == {"completed": 8}


def test_a_deadline_takes_a_waiting_run_to_a_person():
    with Harness(flow, Switch(BAD_KEY)) as h:
        patient = submit(h, 1)[0]
        assert not h.run(TICKET, deadline=300).status.settled
        pass_time(h, 360, 60)
        assert (h.resume().status, h.resume().reason) == ("in_review", "deadline")
        assert not patient.outcome().status.settled


def test_a_deadline_cuts_a_hanging_call_short():
    with Harness(flow, [hang()], model_timeout=3600) as h:
        h.run(TICKET, deadline=0.3)
        assert h.advance(1).reason == "deadline" and pauses(h) == []


def test_after_the_long_limit_a_run_goes_to_a_person():
    with Harness(flow, Switch(BAD_KEY)) as h:
        h.run(TICKET)
        assert not h.advance(25 * 3600).status.settled
        assert h.advance(2 * 3600).reason == "waited_too_long"


def test_a_run_that_fails_alone_goes_to_a_person_and_stops_nobody():
    def script(request):
        return fault(500) if request.input["message"] == "poison" else DONE

    with Harness(flow, script) as h:
        poison = h.client.submit(flow, TICKET | {"message": "poison"})
        for _ in range(8):
            assert h.run(TICKET).status == "completed" and pauses(h) == []
            h.advance(100)
        assert (poison.outcome().status, poison.outcome().reason) == ("in_review", "keeps_failing")


def test_a_backlog_stays_in_the_database_during_a_pause_and_its_traces_do_not_grow():
    with Harness(flow, gemini := Switch(BAD_KEY), concurrency=20) as h:
        runs = h.client.submit_many(flow, [TICKET] * 3000)
        h.last = runs[0]
        h.work()
        pass_time(h, 20, 1)
        assert claims(h) < 400
        assert len(stalls(runs[0])) <= 3
        runs[-1].cancel()
        h.work()
        assert runs[-1].outcome().status == "cancelled" and gemini.turn is BAD_KEY


def test_a_new_worker_keeps_to_a_429_but_tries_its_own_key(play):
    for trouble, calls in ((fault(429, retry_delay=3000), 1), (BAD_KEY, 2)):
        h = play(flow, Switch(trouble))
        h.run(TICKET)
        h.last.cancel()
        h.deploy(flow)
        h.run(TICKET)
        assert len(h.gemini.requests) == calls


def test_a_gateways_retry_after_header_is_honoured(play):
    h = play(flow, raw("Slow down.", 429, {"Retry-After": "90", "Content-Type": "text/plain"}), DONE)
    h.run(TICKET)
    assert not h.advance(60).status.settled and h.advance(60).status == "completed"


@pytest.mark.parametrize("page", ["<html>", b"\xff\xfe"])
def test_a_proxys_error_page_is_an_outage(play, page):
    h = play(flow, raw(page, 502), raw(page, 502, {"Content-Type": "text/html"}), DONE)
    h.run(TICKET)
    h.advance(60)
    assert h.advance(60).status == "completed"
    assert [stall.reason for stall in stalls(h.last)] == ["model_unavailable"] * 2


def test_a_redirect_is_not_followed(play):
    with OfflineGemini(Switch()) as elsewhere:
        address = f"{elsewhere.url}/v1beta/models/{MODEL}:generateContent"
        h = play(flow, raw({}, 307, {"Location": address}))
        assert not h.run(TICKET).status.settled and elsewhere.requests == []


def test_a_pause_shows_neither_the_key_nor_a_proxys_page():
    with Harness(flow, [fault(403, "Consumer 'api_key:offline' has been suspended.\0")]) as h:
        h.run(TICKET)
        assert "api_key:[key]" in pauses(h)[0].message
        assert "offline" not in stalls(h.last)[0].message
    assert "charged" not in classify(403, {"message": "Blocked: I was charged twice", "status": "x"}).message


@pytest.mark.parametrize(
    "body",
    [
        None,
        [],
        {"error": "no"},
        {"error": {"details": 7}},
        {"error": {"details": [1, {"violations": [1]}, {"violations": 1}]}},
        {"error": {"details": [{"retryDelay": "nans"}, {"retryDelay": "-5s"}, {"retryDelay": {}}]}},
    ],
)
def test_an_error_body_of_any_shape_is_classified_by_its_status(body):
    outage = classify(429, body)
    assert (outage.reason, outage.delay) == ("rate_limited", None)
