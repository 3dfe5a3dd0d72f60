"""Pydantic's JSON Schema, narrowed to the subset that Gemini takes.

A constraint that Gemini does not take moves into the description. Pydantic still enforces it.
"""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from stepward.models.release import DECIMAL

_KEPT = {"type", "format", "description", "enum", "minItems", "maxItems", "minimum", "maximum", "required"}
_TOLD = {
    "exclusiveMinimum": "greater than {}",
    "exclusiveMaximum": "less than {}",
    "multipleOf": "a multiple of {}",
    "minLength": "at least {} characters",
    "maxLength": "at most {} characters",
    "pattern": "matching {}",
    "uniqueItems": "without repeats",
    "default": "default {}",
}


class Published(GenerateJsonSchema):
    """Pydantic says that any text is a Decimal, so a reviewer's "-5" or "lots" would pass for an amount."""

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        made = super().decimal_schema(schema)
        given: dict[str, Any] = dict(schema)
        bounds = ("gt", "ge", "lt", "le", "multiple_of")
        limits: dict[str, Any] = {word: str(given[word]) for word in bounds if given.get(word) is not None}
        shape = ("max_digits", "decimal_places", "allow_inf_nan")
        limits |= {word: given[word] for word in shape if given.get(word) is not None}
        for option in made.get("anyOf", [made]):
            option[DECIMAL] = limits
        return made


def for_gemini(schema: dict[str, Any]) -> dict[str, Any]:
    definitions: dict[str, Any] = schema.get("$defs", {})
    recursive: set[str] = set()

    def narrow(node: Any, inside: tuple[str, ...]) -> Any:
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            name = node["$ref"].rpartition("/")[2]
            if name in inside:
                recursive.add(name)
                return {"$ref": node["$ref"]}
            siblings = {word: value for word, value in node.items() if word != "$ref"}
            return narrow(definitions[name] | siblings, (*inside, name))
        node = _inclusive(node)
        result = {word: value for word, value in node.items() if word in _KEPT}
        if "const" in node:
            result["enum"] = [node["const"]]
        if "properties" in node:
            result["properties"] = {name: narrow(each, inside) for name, each in node["properties"].items()}
        for word in ("items", "additionalProperties"):
            if word in node:
                result[word] = narrow(node[word], inside)
        for word, target in (("anyOf", "anyOf"), ("oneOf", "anyOf"), ("prefixItems", "prefixItems")):
            if word in node:
                result[target] = [narrow(each, inside) for each in node[word]]
        told = [
            text.format(json.dumps(node[word], ensure_ascii=False))
            for word, text in _TOLD.items()
            if node.get(word) is not None
        ]
        if DECIMAL in node and node.get("type") == "string":
            told.append("a number in digits")
        if "decimal_places" in node.get(DECIMAL, ()):
            told.append(f"at most {node[DECIMAL]['decimal_places']} decimal places")
        if told:
            result["description"] = f"{result.get('description', '')} ({', '.join(told)})".lstrip()
        return result

    narrowed: dict[str, Any] = narrow(schema, ())
    kept: dict[str, Any] = {}
    while missing := sorted(recursive - kept.keys()):
        kept[missing[0]] = narrow(definitions[missing[0]], (missing[0],))
    return narrowed | {"$defs": kept} if kept else narrowed


def _inclusive(node: dict[str, Any]) -> dict[str, Any]:
    node = dict(node)
    if node.get("type") == "integer":
        for exclusive, word, step in (
            ("exclusiveMinimum", "minimum", 1),
            ("exclusiveMaximum", "maximum", -1),
        ):
            if isinstance(node.get(exclusive), int):
                node[word] = node.pop(exclusive) + step
    return node
