"""Pydantic's JSON Schema, narrowed to the subset that Gemini takes.

A constraint that Gemini does not take moves into the description. Pydantic still enforces it.
"""

import json
from typing import Any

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
