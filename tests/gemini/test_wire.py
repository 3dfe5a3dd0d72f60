"""Our requests are written by hand and posted past the SDK's converters. These hold them to its typed API."""

import asyncio
import json
import socket

import pytest
from google import genai
from google.genai import types
from pydantic.alias_generators import to_camel

from stepward import Route
from stepward.errors import ConfigurationError
from stepward.testing import OfflineGemini, call, finish, parallel, route, say, signatures
from stepward.workers import sdk
from tests.gemini.support import BACKENDS, MODEL, Switch, worker_and_client
from tests.support.shop import DONE, TICKET, get_invoice, refund_tool, shop

EVERY_KIND_OF_TURN = [
    route("refund"),
    parallel(call("get_invoice"), call("invented", snake_case={"$ref": None})).thinking("First, look."),
    call("refund", cents=5),
    finish("CONTINUATION", "Not "),
    say("JSON, ¿verdad?"),
    DONE,
]
# What is under these is ours or the model's, and must arrive as it is.
OPAQUE = {"args", "response", "parametersJsonSchema", "responseJsonSchema"}
BYTES = {"thoughtSignature", "continuationToken"}
BODY = json.dumps({"contents": [{"parts": [{"text": "Hi"}]}]}).encode()


def meaning(value, name=""):
    """The API reads field names in either case, and bytes in either base64 alphabet."""
    if name in BYTES:
        return signatures.decode(value)
    if isinstance(value, list) and name not in OPAQUE:
        return [meaning(each) for each in value]
    if isinstance(value, dict) and name not in OPAQUE:
        return {to_camel(key): meaning(inner, to_camel(key)) for key, inner in value.items()}
    return value


def typed(body):
    """The SDK's types refuse any field that they do not know."""
    fields = {name: value for name, value in body.items() if name not in ("contents", "generationConfig")}
    config = fields | body["generationConfig"] | {"automaticContinuation": False}
    return {
        "contents": [types.Content.model_validate_json(json.dumps(each)) for each in body["contents"]],
        "config": types.GenerateContentConfig.model_validate_json(json.dumps(config)),
    }


def send_typed(gemini, options, requests):
    version = {} if options["enterprise"] else {"api_version": "v1beta"}
    http = types.HttpOptions(base_url=gemini.url, timeout=120_000, **version)

    async def send():
        async with genai.Client(http_options=http, **options).aio as client:
            for request in requests:
                await client.models.generate_content(model=request.model, **typed(request.body))

    asyncio.run(send())


def post(gemini, model=MODEL, **options):
    async def send():
        client = sdk.Gemini(gemini.url, **options)
        try:
            return await client.generate(model, BODY, 120)
        finally:
            await client.close()

    return asyncio.run(send())


@pytest.fixture
def gemini(monkeypatch):
    with OfflineGemini(Switch()) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, "" if name == "GEMINI_API_KEY" else value)
        yield server
        assert server.rejections == []


@pytest.mark.filterwarnings("error::UserWarning")  # The SDK only warns of a value that is not in an enum.
@pytest.mark.parametrize("backend", BACKENDS)
def test_each_request_of_a_run_means_what_the_typed_api_sends(gemini, tmp_path, backend):
    refund = refund_tool([])
    routes = [Route("refund", "Wants money back", phases=[get_invoice, refund])]
    flow = shop(refund, routes=routes, settings={"thinking_level": "low"})
    gemini.script = EVERY_KIND_OF_TURN
    with worker_and_client(flow, tmp_path, base_url=gemini.url, **BACKENDS[backend]) as (worker, client):
        run = client.submit(flow, TICKET)
        worker.work()
        assert run.outcome().status == "completed"
    ours, gemini.requests, gemini.script = gemini.requests, [], Switch()
    assert [each.mode for each in ours[1:]] == ["ANY", "ANY", "AUTO", "AUTO", "NONE"]
    assert {each.vertex for each in ours} == {backend != "developer"} and "continuationToken" in ours[4].body

    send_typed(gemini, BACKENDS[backend], ours)
    for mine, theirs in zip(ours, gemini.requests, strict=True):
        assert (mine.path, meaning(mine.body)) == (theirs.path, meaning(theirs.body))
        assert mine.headers | {"content-length": ""} == theirs.headers | {"content-length": ""}


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_models_long_name_reaches_the_same_address(gemini, backend):
    prefix = "models/" if backend == "developer" else "publishers/google/models/"
    post(gemini, MODEL, **BACKENDS[backend])
    post(gemini, prefix + MODEL, **BACKENDS[backend])
    assert gemini.requests[0].path == gemini.requests[1].path


def test_the_proxy_in_the_environment_is_used(gemini, monkeypatch):
    with OfflineGemini(Switch()) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        post(gemini, **BACKENDS["developer"])
        assert (len(gemini.requests), len(proxy.requests)) == (1, 0)
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.delenv("NO_PROXY")
        post(gemini, **BACKENDS["developer"])
        assert (len(gemini.requests), len(proxy.requests)) == (1, 1)


def test_a_silent_connection_is_kept_alive(gemini):
    async def option():
        client = sdk.Gemini(gemini.url, **BACKENDS["developer"])
        await client.generate(MODEL, BODY, 120)
        (((protocol, _),),) = client._session.connector._conns.values()
        found = protocol.transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        await client.close()
        return found

    assert asyncio.run(option())


def test_a_key_with_a_stray_character_is_refused_at_start_up_and_not_shown(gemini):
    with pytest.raises(ConfigurationError, match="stray character") as caught:
        post(gemini, enterprise=False, api_key="sec\nret")
    assert "sec" not in str(caught.value)
