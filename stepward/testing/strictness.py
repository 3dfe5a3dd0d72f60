"""What the real API refuses, refused here with its status and, where it is known, its wording.

Two rules are stricter than the service, which hides these mistakes: it answers mispaired or mixed function
responses with an empty reply, and it ignores schema keywords outside its subset.
"""

import re
from collections.abc import Container, Iterator
from itertools import pairwise
from typing import Any

from stepward.testing import signatures
from stepward.testing.request import Json, Request, is_model, lookup, parts

SCHEMA_KEYWORDS = frozenset(
    {"$id", "$defs", "$ref", "$anchor", "type", "format", "title", "description", "enum"}
    | {"items", "prefixItems", "minItems", "maxItems", "minimum", "maximum", "anyOf", "oneOf"}
    | {"properties", "additionalProperties", "required", "propertyOrdering"}
)
_FUNCTION_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}")
_PARAMETER_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
_PART_DATA = ("text", "functionCall", "functionResponse", "inlineData", "fileData", "thoughtSignature")
_SHORTEST_DEADLINE = 10


class Rejection(Exception):
    """A request that the API would not take."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.message = message
        self.status = status


def check_headers(request: Request) -> None:
    """Raise `Rejection` for missing credentials or too short a deadline."""
    headers = request.headers
    if not headers.get("x-goog-api-key") and not headers.get("authorization"):
        if request.vertex:
            raise Rejection("Request is missing required authentication credential.", 401)
        raise Rejection(
            "Method doesn't allow unregistered callers (callers without established identity). "
            "Please use API Key or other form of API consumer identity to call this API.",
            403,
        )
    deadline = headers.get("x-server-timeout")
    if deadline is not None and float(deadline) < _SHORTEST_DEADLINE:
        raise Rejection(
            f"Manually set deadline {deadline}s is too short. "
            f"Minimum allowed deadline is {_SHORTEST_DEADLINE}s."
        )


def check_body(request: Request, recorded: Container[bytes] = ()) -> None:
    """Raise `Rejection` for the body's first fault. `recorded` holds more signatures to accept, decoded."""
    _check_parts(request.contents)
    _check_pairing(request.contents)
    _check_signatures(request, recorded)
    _check_declarations(request)
    _check_config(request)


def _check_parts(contents: list[Json]) -> None:
    if not contents:
        raise Rejection("* GenerateContentRequest.contents: contents is not specified")
    for index, content in enumerate(contents):
        where = f"* GenerateContentRequest.contents[{index}].parts"
        if content.get("role") not in (None, "user", "model"):
            raise Rejection("Please use a valid role: user, model.")
        if not content.get("parts"):
            raise Rejection(f"{where}: contents.parts must not be empty.")
        for position, part in enumerate(content["parts"]):
            if all(lookup(part, kind) is None for kind in _PART_DATA):
                raise Rejection(
                    f"{where}[{position}].data: required oneof field 'data' must have one initialized field"
                )
        responses = parts(content, "functionResponse")
        if responses and parts(content, "text"):
            raise Rejection(
                f"{where}: a function response turn cannot hold text. Send it as its own content."
            )
        for response in responses:
            if not isinstance(response.get("response"), dict):
                raise Rejection(f"{where}: function_response.response must be an object.")
            for name in _references(response["response"]):
                raise Rejection(
                    f"The referenced name `{name}` in function_response.response does not match to a "
                    "display_name in the function_response.parts."
                )
    if is_model(contents[-1]):
        raise Rejection("Requests ending with a model turn are not supported.")


def _references(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        if "$ref" in value:
            yield value["$ref"]
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _references(item)


def _check_pairing(contents: list[Json]) -> None:
    for before, content in pairwise([{}, *contents]):
        if parts(content, "functionCall") and (not before or is_model(before) or not is_model(content)):
            raise Rejection(
                "Please ensure that function call turn comes immediately after a user turn or after a "
                "function response turn."
            )
        calls, responses = parts(before, "functionCall"), parts(content, "functionResponse")
        if responses and (not calls or is_model(content)):
            raise Rejection(
                "Please ensure that function response turn comes immediately after a function call turn."
            )
        if len(calls) != len(responses):
            raise Rejection(
                "Please ensure that the number of function response parts is equal to the number of "
                "function call parts of the function call turn."
            )
        for call, response in zip(calls, responses, strict=True):
            asked, answered = ((each.get("name"), each.get("id")) for each in (call, response))
            if asked != answered:
                raise Rejection(
                    "Please ensure that function responses match the function calls in name, id and order: "
                    f"{asked} was answered by {answered}."
                )


def _check_signatures(request: Request, recorded: Container[bytes]) -> None:
    unsigned = None
    for position, content in enumerate(request.contents, 1):
        for signature in parts(content, "thoughtSignature"):
            if (
                not signatures.is_valid(signature, request.vertex)
                and signatures.decode(signature) not in recorded
            ):
                raise Rejection("Corrupted thought signature.")
        first = next((part for part in content["parts"] if lookup(part, "functionCall")), None)
        if first and not lookup(first, "thoughtSignature"):
            unsigned = unsigned or f"`{lookup(first, 'functionCall', 'name')}`, position {position}"
        elif not is_model(content) and parts(content, "text"):
            unsigned = None  # Only the steps since the last ordinary user message need one.
    if unsigned and not request.model.startswith("gemini-2"):
        raise Rejection(
            "Function call is missing a thought_signature in functionCall parts. This is required for tools "
            f"to work correctly. Additional data, function call {unsigned}."
        )


def _check_declarations(request: Request) -> None:
    names = request.declared
    for index, (name, declaration) in enumerate(zip(names, request.declarations, strict=True)):
        where = f"* GenerateContentRequest.tools[0].function_declarations[{index}]"
        if not _FUNCTION_NAME.fullmatch(name):
            raise Rejection(
                f"{where}.name: Invalid function name. Must start with a letter or an underscore. Must be "
                "alphameric (a-z, A-Z, 0-9), underscores (_), dots (.), colons (:), or dashes (-), with a "
                "maximum length of 128."
            )
        if name in names[:index]:
            raise Rejection(f"Duplicate function declaration found: {name}")
        schema, openapi = lookup(declaration, "parametersJsonSchema"), declaration.get("parameters")
        if schema is not None:
            if openapi is not None:
                raise Rejection(f"{where}: parameters and parameters_json_schema are mutually exclusive.")
            if schema.get("type") != "object":
                raise Rejection(f"{where}.parameters_json_schema: the schema must be of type object.")
            _check_schema(schema, f"{where}.parameters_json_schema")
        for parameter in lookup(schema or openapi, "properties") or {}:
            if not _PARAMETER_NAME.fullmatch(parameter):
                raise Rejection(
                    f"{where}.parameters: Invalid parameter name `{parameter}`. Must start with a letter or "
                    "an underscore and hold only a-z, A-Z, 0-9 or underscores, with a maximum length of 64."
                )


def _check_schema(schema: Any, where: str) -> None:
    if isinstance(schema, bool):
        return
    for keyword, value in schema.items():
        if keyword not in SCHEMA_KEYWORDS:
            raise Rejection(f"Invalid JSON payload received. Unknown name \"{keyword}\" at '{where}'.")
        if "$ref" in schema and not keyword.startswith("$"):
            raise Rejection(f'{where}: a schema with $ref cannot also set "{keyword}".')
        if keyword in ("properties", "$defs"):
            for name, child in value.items():
                _check_schema(child, f"{where}.{keyword}.{name}")
        elif keyword in ("anyOf", "oneOf", "prefixItems"):
            for index, child in enumerate(value):
                _check_schema(child, f"{where}.{keyword}[{index}]")
        elif keyword in ("items", "additionalProperties"):
            _check_schema(value, f"{where}.{keyword}")


def _check_config(request: Request) -> None:
    where = "* GenerateContentRequest.tool_config.function_calling_config"
    is_json = lookup(request.body, "generationConfig", "responseMimeType") == "application/json"
    if request.mode not in ("AUTO", "ANY", "VALIDATED", "NONE"):
        raise Rejection(f'{where}.mode: Invalid value "{request.mode}".')
    if request.vertex and lookup(request.body, "serviceTier") == "flex":
        raise Rejection("Invalid value at 'service_tier', \"flex\"")
    if request.mode == "ANY" and is_json:
        raise Rejection(
            "Forced function calling (ANY mode) with a response mime type: 'application/json' is unsupported"
        )
    if request.mode == "ANY" and not request.declarations:
        raise Rejection("Function calling config is set without function_declarations.")
    if request.allowed and request.mode in ("AUTO", "NONE"):
        raise Rejection(f"{where}: Please set allowed_function_names only when the mode is ANY or VALIDATED.")
    if undeclared := sorted(set(request.allowed) - set(request.declared)):
        raise Rejection(
            f"{where}: allowed_function_names should be a subset of the provided function_declarations. "
            f"Not declared: {', '.join(undeclared)}."
        )
    if request.schema is not None:
        if not is_json:
            raise Rejection(
                "response_json_schema is only supported with response_mime_type 'application/json'."
            )
        _check_schema(request.schema, "* GenerateContentRequest.generation_config.response_json_schema")
    if lookup(request.body, "cachedContent") and any(
        lookup(request.body, name) for name in ("systemInstruction", "tools", "toolConfig")
    ):
        raise Rejection(
            "CachedContent can not be used with GenerateContent request setting system_instruction, tools or "
            "tool_config."
        )
