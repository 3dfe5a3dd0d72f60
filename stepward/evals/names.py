"""Checking a case's names against the flow. `never: [refnud]` would otherwise hold for ever."""

from collections.abc import Collection, Iterator
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError

from stepward.errors import ConfigurationError, InvalidInput
from stepward.evals.cases import Case
from stepward.flow.flow import Flow
from stepward.flow.handoffs import Handoff
from stepward.flow.loading import function_named
from stepward.flow.tools import Tool
from stepward.models.encoding import faults
from stepward.models.release import ASK, ESCALATE, UNSUPPORTED, UNSURE, Release

Faults = Iterator[tuple[str, str]]


def check(case: Case, flow: Flow[Any, Any], release: Release) -> None:
    """Names from the code or from the release will do, so that one set serves both."""
    tools: dict[str, list[Tool[..., Any] | Handoff]] = {name: [] for name in release.tools}
    for member in flow.family():
        for name, tool in member.tools.items():
            tools.setdefault(name, []).append(tool)
    routes = {*flow.routes, *(route.name for route in release.routes)}
    found = [*_inputs(case, flow), *_entries(case, tools), *_assertions(case, flow, tools, routes)]
    routes |= {name for member in flow.family() for name in member.routes} | {UNSURE, UNSUPPORTED}
    found += _unknown("model.route", [turn.route for turn in case.model or () if turn.route], routes, "route")
    if found:
        raise InvalidInput("It does not fit the flow", dict(found))


def _unknown(path: str, given: Collection[str], known: Collection[str], what: str) -> Faults:
    for name in given:
        if name not in known:
            close = get_close_matches(name, known, 1)
            hint = (
                f"did you mean {close[0]}?" if close else f"there are: {', '.join(sorted(known)) or 'none'}"
            )
            yield f"{path}.{name}", f"there is no such {what} ({hint})"


def undeclared(value: dict[str, Any], schema: dict[str, Any]) -> list[str]:
    """The keys that a model with this schema would drop."""
    return [] if schema.get("additionalProperties") else [key for key in value if key not in _fields(schema)]


def _fields(schema: dict[str, Any]) -> list[str]:
    if "$ref" in schema:  # A model that refers to itself.
        schema = schema["$defs"][schema["$ref"].rpartition("/")[2]]
    return list(schema.get("properties", ()))


def _inputs(case: Case, flow: Flow[Any, Any]) -> Faults:
    schema = flow.contract.interface.input
    for path, value in [("input", case.input), *(("earlier", each) for each in case.earlier)]:
        yield from _unknown(path, undeclared(value, schema), _fields(schema), "field")


def _arguments(path: str, given: Collection[str], tools: list[Tool[..., Any] | Handoff]) -> Faults:
    if tools:
        yield from _unknown(
            path, given, {name for tool in tools for name in tool.parameters.names}, "argument"
        )


def _entries(case: Case, tools: dict[str, list[Tool[..., Any] | Handoff]]) -> Faults:
    yield from _unknown("tools", case.tools, tools, "tool")
    for name, entries in case.tools.items():
        for entry in entries:
            yield from _arguments(f"tools.{name}.when", entry.when, tools.get(name, []))
            if entry.kind == "returns" and tools.get(name):
                problems = [_misfit(tool, entry.returns) for tool in tools[name]]
                if all(problems):
                    yield from ((f"tools.{name}.returns.{key}", fault) for key, fault in problems[0].items())


def _misfit(tool: Tool[..., Any] | Handoff, value: Any) -> dict[str, str]:
    try:
        (tool.flow if isinstance(tool, Handoff) else tool).restore(value)
    except ValidationError as error:
        return faults(error)
    return {}


def _assertions(
    case: Case, flow: Flow[Any, Any], tools: dict[str, list[Tool[..., Any] | Handoff]], routes: set[str]
) -> Faults:
    expect, callable_tools = case.expect, {*tools, ESCALATE, ASK}
    for name in ("called", "never", "never_asked", "arguments", "errors"):
        yield from _unknown(f"expect.{name}", getattr(expect, name), callable_tools, "tool")
    for chain in expect.order:
        yield from _unknown("expect.order", chain, callable_tools, "tool")
    for name, arguments in expect.arguments.items():
        yield from _arguments(f"expect.arguments.{name}", arguments, tools.get(name, []))
    fallbacks = {UNSURE, UNSUPPORTED, "skipped"} if routes else set()
    yield from _unknown("expect.route", expect.route, routes | fallbacks, "route")
    schema = flow.contract.interface.output
    yield from _unknown("expect.output", undeclared(expect.output, schema), _fields(schema), "field")
    if expect.text_field:
        yield from _unknown("expect.text_field", [expect.text_field], _fields(schema), "field")
    for each in expect.check:
        try:
            function_named(each)
        except ConfigurationError as error:
            yield "expect.check", str(error)
