"""The offline Gemini, through the real SDK."""

import json
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from google import genai
from google.genai import errors, types
from google.oauth2.credentials import Credentials
from pydantic import BaseModel

from stepward.testing import (
    OfflineGemini,
    Request,
    Result,
    answer,
    blocked,
    call,
    conversation,
    drop,
    empty,
    fault,
    finish,
    hang,
    parallel,
    raw,
    route,
    say,
)
from stepward.testing.strictness import Rejection, check_body
from tests.support.waiting import until

MODEL = "gemini-3.8-flash"
SKIP = "skip_thought_signature_validator"
JSON = {"response_mime_type": "application/json"}


def user(*parts):
    return {"role": "user", "parts": [{"text": part} if isinstance(part, str) else part for part in parts]}


def model(*parts):
    return {**user(*parts), "role": "model"}


def asks(name="get", id="1", signature=SKIP):
    return {"functionCall": {"name": name, "id": id}} | ({"thoughtSignature": signature} if signature else {})


def told(name="get", id="1", **response):
    return {"functionResponse": {"name": name, "id": id, "response": response or {"output": 1}}}


def tools(name="get", **properties):
    schema = {"type": "object", "properties": properties}
    return [{"function_declarations": [{"name": name, "parameters_json_schema": schema}]}]


def mode(name, *allowed):
    return {"function_calling_config": {"mode": name, "allowed_function_names": list(allowed) or None}}


def wire(*contents):
    return {"http_options": {"extra_body": {"contents": list(contents)}}}


def connect(gemini, **options):
    options = options or {"enterprise": False, "api_key": "dummy"}
    return genai.Client(**options, http_options={"base_url": gemini.url, "api_version": "v1beta"})


def generate(client, contents="hello", **config):
    config = {"automatic_function_calling": {"disable": True}, "automatic_continuation": False, **config}
    return client.models.generate_content(model=MODEL, contents=contents, config=config)


def answered(reply, *responses):
    """The history after a reply's calls have been answered."""
    pairs = zip(reply.function_calls, responses, strict=True)
    results = user(*(told(each.name, each.id, **response) for each, response in pairs))
    return [user('{"account": "a1"}'), reply.candidates[0].content, results]


@pytest.fixture(scope="module")
def server():
    with OfflineGemini() as gemini:
        yield gemini


@pytest.fixture(scope="module")
def client(server):
    with connect(server) as client:
        yield client


@pytest.fixture
def gemini(server):
    server.script = lambda request: say("fine")
    server.requests.clear()
    server.rejections.clear()
    return server


def test_a_tool_loop_and_what_the_script_sees_of_it(gemini, client):
    class Reply(BaseModel):
        paid: bool

    gemini.script = [
        parallel(call("get", name="x"), call("get")).thinking("Hm."),
        answer(Reply(paid=True), n=2),
    ]
    config = {"tools": tools(), "tool_config": mode("VALIDATED", "get"), "system_instruction": "Be brief."}
    first = generate(client, **config)
    thought, signed, unsigned = first.candidates[0].content.parts
    assert (thought.text, thought.thought) == ("Hm.", True)
    assert signed.thought_signature and not unsigned.thought_signature
    assert signed.function_call.id != unsigned.function_call.id

    history = [*answered(first, {"output": [1]}, {"error": {"type": "refused"}}), user("42")]
    assert json.loads(generate(client, history, **config).text) == {"paid": True, "n": 2}
    seen = gemini.requests[-1]
    assert (seen.model, seen.system, seen.mode) == (MODEL, "Be brief.", "VALIDATED")
    assert seen.allowed == seen.declared == ["get"]
    assert (seen.input, seen.texts, seen.is_router) == ({"account": "a1"}, ["42"], False)
    assert seen.results == [Result("get", {"name": "x"}, [1]), Result("get", {}, error={"type": "refused"})]
    assert seen.headers["x-goog-api-key"] == "dummy"

    with pytest.raises(errors.ClientError, match=r"400 .* run out"):
        generate(client)


def test_a_conversation_follows_the_history_and_not_the_order_of_arrival(gemini, client):
    gemini.script = conversation(route("bill"), call("get"), lambda request: answer(request.input))
    first = generate(client)
    follow_up = [*answered(first, {"output": 1}), user('{"account": "a2"}')]
    assert json.loads(generate(client, follow_up).text) == {"account": "a2"}
    assert generate(client).function_calls[0].name == "get"
    schema = {
        "type": "object",
        "properties": {"route": {"enum": ["bill", "other"]}, "confidence": {}, "target": {}},
    }
    routed = generate(client, response_json_schema=schema, **JSON)
    assert routed.parsed == {"route": "bill", "confidence": 0.95, "target": None}
    assert gemini.requests[-1].routes == ["bill", "other"]


def test_signatures_hold_on_another_server_but_not_altered_or_on_another_backend(gemini, client):
    gemini.script = [call("get")]
    history = answered(generate(client), {"output": 1})
    place = {"project": "p", "location": "us-central1", "credentials": Credentials("dummy")}
    with OfflineGemini([say("again"), call("get"), say("vertex")]) as other, connect(other) as second:
        assert generate(second, history).text == "again"
        with connect(other, enterprise=True, **place) as vertex:
            with pytest.raises(errors.ClientError, match="Corrupted thought signature"):
                generate(vertex, history)
            assert generate(vertex, answered(generate(vertex), {"output": 1})).text == "vertex"
    history[1].parts[0].thought_signature += b"x"
    with pytest.raises(errors.ClientError, match="Corrupted thought signature"):
        generate(client, history)


def test_a_recorded_signature_is_accepted_once_it_has_been_played(gemini, client):
    gemini.script = [raw({"candidates": [{"content": model(asks(signature="+/+/AAEC"))}]}), say("done")]
    assert generate(client, answered(generate(client), {"output": 1})).text == "done"


HI = user("hi")
REFUSED = [
    (
        "number of function response parts",
        wire(HI, model(asks(), asks(id="2")), user(told()), user(told(id="2"))),
    ),
    ("number of function response parts", wire(HI, model(asks()), user("and?"))),
    ("name, id and order", wire(HI, model(asks()), user(told(id="2")))),
    ("name, id and order", wire(HI, model(asks()), user(told("other")))),
    ("response turn comes immediately after", wire(HI, user(told()))),
    ("call turn comes immediately after", wire(HI, model("so"), model(asks()), user(told()))),
    ("missing a thought_signature", wire(HI, model(asks(signature=None)), user(told()))),
    ("Corrupted thought signature", wire(HI, model(asks(signature="not base64!")), user(told()))),
    ("must not be empty", wire(HI, model(), HI)),
    ("one initialized field", wire(HI, model({}), HI)),
    ("ending with a model turn", wire(HI, model("hello"))),
    ("referenced name `#/a`", wire(HI, model(asks()), user(told(output=[{"$ref": "#/a"}])))),
    ("cannot hold text", wire(HI, model(asks()), user(told(), "go on"))),
    ("Invalid JSON payload", wire("hi")),
    ("deadline 5s is too short", {"http_options": {"timeout": 5000}}),
    ("ANY mode", {"tools": tools(), "tool_config": mode("ANY"), **JSON}),
    ("Not declared: put", {"tools": tools(), "tool_config": mode("ANY", "put")}),
    ("only when the mode", {"tools": tools(), "tool_config": mode("AUTO", "get")}),
    ("only when the mode", {"tools": tools(), "tool_config": mode("NONE", "get")}),
    ("Invalid function name", {"tools": tools("get it")}),
    ("Duplicate function", {"tools": tools() + tools()}),
    ("Invalid parameter name", {"tools": tools(größe={})}),
    ('Unknown name "const"', {"tools": tools(a={"anyOf": [{"items": {"const": 1}}]})}),
    ("cannot also set", {"tools": tools(a={"$ref": "#/$defs/A", "description": "A"})}),
    ('Unknown name "default"', {"response_json_schema": {"properties": {"a": {"default": 1}}}, **JSON}),
    ("response_mime_type", {"response_json_schema": {"type": "object"}}),
    ("CachedContent can not", {"tools": tools(), "cached_content": "cachedContents/1"}),
]


@pytest.mark.parametrize(("wording", "config"), REFUSED, ids=[wording for wording, _ in REFUSED])
def test_a_bad_request_is_refused_and_uses_up_no_turn(gemini, client, wording, config):
    gemini.script = [say("first")]
    with pytest.raises(errors.ClientError) as caught:
        generate(client, **config)
    assert (caught.value.code, caught.value.status) == (400, "INVALID_ARGUMENT")
    assert wording in caught.value.message
    assert gemini.rejections == [caught.value.message]
    assert generate(client).text == "first"


@pytest.mark.parametrize(
    "config",
    [
        wire(HI, model(asks(signature=None)), user(told()), user("an earlier turn needs no signature")),
        wire(HI, model(asks()), user({"function_response": told()["functionResponse"]})),
        wire(HI, model(asks()), user(told(output='{"$ref": "as text"}'))),
        {"tools": tools(default={"type": "string"}), "tool_config": mode("VALIDATED", "get"), **JSON},
        {"http_options": {"timeout": 10_000}},
        wire(user("x" * 2_000_000)),
    ],
)
def test_a_request_near_a_rule_is_accepted(gemini, client, config):
    assert generate(client, **config).text == "fine"


def test_requests_that_google_accepted_are_accepted_but_for_ignored_keywords(test_data):
    class Every:
        def __contains__(self, signature):
            return True

    recordings = [json.loads(path.read_text()) for path in (test_data / "gemini").glob("*.json")]
    accepted = [
        r for r in recordings if r["endpoint"] == "generateContent" and r["status"] == 200 and r["request"]
    ]
    assert len(accepted) > 20
    for recording in accepted:
        try:
            check_body(Request(recording["model"], recording["request"]), Every())
        except Rejection as rejection:
            assert "Unknown name" in rejection.message, recording["source"]


def test_a_missing_key_and_an_unknown_path_are_refused(gemini):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for path, status in [
        (f"/v1/models/{MODEL}:generateContent", 403),
        (f"/v1beta1/publishers/google/models/{MODEL}:generateContent", 401),
        (f"/v1/models/{MODEL}:countTokens", 404),
    ]:
        with pytest.raises(urllib.error.HTTPError) as caught:
            direct.open(gemini.url + path, json.dumps({"contents": [HI]}).encode())
        with caught.value as response:
            assert json.load(response)["error"]["code"] == status


def test_replies_that_are_no_answer(gemini, client):
    gemini.script = [empty(), blocked("JAILBREAK"), finish("MALFORMED_FUNCTION_CALL", message="get(")]
    assert generate(client).candidates[0].content.parts[0].text == ""
    refused = generate(client)
    assert (refused.candidates, refused.prompt_feedback.block_reason) == (None, "JAILBREAK")
    malformed = generate(client)
    assert malformed.candidates[0].finish_reason == types.FinishReason.MALFORMED_FUNCTION_CALL
    assert malformed.candidates[0].content is None
    assert malformed.usage_metadata.prompt_token_count > 0


def test_a_continuation_token_comes_back(gemini, client):
    gemini.script = [finish("CONTINUATION", "one "), say("two")]
    assert generate(client, automatic_continuation=True).text == "one two"
    assert ["continuationToken" in request.body for request in gemini.requests] == [False, True]


@pytest.mark.parametrize(
    ("cap", "reason", "text", "output", "thoughts"),
    [
        (30, "STOP", "0123456789", 10, 20),
        (25, "MAX_TOKENS", "01234", 5, 20),
        (8, "MAX_TOKENS", None, None, 8),
    ],
)
def test_thoughts_and_output_share_the_cap(gemini, client, cap, reason, text, output, thoughts):
    gemini.script = [say("0123456789").using(prompt=100, cached=60, output=10, thoughts=20)]
    reply = generate(client, max_output_tokens=cap)
    usage = reply.usage_metadata
    assert (reply.candidates[0].finish_reason, reply.text) == (reason, text)
    assert (usage.candidates_token_count, usage.thoughts_token_count) == (output, thoughts)
    assert (usage.cached_content_token_count, usage.total_token_count) == (60, 100 + cap)


def test_faults_carry_typed_details(gemini, client):
    def error_of(turn):
        gemini.script = [turn]
        with pytest.raises(errors.APIError) as caught:
            generate(client)
        return caught.value.details["error"]

    quota, retry = error_of(fault(429, retry_delay=40, quota_id="PerDay"))["details"]
    assert quota["violations"][0]["quotaId"] == "PerDay"
    assert retry == {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "40s"}
    assert error_of(fault(400, reason="API_KEY_INVALID"))["details"][0]["reason"] == "API_KEY_INVALID"
    assert error_of(fault(400, reason="FAILED_PRECONDITION"))["status"] == "FAILED_PRECONDITION"
    assert error_of(fault(503, "Busy.")) == {"code": 503, "message": "Busy.", "status": "UNAVAILABLE"}
    assert gemini.rejections == []


def test_transport_faults(gemini, client):
    gemini.script = [drop(), raw("<html>")]
    with pytest.raises(httpx2.TransportError):
        generate(client)
    with pytest.raises(json.JSONDecodeError):
        generate(client)
    for slow in (hang(), say("late").after(60)):
        gemini.script = conversation(slow)
        with pytest.raises(httpx2.ReadTimeout):
            generate(client, http_options={"timeout": 50, "headers": {"X-Server-Timeout": "10"}})


def test_a_held_reply_blocks_no_other_and_stopping_ends_a_hung_one():
    release = threading.Event()
    gemini = OfflineGemini([say("held").when(release), hang(), say("quick"), say("back")])
    with ThreadPoolExecutor() as pool, gemini, connect(gemini) as client:
        held = pool.submit(generate, client)
        until(lambda: len(gemini.requests) == 1)
        hung = pool.submit(generate, client)
        until(lambda: len(gemini.requests) == 2)
        assert generate(client).text == "quick"
        assert not held.done()
        release.set()
        assert held.result().text == "held"
        gemini.stop()
        assert isinstance(hung.exception(), httpx2.TransportError)
        gemini.start()
        assert generate(client).text == "back"


def test_a_script_that_raises_fails_the_test():
    gemini = OfflineGemini(lambda request: say(request.input["absent"]), record=False).start()
    with connect(gemini) as client, pytest.raises(errors.ClientError, match="The script raised KeyError"):
        generate(client)
    with pytest.raises(KeyError, match="absent"):
        gemini.stop()
    assert gemini.requests == []


def test_env_overrides_a_real_key_and_vertex(gemini, monkeypatch):
    real = {"GOOGLE_API_KEY": "real", "GEMINI_API_KEY": "real", "GOOGLE_GENAI_USE_ENTERPRISE": "true"}
    for name, value in (real | gemini.env).items():
        monkeypatch.setenv(name, value)
    with genai.Client() as client:
        assert client._api_client._http_options.base_url.startswith(gemini.url)
        assert generate(client).text == "fine"
    assert (gemini.requests[0].headers["x-goog-api-key"], gemini.requests[0].vertex) == ("offline", False)
