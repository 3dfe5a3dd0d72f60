"""A JSON Schema, reduced to the few shapes that a form can draw."""

from dataclasses import dataclass
from typing import Any, Literal

from stepward.console.words import label
from stepward.errors import InvalidInput
from stepward.producers import validation

Kind = Literal["text", "number", "choice", "group", "list", "pairs", "either"]
Schema = dict[str, Any]

# Marks a Decimal: a number that travels as text, so that it keeps its digits.
DIGITS = "x-digits"

_ANYTHING = [{"type": name} for name in ("string", "number", "boolean", "array", "object", "null")]
_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}
_NAMES = {
    "string": "Text",
    "integer": "A whole number",
    "number": "A number",
    "boolean": "Yes or no",
    "array": "A list",
    "object": "Named values",
}
_LIMITS = {
    "minimum": "at least {}",
    "exclusiveMinimum": "more than {}",
    "maximum": "at most {}",
    "exclusiveMaximum": "less than {}",
    "multipleOf": "a multiple of {}",
    "minLength": "at least {} characters",
    "maxLength": "at most {} characters",
    "minItems": "a list of at least {}",
    "maxItems": "a list of at most {}",
    "uniqueItems": "without repeats",
}
_FORMATS = {
    "date": "a date, such as 2027-01-31",
    "date-time": "a date and time, such as 2027-01-31T09:00:00Z",
    "time": "a time, such as 09:00:00",
    "email": "an email address",
    "uri": "a web address",
}


@dataclass(frozen=True)
class Shape:
    kind: Kind
    schema: Schema
    root: Schema
    nullable: bool = False

    @classmethod
    def of(cls, schema: Any, root: Schema) -> "Shape":
        schema = _resolve(schema, root)
        options = _options(schema, root)
        real = [option for option in options if option.get("type") != "null"]
        if [option.get("type") for option in real] == ["number", "string"] and "enum" not in real[1]:
            real = [real[0] | {DIGITS: True}]
        outer = {word: schema[word] for word in ("title", "description", "default") if word in schema}
        nullable = any(option.get("type") == "null" for option in options)
        if len(real) != 1:
            return cls("either", outer | {"anyOf": real}, root, nullable)
        only = real[0] | outer
        return cls(_kind(only), only, root, nullable)

    def inner(self, schema: Any) -> "Shape":
        return Shape.of(schema, self.root)

    @property
    def members(self) -> dict[Any, Any]:
        """A group's schemas, by name, or by position if it is a tuple."""
        return self.schema.get("properties") or dict(enumerate(self.schema.get("prefixItems", ())))

    @property
    def entry(self) -> "Shape":
        return self.inner(self.schema.get("items" if self.kind == "list" else "additionalProperties"))

    @property
    def variants(self) -> list["Shape"]:
        return [self.inner(option) for option in self.schema["anyOf"]]

    @property
    def choices(self) -> list[Any]:
        if "const" in self.schema:
            return [self.schema["const"]]
        return list(self.schema.get("enum", (True, False)))

    @property
    def name(self) -> str:
        """As one of several variants."""
        if self.kind == "choice" and self.schema.get("type") != "boolean":
            return " or ".join(map(label, self.choices[:3]))
        return str(self.schema.get("title") or _NAMES.get(self.schema.get("type", ""), "Other"))

    @property
    def rule(self) -> str:
        """What completes "Must be"."""
        schema = {word: value for word, value in self.schema.items() if (word, value) != ("minLength", 1)}
        limits = [text.format(schema[word]) for word, text in _LIMITS.items() if word in schema]
        return " and ".join(filter(None, [_FORMATS.get(schema.get("format", "")), *limits]))

    def variant_for(self, value: Any) -> int | None:
        """The first that takes the value is not enough: one with fewer fields would drop the others."""
        ranks = {
            n: (each.covers(value), each.allows(value))
            for n, each in enumerate(self.variants)
            if each.holds(value)
        }
        return max(ranks, key=ranks.__getitem__, default=None)

    def covers(self, value: Any) -> bool:
        """Whether the form has a place for every part of this value."""
        if value is None and self.nullable:
            return True
        if self.kind == "either":
            return any(each.covers(value) for each in self.variants)
        if not self.holds(value):
            return False
        if self.kind == "group":
            members, extras = self.members, bool(self.schema.get("additionalProperties"))
            parts = value.items() if isinstance(value, dict) else enumerate(value)
            return all(self.inner(members[n]).covers(part) if n in members else extras for n, part in parts)
        if self.kind in ("list", "pairs"):
            return all(map(self.entry.covers, value.values() if self.kind == "pairs" else value))
        return True

    def allows(self, value: Any) -> bool:
        try:
            validation.check(value, self.schema | {"$defs": self.root.get("$defs", {})}, "value")
        except InvalidInput:
            return False
        return True

    def holds(self, value: Any) -> bool:
        """Whether the form can show this value as it is. It may still break a limit."""
        if self.kind == "choice":
            return any(value == each and type(value) is type(each) for each in self.choices)
        if DIGITS in self.schema and isinstance(value, str):
            return True
        if type(value) not in _TYPES.get(self.schema.get("type", ""), ()):
            return False
        if self.kind == "group" and isinstance(value, dict):
            tags = {name: each["const"] for name, each in self.members.items() if "const" in each}
            required = self.schema.get("required", ())
            return all(value.get(n, tag) == tag for n, tag in tags.items()) and set(required) <= set(value)
        return True


def _resolve(schema: Any, root: Schema) -> Schema:
    if not isinstance(schema, dict):
        return {}
    if "$ref" not in schema:
        return schema
    target: Schema = root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2], {})
    return target | {word: value for word, value in schema.items() if word != "$ref"}


def _options(schema: Schema, root: Schema) -> list[Schema]:
    if several := schema.get("anyOf") or schema.get("oneOf"):
        return [each for option in several for each in _options(_resolve(option, root), root)]
    if "enum" in schema or "const" in schema:
        return [schema]
    if isinstance(schema.get("type"), list):
        return [schema | {"type": name} for name in schema["type"]]
    return [schema] if "type" in schema else _ANYTHING


def _kind(schema: Schema) -> Kind:
    if "enum" in schema or "const" in schema or schema["type"] == "boolean":
        return "choice"
    if "properties" in schema or "prefixItems" in schema:
        return "group"
    kinds: dict[str, Kind] = {"array": "list", "object": "pairs", "string": "text"}
    return kinds.get(schema["type"], "number")
