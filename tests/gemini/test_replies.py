"""Every way in which a reply can finish, and what it costs."""

import pytest
from google.genai import types

from stepward import Budget
from stepward.errors import ConfigurationError
from stepward.settings import Price
from stepward.testing import Harness, blocked, call, fault, finish, raw, say
from stepward.workers.pricing import Prices
from tests.gemini.support import MODEL, Switch, flow
from tests.support.shop import DONE, TICKET, refund_tool, shop

MALFORMED = "MALFORMED_FUNCTION_CALL MALFORMED_RESPONSE UNEXPECTED_TOOL_CALL TOO_MANY_TOOL_CALLS OTHER"
UNSAFE = "SAFETY BLOCKLIST PROHIBITED_CONTENT SPII LANGUAGE ESCALATION MODEL_ARMOR"
IMAGES = "IMAGE_SAFETY IMAGE_PROHIBITED_CONTENT IMAGE_RECITATION IMAGE_OTHER NO_IMAGE"
# The run's reason, and how many calls it takes to get there.
ENDINGS = {
    **dict.fromkeys([*MALFORMED.split(), "FINISH_REASON_UNSPECIFIED"], ("malformed_reply", 3)),
    **dict.fromkeys(UNSAFE.split(), ("safety", 1)),
    **dict.fromkeys([*IMAGES.split(), "NOT_INVENTED_YET"], ("unexpected_finish", 1)),
    "MAX_TOKENS": ("max_tokens", 3),
    "RECITATION": ("recitation", 2),
    "MISSING_THOUGHT_SIGNATURE": ("invalid_request", 1),
}


@pytest.fixture(scope="module")
def h():
    with Harness(flow) as harness:
        yield harness
        assert harness.gemini.rejections == []


def caps(h):
    return [request.body["generationConfig"]["maxOutputTokens"] for request in h.gemini.requests]


def test_the_sdk_knows_no_finish_reason_that_is_not_tested():
    others = {"STOP", "CONTINUATION", "PUP_LIMITED_DISABLED"}
    assert {reason.name for reason in types.FinishReason} <= {*ENDINGS, *others}


@pytest.mark.parametrize("reason", ENDINGS)
def test_a_reply_that_did_not_stop_normally_runs_nothing_and_is_paid_for(h, reason):
    h.gemini.script = Switch(finish(reason, '{"text": "Half"}', calls=[call("get_invoice")]))
    outcome = h.run(TICKET)
    assert (outcome.status, outcome.reason, outcome.model_calls) == ("failed", *ENDINGS[reason])
    assert outcome.tool_calls == 0 and outcome.usd > 0 and reason in outcome.message


def test_a_blocked_prompt_is_not_sent_again(h):
    h.gemini.script = [blocked("JAILBREAK")]
    outcome = h.run(TICKET)
    assert (outcome.status, outcome.reason) == ("failed", "prompt_blocked") and "JAILBREAK" in outcome.message


@pytest.mark.parametrize("last", [finish("SAFETY"), fault(400)])
def test_after_a_write_a_person_hears_of_the_failure(play, last):
    h = play(shop(refund_tool([])), call("get_invoice"), call("refund", cents=5), last)
    assert h.run(TICKET).status == "in_review"


def test_a_reply_that_is_cut_off_gets_twice_the_room(play):
    h = play(flow, Switch(DONE.using(thoughts=20_000)))
    assert h.run(TICKET).status == "completed" and caps(h) == [8192, 16384, 32768]


def test_a_continued_reply_is_joined_and_each_piece_counts(play):
    h = play(flow, finish("CONTINUATION", '{"text": '), finish("CONTINUATION", '"Done."}'), finish("STOP"))
    outcome = h.run(TICKET)
    assert (outcome.output.text, outcome.model_calls) == ("Done.", 3)
    tokens = [request.body.get("continuationToken") for request in h.gemini.requests]
    assert tokens == [None, *(reply.continuation for reply in h.trace().replies[:2])]


def test_a_continued_reply_that_comes_to_nothing_is_dropped(play):
    h = play(flow, finish("CONTINUATION"), finish("STOP"), DONE)
    assert h.run(TICKET).status == "completed"
    assert h.gemini.requests[2].body == h.gemini.requests[0].body


def test_endless_continuation_meets_the_budget(play):
    h = play(shop(budget=Budget(model_calls=4)), Switch(finish("CONTINUATION", "and")))
    assert h.run(TICKET).reason == "budget_model_calls" and len(h.gemini.requests) == 4


@pytest.mark.parametrize(
    "body",
    [
        "",
        {"candidates": 7},
        {"candidates": [None], "usageMetadata": []},
        {"candidates": [{"content": {"parts": [{"text": 7}]}}]},
        {"candidates": [{"content": {"parts": [{"functionCall": {}}]}}]},
        {"candidates": [{"content": {"parts": [{"functionCall": "x"}]}}]},
        {"usageMetadata": {"promptTokenCount": -5, "thoughtsTokenCount": "many", "serviceTier": {}}},
    ],
)
def test_a_reply_of_the_wrong_shape_is_asked_for_again(h, body):
    h.gemini.script = [raw(body), DONE]
    assert h.run(TICKET).status == "completed"
    assert h.trace().replies[0].fault and h.trace().replies[0].usd == 0


@pytest.mark.parametrize("body", [None, [], "7", {"error": "no"}, {"error": {"message": {"a": "\ud800\0"}}}])
def test_a_400_of_any_shape_fails_only_its_run(h, body):
    h.gemini.script = [raw(body, 400), DONE]
    assert (h.run(TICKET).reason, h.run(TICKET).status) == ("invalid_request", "completed")


def test_the_output_cap_keeps_one_call_near_the_dollar_limit(play):
    limited = shop(budget=Budget(usd=1))
    h = play(limited, Switch(say("x").using(thoughts=60_000)), prices={MODEL: Price(input=0, output=1000)})
    outcome = h.run(TICKET)
    assert (outcome.status, outcome.reason) == ("in_review", "budget_usd")
    assert caps(h) == [768, 256] and outcome.usd == pytest.approx(1.024)


def test_a_dollar_limit_needs_a_price_and_says_how_to_give_one(play):
    unheard_of = shop(model="gemini-unheard-of", budget=Budget(usd=1))
    with pytest.raises(ConfigurationError, match=r"STEPWARD_PRICES='\{\"gemini-unheard-of\""):
        Harness(unheard_of)
    h = play(unheard_of, DONE.using(prompt=1000), prices={"gemini-unheard-of": Price(input=2, output=0)})
    assert h.run(TICKET).usd == pytest.approx(0.002)


def test_an_alias_costs_what_the_model_behind_it_costs(play):
    parts = [{"text": '{"text": "Done."}'}]
    body = {"candidates": [{"content": {"parts": parts}}], "usageMetadata": {"promptTokenCount": 1000}}
    h = play(shop(model="my-alias"), raw(body | {"modelVersion": MODEL}))
    assert h.run(TICKET).usd == pytest.approx(Prices({}).cost(MODEL, 1000, 0, 0)) != 0


def test_the_built_in_prices_know_long_prompts_cached_tokens_and_long_names():
    prices = Prices({})
    short, long = (prices.of("gemini-3.1-pro-preview", tokens) for tokens in (200_000, 200_001))
    assert short.cached < short.input < long.input and short.output < long.output
    assert prices.of(f"publishers/google/models/{MODEL}") == prices.of(MODEL) is not None
