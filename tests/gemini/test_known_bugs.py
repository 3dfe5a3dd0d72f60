"""Ways in which other Gemini tool loops have broken, from their public bug reports."""

import base64
import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from stepward import Approval, Budget, Refuse, Route, read
from stepward.settings import Price
from stepward.testing import answer, call, empty, fault, finish, parallel, raw, route, say
from tests.gemini.support import DAILY, MODEL, flow, pauses, stalls
from tests.support.shop import DONE, TICKET, get_invoice, refund_tool, shop

FORCED = [Route("invoice", "Asks for an invoice", phases=[get_invoice])]


def kinds(content):
    return [next(iter(part)) for part in content["parts"]]


def returning(value):
    @read
    def lookup() -> object:
        """Look it up."""
        return value

    return shop(lookup)


def test_a_malformed_call_is_paid_for_asked_again_and_never_taken_for_an_answer(play):
    malformed = finish("MALFORMED_FUNCTION_CALL").using(prompt=100)
    outcome = play(flow, malformed, malformed, malformed).run(TICKET)
    assert (outcome.status, outcome.reason, outcome.output) == ("failed", "malformed_reply", None)
    assert (outcome.model_calls, outcome.tokens) == (3, 300) and outcome.usd > 0
    assert play(flow, malformed, DONE).run(TICKET).status == "completed"


@pytest.mark.parametrize("nothing", [empty(), say(" \n"), finish("STOP"), finish("STOP").thinking("Hm.")])
def test_an_empty_reply_never_enters_the_transcript(play, nothing):
    h = play(flow, call("get_invoice"), nothing, DONE)
    assert h.run(TICKET).status == "completed"
    assert h.gemini.requests[2].body == h.gemini.requests[1].body


def test_parallel_results_go_back_in_one_turn_with_the_failures_among_them(play):
    @read
    def broken() -> str:
        """Fail."""
        raise OSError

    h = play(shop(broken), parallel(call("broken"), call("get_invoice"), call("invented")), DONE)
    assert h.run(TICKET).status == "completed"
    last = h.gemini.requests[-1]
    assert len(last.contents) == 3 and kinds(last.contents[2]) == ["functionResponse"] * 3
    assert [each.error and each.error["type"] for each in last.results] == ["failed", None, "unknown_tool"]


def test_a_result_that_waited_for_approval_and_a_restart_pairs_with_its_call_once(play):
    ledger = []
    gated = shop(refund_tool(ledger, approval=Approval(), after=[]))
    h = play(gated, call("get_invoice"), parallel(call("refund", cents=5), call("get_invoice")), DONE)
    assert h.run(TICKET).status == "in_review"
    h.deploy(gated)
    h.reviews.approve(h.review.id, by="ada")
    assert h.resume().status == "completed" and len(ledger) == 1
    *_, calls, results = h.gemini.requests[-1].contents
    asked = [part["functionCall"]["id"] for part in calls["parts"]]
    assert [part["functionResponse"]["id"] for part in results["parts"]] == asked and len(asked) == 2


def test_guidance_after_a_tool_result_has_a_turn_of_its_own(play):
    h = play(flow, call("escalate", reason="Unsure."), DONE)
    h.run(TICKET)
    h.reviews.send_back(h.review.id, by="ada", guidance="Apologise.")
    assert h.resume().status == "completed"
    assert list(map(kinds, h.gemini.requests[-1].contents[-2:])) == [["functionResponse"], ["text"]]


def test_a_signature_that_is_not_text_survives_the_database_and_a_restart(play):
    signature = base64.b64encode(bytes(range(256))).decode()
    parts = [{"functionCall": {"name": "get_invoice", "args": {}}, "thoughtSignature": signature}]
    h = play(flow, raw({"candidates": [{"content": {"parts": parts}}]}), fault(503), DONE)
    assert not h.run(TICKET).status.settled
    h.deploy(flow)
    assert h.advance(60).status == "completed"
    assert h.gemini.requests[-1].contents[1]["parts"] == parts


def test_an_unsigned_call_goes_back_with_the_literal_placeholder_and_a_signed_one_untouched(play):
    unsigned = {"functionCall": {"name": "get_invoice"}}
    h = play(flow, raw({"candidates": [{"content": {"parts": [unsigned] * 2}}]}), call("get_invoice"), DONE)
    assert h.run(TICKET).status == "completed"
    first, second = (content["parts"] for content in h.gemini.requests[-1].contents[1::2])
    assert first == [unsigned | {"thoughtSignature": "skip_thought_signature_validator"}, unsigned]
    assert second == list(h.trace().replies[1].parts)


def test_forced_mode_ends_with_the_first_success_or_after_three_tries(play):
    h = play(shop(routes=FORCED), route("invoice"), call("get_invoice"), DONE)
    assert h.run(TICKET).status == "completed"
    assert [request.mode for request in h.gemini.requests[1:]] == ["ANY", "AUTO"]

    h = play(shop(routes=FORCED), route("invoice"), *[call("get_invoice", page=2)] * 3)
    assert h.run(TICKET).status == "in_review" and len(h.gemini.requests) == 4


def test_forced_mode_lets_go_when_the_tool_refuses(play):
    @read
    def locked() -> str:
        """Refuse."""
        raise Refuse("No.")

    routes = [Route("open", "Wants in", phases=[locked])]
    h = play(shop(locked, routes=routes), route("open"), call("locked"), DONE)
    assert h.run(TICKET).status == "completed" and h.gemini.requests[-1].mode == "AUTO"


def test_an_invented_tool_name_runs_nothing_is_told_the_real_ones_and_is_capped(play):
    h = play(flow, *[call("shop.get_invoice")] * 3)
    outcome = h.run(TICKET)
    assert (outcome.status, outcome.reason, outcome.tools) == ("in_review", "invalid_calls", ())
    error = h.gemini.requests[-1].results[0].error
    assert error["type"] == "unknown_tool" and "get_invoice" in error["message"].replace("shop.get_", "")


@pytest.mark.parametrize("rounded", [1e16, 10_000_000_000_000_001])
def test_an_integer_argument_that_a_double_cannot_hold_is_refused(play, rounded):
    ledger = []
    turns = [call("get_invoice"), call("refund", cents=rounded), call("refund", cents=5.0), DONE]
    h = play(shop(refund_tool(ledger)), *turns)
    assert h.run(TICKET).status == "completed"
    assert h.gemini.requests[-1].results[1].error["type"] == "invalid_arguments"
    assert [repr(cents) for _, cents in ledger] == ["5"]


@pytest.mark.parametrize("value", [10_000_000_000_000_001, {"ids": [1, -10_000_000_000_000_001]}])
def test_an_integer_result_that_a_double_cannot_hold_travels_as_text(play, value):
    h = play(returning(value), call("lookup"), DONE)
    h.run(TICKET)
    assert json.loads(h.gemini.requests[-1].results[0].output) == value


def test_a_retry_waits_out_the_servers_delay_without_holding_the_worker(play):
    h = play(flow, fault(429, retry_delay=53), DONE)
    assert not h.run(TICKET).status.settled and h.worker.engine.held == {}
    assert 54 <= stalls(h.last)[0].retry_in <= 68
    assert not h.advance(33).status.settled and len(h.gemini.requests) == 1
    assert h.advance(35).status == "completed"


def test_a_daily_quota_is_parked_until_midnight_pacific_however_short_its_delay(play):
    h = play(flow, DAILY, DONE)
    h.run(TICKET)
    (pause,) = pauses(h)
    until = (pause.until + timedelta(minutes=5)).astimezone(ZoneInfo("America/Los_Angeles"))
    assert (pause.reason, until.hour) == ("daily_quota", 0)
    if pause.until - datetime.now(UTC) > timedelta(minutes=15):
        assert not h.advance(600).status.settled and len(h.gemini.requests) == 1
    assert h.advance(25 * 3600).status == "completed"


def test_digits_in_a_429s_message_do_not_make_it_a_403(play):
    h = play(flow, fault(429, "Please retry in 18.403470473s.", retry_delay="18.403470473s"), DONE)
    h.run(TICKET)
    assert stalls(h.last)[0].reason == "rate_limited"
    assert h.advance(30).status == "completed"


def test_the_servers_deadline_is_never_under_ten_seconds(play):
    h = play(shop(budget=Budget(seconds=2)), DONE, model_timeout=8)
    assert h.run(TICKET, deadline=9).status == "completed"
    assert h.gemini.requests[0].headers["x-server-timeout"] == "10"


def test_a_result_with_a_ref_key_travels_as_text(play):
    value = {"schema": [{"$ref": "#/$defs/Invoice"}]}
    h = play(returning(value), call("lookup"), call("lookup", extra=value), DONE)
    assert h.run(TICKET).status == "completed"
    result, refused = h.gemini.requests[-1].results
    assert json.loads(result.output) == value and json.loads(refused.error["arguments"]) == {"extra": value}


def test_a_long_prompt_is_not_cached_explicitly_so_forcing_still_works(play):
    h = play(shop(prompt="Help. " * 5000, routes=FORCED), route("invoice"), call("get_invoice"), DONE)
    assert h.run(TICKET).applied
    forced, free = h.gemini.requests[1:]
    assert forced.mode == "ANY" and "get_invoice" in forced.allowed and "cachedContent" not in forced.body
    assert free.system == forced.system and free.contents[0] == forced.contents[0]  # For the implicit cache.


def test_thinking_is_billed_as_output_in_discarded_replies_too(play):
    cut_off = finish("MAX_TOKENS").using(prompt=100, thoughts=500)
    thoughtful = answer(text="Done.").using(prompt=100, cached=40, output=12, thoughts=918)
    h = play(flow, cut_off, thoughtful, prices={MODEL: Price(input=10, cached=1, output=100)})
    outcome = h.run(TICKET)
    assert outcome.tokens == 200 + 500 + 12 + 918
    assert outcome.usd == pytest.approx((160 * 10 + 40 * 1 + (500 + 12 + 918) * 100) / 1e6)
