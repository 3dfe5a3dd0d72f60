"""The flow's input fields, and what to look for in a file to fill each."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import partial
from shlex import quote
from typing import Any

from stepward.errors import InvalidInput
from stepward.producers.tickets import cells
from stepward.producers.tickets.cells import BadValue, Convert
from stepward.producers.tickets.mapping import Mapping, fold, spellings
from stepward.producers.tickets.markup import html_to_text

Schema = dict[str, Any]

# Not valid Python names, so that no field can collide with them.
KEY = "--key"
STATUS = "--status"
KEY_NAMES = ("ticket id", "issue id", "conversation id", "case id", "ticket number", "id")
_ID_NAME = re.compile(r"(?:^|_)(?:ids?|key|number)$|[a-z]I[dD]s?$").search


@dataclass(frozen=True)
class Want:
    """Something to find in a file: a field, the key or the status."""

    target: str
    names: tuple[str, ...]
    """The sources to try, best first."""
    named: bool = False
    """The user chose the source, so it must be there."""
    required: bool = False
    many: bool = False

    @property
    def needed(self) -> bool:
        return self.named or self.required


class Fields:
    """A schema and a mapping, checked against each other."""

    def __init__(self, schema: Schema, mapping: Mapping) -> None:
        self._definitions: Schema = schema.get("$defs", {})
        root = self._options(schema)[0]
        self.schemas: dict[str, Schema] = root.get("properties", {})
        self.required = frozenset(root.get("required", ()))
        self._html = {self._field(name, "--html") for name in mapping.html}
        sources = [(self._field(name, "--map"), source) for name, source in mapping.sources]
        constants = [(self._field(name, "--set"), value) for name, value in mapping.constants]
        given = [name for name, _ in sources + constants]
        for name in given:
            if given.count(name) > 1:
                raise InvalidInput(f"{name} is given twice by --map or --set. Keep one.")
        for name in self._html:
            if self._kind(self.schemas[name]) != "string":
                raise InvalidInput(f"--html applies to text, and {name} is not a text field")
        self.constants = {name: self._constant(name, value) for name, value in constants}
        self.wants = self._wants(dict(sources), mapping.key)

    def converter(self, name: str, *, decimal_point: bool) -> Convert:
        if name in self._html:
            return lambda value: cells.to_text(html_to_text(cells.to_text(value)))
        return self._converter(name, self.schemas[name], decimal_point)

    def when_empty(self, name: str) -> dict[str, Any] | None:
        """What an empty cell adds to the input, or None if the field cannot be empty."""
        if name not in self.required:
            return {}
        if any(option.get("type") == "null" for option in self._options(self.schemas[name])):
            return {name: None}
        return {name: []} if self._kind(self.schemas[name]) == "array" else None

    def _wants(self, sources: dict[str, str], key: str | None) -> list[Want]:
        wants = [
            Want(
                name,
                (sources.get(name, name),),
                named=name in sources,
                required=name in self.required,
                many=self._kind(schema) == "array",
            )
            for name, schema in self.schemas.items()
            if name not in self.constants
        ]
        if key:
            wants.append(Want(KEY, (key,), named=True))
        elif key is None:
            # An "id" that fills account_id names the customer, whose tickets would all look like one.
            taken = {
                fold(source) for name, source in sources.items() if fold(name) not in map(fold, KEY_NAMES)
            }
            wants.append(Want(KEY, tuple(name for name in KEY_NAMES if fold(name) not in taken)))
        if all(fold(want.names[0]) != "status" for want in wants if want.names):
            wants.append(Want(STATUS, ("status",)))
        return wants

    def _field(self, name: str, flag: str) -> str:
        found = spellings(name, tuple(self.schemas))
        if len(found) != 1:
            raise InvalidInput(f"{flag} names {name!r}, but the flow's fields are {', '.join(self.schemas)}")
        return found[0]

    def _constant(self, name: str, value: str) -> Any:
        try:
            return self.converter(name, decimal_point=True)(value)
        except BadValue as fault:
            raise InvalidInput("--set has a bad value", {name: str(fault)}) from None

    def _options(self, schema: Schema) -> list[Schema]:
        if "$ref" in schema:
            return self._options(self._definitions.get(schema["$ref"].rpartition("/")[2], {}))
        if branches := schema.get("anyOf") or schema.get("oneOf"):
            return [option for branch in branches for option in self._options(branch)]
        if isinstance(schema.get("type"), list):
            return [{**schema, "type": kind} for kind in schema["type"]]
        return [schema]

    def _values(self, schema: Schema) -> list[Schema]:
        return [option for option in self._options(schema) if option.get("type") != "null"]

    def _kind(self, schema: Schema) -> str | None:
        options = self._values(schema)
        kinds = {option.get("type") for option in options}
        if kinds == {"number", "string"}:
            return "decimal"  # How pydantic describes a Decimal.
        if kinds == {"number", "integer"}:
            return "number"
        return kinds.pop() if len(kinds) == 1 else None

    def _converter(self, name: str, schema: Schema, decimal_point: bool) -> Convert:
        options = self._values(schema)
        if options and all("enum" in option or "const" in option for option in options):
            choices = [choice for option in options for choice in option.get("enum") or [option["const"]]]
            return partial(cells.to_choice, choices=[choice for choice in choices if choice is not None])
        only = options[0] if len(options) == 1 else {}
        number = partial(cells.to_decimal, decimal_point=decimal_point)
        match self._kind(schema):
            case "string" if only.get("format") == "date-time":
                return lambda value: cells.to_moment(value).isoformat()
            case "string" if only.get("format") == "date":
                return lambda value: cells.to_moment(value).date().isoformat()
            case "string" if _ID_NAME(name):  # People do write phone and account numbers in groups.
                return partial(cells.to_id, may_group=name.endswith("number"))
            case "string":
                return cells.to_text
            case "boolean":
                return cells.to_boolean
            case "integer":
                return cells.to_integer
            case "number":
                return lambda value: float(number(value))
            case "decimal":
                return partial(cells.to_amount, decimal_point=decimal_point)
            case "array":
                item = only.get("items", {})
                numbers = self._kind(item) in ("number", "decimal")
                return partial(
                    cells.to_list, item=self._converter(name, item, decimal_point), numbers=numbers
                )
            case "object":  # Looked up as values arrive, because a model can contain itself.
                parts = only.get("properties", {})
                return partial(
                    cells.to_object,
                    fields=lambda part: self._converter(part, parts.get(part, {}), decimal_point),
                )
        return cells.unchanged


def not_found(file: str, missing: Iterable[Want], columns: Iterable[str], advice: str = "") -> InvalidInput:
    """The refusal of a file that lacks something, with the columns that it has."""
    names = [name for name in dict.fromkeys(columns) if name]
    lines = [f"{file} cannot fill the flow's input."]
    for want in missing:
        source = want.names[0]
        flag = "--key " if want.target == KEY else f"--map {want.target}="
        line = f"Nothing matches {flag}{quote(source)}." if want.named else f"No column for {want.target}."
        close = [name for name in names if _resembles(source, name)]
        if len(close) == 1:
            line += f" Did you mean {flag}{quote(close[0])}?"
        elif not want.named:
            line += f" Add {flag}COLUMN or --set {want.target}=VALUE, or export again with that column."
        lines.append(f"  {line}")
    shown = ", ".join(map(cells.quoted, names[:200])) or "none"
    lines.append(f"Its columns are: {shown}{f' and {len(names) - 200} more' if len(names) > 200 else ''}.")
    return InvalidInput("\n".join([*lines, advice]).rstrip())


def _resembles(source: str, column: str) -> bool:
    source, column = fold(source), fold(column[:200])
    return source in column or SequenceMatcher(None, source, column).ratio() > 0.85


def ambiguous(source: str, found: Iterable[str]) -> str:
    return f"{source} could be {' or '.join(map(repr, found))}; give the exact name with --map or --key"
