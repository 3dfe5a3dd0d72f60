"""A generateContent request, as a script reads it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from pydantic.alias_generators import to_snake

Json = dict[str, Any]

_snake = cache(to_snake)


def lookup(value: Any, *path: str) -> Any:
    """Follow camelCase field names. The API also takes them in snake_case, and the SDK mixes the two."""
    for name in path:
        if not isinstance(value, dict):
            return None
        value = value[name] if name in value else value.get(_snake(name))
    return value


def parts(content: Json | None, kind: str) -> list[Any]:
    """Return the values of one kind of part: `text`, `functionCall` or `functionResponse`."""
    found = (lookup(part, kind) for part in lookup(content, "parts") or [])
    return [value for value in found if value is not None]


def is_model(content: Json) -> bool:
    return content.get("role") == "model"


@dataclass(frozen=True)
class Result:
    """What the model was told about one of its calls: an `output` or an `error`."""

    name: str
    arguments: Json
    output: Any = None
    error: Any = None


@dataclass(frozen=True)
class Request:
    """One call of the model. Header names are in lower case."""

    model: str
    body: Json
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    vertex: bool = False
    path: str = ""

    @property
    def contents(self) -> list[Json]:
        return self.body.get("contents") or []

    @property
    def system(self) -> str:
        return "\n".join(parts(lookup(self.body, "systemInstruction"), "text"))

    @property
    def mode(self) -> str:
        """The function calling mode: AUTO (also when none is set), ANY, VALIDATED or NONE."""
        return lookup(self.body, "toolConfig", "functionCallingConfig", "mode") or "AUTO"

    @property
    def tier(self) -> str:
        """`standard` or `flex`. Vertex reads it from a header, and the Developer API from the body."""
        if self.vertex:
            return self.headers.get("x-vertex-ai-llm-shared-request-type", "standard")
        return lookup(self.body, "serviceTier") or "standard"

    @property
    def allowed(self) -> list[str]:
        """The request's `allowedFunctionNames`; empty when it sets none."""
        return lookup(self.body, "toolConfig", "functionCallingConfig", "allowedFunctionNames") or []

    @property
    def declarations(self) -> list[Json]:
        tools = self.body.get("tools") or []
        return [each for tool in tools for each in lookup(tool, "functionDeclarations") or []]

    @property
    def declared(self) -> list[str]:
        """The names of the declared tools."""
        return [declaration.get("name", "") for declaration in self.declarations]

    @property
    def schema(self) -> Json | None:
        """The schema that a text reply must fit."""
        schema: Json | None = lookup(self.body, "generationConfig", "responseJsonSchema")
        return schema

    @property
    def routes(self) -> list[str]:
        """The routes on offer; empty unless the request asks for one."""
        properties = lookup(self.schema, "properties") or {}
        if self.declarations or not {"route", "confidence"} <= properties.keys():
            return []
        return lookup(properties, "route", "enum") or []

    @property
    def is_router(self) -> bool:
        return bool(self.routes)

    @property
    def model_turns(self) -> int:
        """How many of the model's replies the history holds."""
        return sum(map(is_model, self.contents))

    @cached_property
    def input(self) -> Json:
        """The run's input: the last user text that is a JSON object."""
        for text in reversed(self._user_texts):
            try:
                value = json.loads(text)
            except ValueError:
                continue
            if isinstance(value, dict):
                return value
        return {}

    @property
    def texts(self) -> list[str]:
        """The user messages after the first: feedback, guidance and customers' replies."""
        return self._user_texts[1:]

    @cached_property
    def results(self) -> list[Result]:
        """Every tool result so far, oldest first."""
        calls = [call for content in self.contents for call in parts(content, "functionCall")]
        answers = [answer for content in self.contents for answer in parts(content, "functionResponse")]
        return [
            Result(
                call["name"],
                call.get("args") or {},
                lookup(answer, "response", "output"),
                lookup(answer, "response", "error"),
            )
            for call, answer in zip(calls, answers, strict=False)
        ]

    @property
    def _user_texts(self) -> list[str]:
        messages = (parts(content, "text") for content in self.contents if not is_model(content))
        return ["\n".join(texts) for texts in messages if texts]
