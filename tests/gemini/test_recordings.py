"""Responses that Google really gave, each played to a run through the SDK."""

import json

import pytest

from stepward.models.steps import Replied, Stalled
from stepward.testing import Harness, raw
from tests.gemini.support import flow
from tests.support.shop import DONE, TICKET

CALLS = {
    "call_args_missing": ["current_time"],
    "call_retry_after_tool_error": ["get_capital"],
    "chain_3_5_flash_step1_call": ["tool_one"],
    "chain_3_5_flash_step2_call": ["tool_two"],
    "dummy_signature_on_injected_call_accepted": ["final_result"],
    "forced_any_nested_schema_args": ["final_result"],
    "forced_any_one_allowed_name": ["get_weather"],
    "forced_any_parallel_step1_three_calls_no_ids": ["generate_topic"] * 3,
    "forced_any_parallel_step2_calls_again": ["generate_topic"],
    "forced_any_parallel_step5_final_tool": ["final_result"],
    "json_schema_with_tools_step1_call": ["get_user_country"],
    "loop_validated_3_6_flash_step1_call": ["load_capability"],
    "loop_validated_3_6_flash_step2_call_after_user_text": ["lookup_refund_policy"],
    "mode_validated_loose_schema": ["register"],
    "parallel_3_5_flash_step1_two_calls_with_ids": ["translator_es", "translator_fr"],
    "phase_3_5_flash_step1_any_thought_then_call": ["square_root"],
}
# How each answer starts.
ANSWERS = {
    "chain_3_5_flash_step3_text": "The execution",
    "json_schema_2_5_flash_lite": '{\n  "title"',
    "json_schema_discriminated_union": '{"pet"',
    "json_schema_thought_first_3_5_flash": '{"is_fruit"',
    "json_schema_with_tools_step2_json": '{\n  "city"',
    "loop_validated_3_6_flash_step3_text": "A-4417",
    "mode_none_text": "Okay",
    "parallel_3_5_flash_step2_text": "In Spanish",
    "phase_3_5_flash_step2_none_text": "363.89",
    "text_3_1_flash_lite": "The capital",
    "text_3_5_flash_lite_no_thinking": "Hello.",
    "text_3_7_flash_default_thinking": "Hello",
    "usage_explicit_cache_hit": "Paris.",
    "usage_flex_traffic_type": "OK",
}
ASKED_AGAIN = {
    "empty_candidates_no_block_reason": "empty_reply",
    "finish_max_tokens_no_parts": "max_tokens",
    "finish_other_no_content": "malformed_reply",
    "finish_unexpected_tool_call": "malformed_reply",
}
FAILS = {
    "blocked_prompt_safety": "prompt_blocked",
    "error_400_context_too_long": "invalid_request",
    "error_400_logprobs_not_enabled": "invalid_request",
    "finish_model_armor": "safety",
    "finish_safety_no_content": "safety",
}
WAITS = {
    "error_400_api_key_invalid": "bad_key",
    "error_400_failed_precondition_location": "access_denied",
    "error_403_api_disabled": "access_denied",
    "error_404_unknown_model": "unknown_model",
    "error_429_input_tokens_per_minute": "rate_limited",
}


@pytest.fixture(scope="module")
def recordings(test_data):
    found = {path.stem: json.loads(path.read_text()) for path in (test_data / "gemini").glob("*.json")}
    return {name: each for name, each in found.items() if each["endpoint"] == "generateContent"}


@pytest.fixture(scope="module")
def h():
    with Harness(flow, prices={flow.model: {"input": 10, "cached": 1, "output": 100}}) as harness:
        yield harness
        assert harness.gemini.rejections == []


@pytest.fixture
def replay(h, recordings):
    """Plays a recording and then a good answer. Gives the step that the recording became."""

    def run(name):
        body = recordings[name]["response"]
        h.gemini.requests.clear()
        h.gemini.script = [raw(body, recordings[name]["status"]), DONE]
        h.run(TICKET)
        step = next(step for step in h.trace().steps if isinstance(step, Replied | Stalled))
        if isinstance(step, Replied):
            counted = step.input_tokens + step.output_tokens + step.thought_tokens
            assert counted == body.get("usageMetadata", {}).get("totalTokenCount", 0)
            assert step.model == body.get("modelVersion", flow.model)
        return step

    return run


def parts(recording):
    return recording["response"]["candidates"][0]["content"]["parts"]


def test_every_recording_has_an_expected_outcome(recordings):
    assert sorted(recordings) == sorted([*CALLS, *ANSWERS, *ASKED_AGAIN, *FAILS, *WAITS])


@pytest.mark.parametrize("name", CALLS)
def test_calls_are_each_answered_and_go_back_unchanged(h, replay, recordings, name):
    assert replay(name).fault is None
    given = [part["functionCall"] for part in parts(recordings[name]) if "functionCall" in part]
    made = h.trace().calls
    assert [each.tool for each in made] == CALLS[name]
    assert [each.arguments for each in made] == [each.get("args", {}) for each in given]
    sent = h.gemini.requests[1].contents[1]["parts"]
    if name == "call_args_missing":
        assert sent[0].pop("thoughtSignature") == "skip_thought_signature_validator"
    assert sent == parts(recordings[name])
    assert h.last.outcome().status == "completed"


@pytest.mark.parametrize("name", ANSWERS)
def test_text_is_the_answer_without_its_thoughts(h, replay, recordings, name):
    step = replay(name)
    trace = h.trace()
    assert trace.state(trace.steps.index(step) + 1).answer.startswith(ANSWERS[name])
    repair = h.gemini.requests[1]  # None of them is this flow's output.
    assert (repair.mode, repair.contents[1]["parts"]) == ("NONE", parts(recordings[name]))
    assert trace.outcome.status == "completed"


@pytest.mark.parametrize("name", ASKED_AGAIN)
def test_a_useless_reply_is_dropped_and_asked_for_again(h, replay, name):
    assert replay(name).fault == ASKED_AGAIN[name]
    assert h.gemini.requests[1].contents == h.gemini.requests[0].contents
    assert h.last.outcome().status == "completed"


@pytest.mark.parametrize("name", FAILS)
def test_a_refusal_fails_the_run_at_once(h, replay, name):
    replay(name)
    outcome = h.last.outcome()
    assert (outcome.status, outcome.reason, len(h.gemini.requests)) == ("failed", FAILS[name], 1)


@pytest.mark.parametrize("name", WAITS)
def test_an_outage_makes_the_run_wait(h, replay, name):
    step = replay(name)
    assert (step.reason, h.last.outcome().status.settled) == (WAITS[name], False)
    assert step.reason != "rate_limited" or step.retry_in >= 49
    outcome = h.advance(120)
    assert (outcome.status, outcome.model_calls) == ("completed", 1)


def test_cached_tokens_and_the_flex_tier_cost_less(replay):
    assert replay("usage_explicit_cache_hit").usd == pytest.approx((8 * 10 + 3512 * 1 + 44 * 100) / 1e6)
    assert replay("usage_flex_traffic_type").usd == pytest.approx((5 * 10 + 52 * 100) / 2 / 1e6)
