"""The peers' model and tool calls: the least that the flow needs, with no budgets, guards or traces.

They get the HTTP tuning that Stepward has: the SDK's async client on an aiohttp session of their own.
"""

import aiohttp
from google import genai
from google.genai import types
from pydantic_core import from_json, to_json

from benchmarks.flow import MODEL, PROMPT, Json, Reply
from benchmarks.systems.base import Setup

NO_AUTOMATIC_CALLS = types.AutomaticFunctionCallingConfig(disable=True)


class Agent:
    """Uses the SDK's typed requests, as documented. Contents are plain data, to be stored small."""

    call_key, response_key = "function_call", "function_response"

    def __init__(self, setup: Setup) -> None:
        self.functions = {function.__name__: function for function in setup.shape.functions()}
        self.tools = [{"functionDeclarations": setup.shape.declarations()}]
        self.session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        options = types.HttpOptions(
            base_url=setup.model_url, api_version="v1beta", aiohttp_client=self.session
        )
        self.client = genai.Client(enterprise=False, api_key="stand-in", http_options=options)
        self.schema = Reply.model_json_schema()
        self.config = types.GenerateContentConfig(
            system_instruction=PROMPT,
            tools=self.tools,
            response_mime_type="application/json",
            response_json_schema=self.schema,
            automatic_function_calling=NO_AUTOMATIC_CALLS,
            automatic_continuation=False,
        )

    async def generate(self, contents: list[Json]) -> Json:
        response = await self.client.aio.models.generate_content(
            model=MODEL, contents=contents, config=self.config
        )
        return response.candidates[0].content.model_dump(exclude_none=True)

    def opening(self, ticket: Json) -> Json:
        return {"role": "user", "parts": [{"text": to_json(ticket).decode()}]}

    def calls(self, content: Json) -> list[Json]:
        return [part[self.call_key] for part in content["parts"] if self.call_key in part]

    def run_tool(self, call: Json) -> Json:
        output = self.functions[call["name"]](**call["args"])
        return {self.response_key: {"id": call["id"], "name": call["name"], "response": {"output": output}}}

    def answer(self, content: Json) -> Json:
        return from_json(content["parts"][0]["text"])


class WireAgent(Agent):
    """Skips the SDK's conversions as Stepward does, with `extra_body` and the raw response."""

    call_key, response_key = "functionCall", "functionResponse"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.static = {
            "systemInstruction": {"role": "user", "parts": [{"text": PROMPT}]},
            "tools": self.tools,
            "generationConfig": {"responseMimeType": "application/json", "responseJsonSchema": self.schema},
        }

    async def generate(self, contents: list[Json]) -> Json:
        config = types.GenerateContentConfig(
            http_options=types.HttpOptions(extra_body={**self.static, "contents": contents}),
            should_return_http_response=True,
            automatic_function_calling=NO_AUTOMATIC_CALLS,
            automatic_continuation=False,
        )
        response = await self.client.aio.models.generate_content(model=MODEL, contents="-", config=config)
        return from_json(response.sdk_http_response.body)["candidates"][0]["content"]
