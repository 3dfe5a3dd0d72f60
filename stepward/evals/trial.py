"""One case, played once."""

import asyncio
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Any

from stepward.controller.state import Call, State
from stepward.evals.cases import Answer, Case, Entry
from stepward.models.evals import Score
from stepward.models.release import DECIMAL
from stepward.models.runs import Job, Outcome
from stepward.models.steps import Delegated, Step
from stepward.producers.backend import Backend
from stepward.producers.traces import Trace, read

# A run's id, and a call's position in it.
CallId = tuple[str, int]
Schema = dict[str, Any]


def matches(wanted: Any, found: Any, schema: Schema) -> bool:
    """Equal, except that an object may have more keys than are asked for, and a Decimal any spelling."""
    definitions = schema.get("$defs", {})
    return _same(_decimals(wanted, [schema], definitions), _decimals(found, [schema], definitions))


def _choices(schemas: Iterable[Any], definitions: Schema) -> Iterator[Schema]:
    for schema in schemas:
        if isinstance(schema, dict):
            yield schema
            named = definitions.get(schema.get("$ref", "").rpartition("/")[2])
            yield from _choices([named, *schema.get("anyOf", ()), *schema.get("oneOf", ())], definitions)


def _decimals(value: Any, schemas: Iterable[Any], definitions: Schema) -> Any:
    """Only where the schema has a Decimal: as an id or a version, "1.10" is not "1.1"."""
    choices = list(_choices(schemas, definitions))
    if isinstance(value, dict):
        return {
            name: _decimals(
                inner,
                [each.get("properties", {}).get(name, each.get("additionalProperties")) for each in choices],
                definitions,
            )
            for name, inner in value.items()
        }
    if isinstance(value, list):
        return [_decimals(inner, [each.get("items") for each in choices], definitions) for inner in value]
    if any(DECIMAL in each for each in choices):
        with suppress(InvalidOperation):
            if (number := Decimal(str(value))).is_finite():
                return number
    return value


def _same(wanted: Any, found: Any) -> bool:
    if isinstance(wanted, dict):
        return isinstance(found, dict) and all(k in found and _same(v, found[k]) for k, v in wanted.items())
    if isinstance(wanted, list):
        return isinstance(found, list) and len(wanted) == len(found) and all(map(_same, wanted, found))
    return bool(wanted == found) and isinstance(wanted, bool) == isinstance(found, bool)


class Family:
    """A run with the runs that it handed work to."""

    def __init__(self, backend: Backend, run_id: str) -> None:
        self.trace = read(backend, run_id)
        self.children = {child.id: Family(backend, child.id) for child in self.trace.children}

    @cached_property
    def state(self) -> State:
        return self.trace.state()

    def members(self) -> Iterator["Family"]:
        yield self
        for child in self.children.values():
            yield from child.members()

    def steps(self) -> Iterator[tuple["Family", int, Step]]:
        """Each step with its run and position. A child's come where it was called."""
        for position, step in enumerate(self.trace.steps):
            yield self, position, step
            if isinstance(step, Delegated) and step.child in self.children:
                yield from self.children[step.child].steps()

    def calls(self) -> Iterator[tuple["Family", Call]]:
        for call in self.state.calls:
            yield self, call
            if call.child in self.children:
                yield from self.children[call.child].calls()


def conversation(backend: Backend, run_id: str) -> list[Family]:
    """The run, after those of its earlier turns that are still stored."""
    last = Family(backend, run_id)
    return [*(Family(backend, job.id) for job, _ in last.trace.earlier), last]


@dataclass(eq=False)
class Play:
    """What is left of a case while it runs, and what has been seen."""

    case: Case
    jobs: list[Job]  # One for each turn of the conversation.
    turns: deque[Any]  # The model's.
    people: deque[Answer] = field(init=False)
    reached: set[CallId] = field(default_factory=set)  # Calls that got past every guard.
    faulted: set[CallId] = field(default_factory=set)  # Those whose fault is the case's own.
    problems: list[str] = field(default_factory=list)  # Where the run went and the case could not follow.
    outage: str | None = None
    in_order: asyncio.Lock = field(default_factory=asyncio.Lock)
    _used: set[tuple[str, int]] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.people = deque(self.case.people)

    def entry(self, tool: str, arguments: Any, schema: Schema) -> tuple[Entry | None, bool]:
        """The tool's next entry for these arguments, and whether it is the one that repeats."""
        entries = self.case.tools[tool]
        fitting = [position for position, each in enumerate(entries) if matches(each.when, arguments, schema)]
        if not fitting:
            return None, True
        position = next((each for each in fitting if (tool, each) not in self._used), fitting[-1])
        self._used.add((tool, position))
        return entries[position], position == fitting[-1]


@dataclass(frozen=True)
class Trial:
    """What a `check` function is given."""

    case: Case
    trace: Trace
    calls: tuple[Call, ...]  # All that the model made, in children too: name, arguments, result and error.
    ran: tuple[Call, ...]  # Those that code let through.
    text: str
    scores: tuple[Score, ...] = ()
    outage: str | None = None  # Why it could not be finished. It has then neither passed nor failed.

    @property
    def outcome(self) -> Outcome:
        return self.trace.outcome

    @property
    def output(self) -> Any:
        return self.outcome.output

    @property
    def failures(self) -> list[Score]:
        return [score for score in self.scores if not score.passed]

    @property
    def passed(self) -> bool:
        return not self.outage and not self.failures
