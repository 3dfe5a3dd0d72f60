"""Finding a value in a JSON ticket, by name or by JMESPath expression."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError, JMESPathTypeError
from jmespath.visitor import TreeInterpreter

from stepward.errors import InvalidInput
from stepward.producers.tickets.cells import BadValue
from stepward.producers.tickets.fields import ambiguous
from stepward.producers.tickets.mapping import spellings
from stepward.producers.tickets.source import Getter

_PLAIN = re.compile(r"[A-Za-z_]\w*", re.ASCII).fullmatch


def compile_expression(expression: str, flag: str) -> Getter:
    steps = expression.split(".")
    if all(map(_PLAIN, steps)):
        return partial(_follow, steps)
    try:
        visit = partial(TreeInterpreter().visit, jmespath.compile(expression).parsed)
    except JMESPathError as error:
        raise InvalidInput(f"{flag} is not valid JMESPath. {error}") from None

    def search(value: Any) -> Any:
        try:
            return visit(value)
        except JMESPathTypeError as error:  # Its own message quotes the value, private notes and all.
            expected = " or ".join(error.expected_types)
            raise BadValue(f"{error.function_name}() needs {expected} and got {error.actual_type}") from None
        except JMESPathError as error:
            raise InvalidInput(f"{expression} is not valid JMESPath. {error}") from None
        except TypeError:
            raise BadValue("the expression compares values of different types") from None

    return search


def _follow(steps: list[str], value: Any) -> Any:
    for step in steps:
        if not isinstance(value, dict):
            return None
        value = value.get(step)
    return value


class Lookup:
    """One source: a top-level name, spelled freely like a column, or else an expression."""

    def __init__(self, source: str, *, expression: bool) -> None:
        self.source = source
        self._search: Getter | None = None
        self._invalid: InvalidInput | None = None
        if expression and not _PLAIN(source):
            try:
                self._search = compile_expression(source, f"{source!r} names no column, and")
            except InvalidInput as error:  # "Account ID" is no expression, but it may be a name.
                self._invalid = error

    def get(self, ticket: dict[str, Any]) -> Any:
        if self.source in ticket:
            return ticket[self.source]
        if self._search:
            return self._search(ticket)
        found = spellings(self.source, tuple(ticket))
        if len(found) > 1:
            raise BadValue(ambiguous(self.source, found))
        return ticket[found[0]] if found else None

    def first_in(self, tickets: Iterable[dict[str, Any]]) -> str | None:
        """Return the source as the first ticket that has it spells it."""
        for ticket in tickets:
            if self._search and self.source not in ticket:
                with suppress(BadValue):
                    if self._search(ticket) not in (None, []):
                        return self.source
            elif found := spellings(self.source, tuple(ticket)):
                return found[0]
        return None

    def is_plausible(self, columns: Sequence[str]) -> bool:
        """Tell an expression whose value is always null from one with a typing mistake."""
        if not self._search:
            return False
        known = {step.strip('"') for column in columns for step in column.replace("[]", "").split(".")}
        return known.issuperset(_names(jmespath.compile(self.source).parsed))

    def check_syntax(self) -> None:
        if self._invalid and re.search(r"\[\?|[|`]|\w[.[]", self.source):
            raise self._invalid


def _names(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        if node["type"] == "field":
            yield node["value"]
        for child in node["children"]:
            yield from _names(child)


def paths(value: Any, prefix: str = "", depth: int = 6) -> Iterator[tuple[str, Any]]:
    """Yield the expression for each plain value and list in a ticket, with that value."""
    if isinstance(value, dict) and value and depth:
        for name, part in value.items():
            step = name if _PLAIN(name) else json.dumps(name, ensure_ascii=False)
            yield from paths(part, f"{prefix}.{step}" if prefix else step, depth - 1)
    elif prefix:
        yield prefix, value
        if isinstance(value, list) and depth:
            for part in value[:5]:
                if isinstance(part, dict):
                    yield from paths(part, f"{prefix}[]", depth - 1)
