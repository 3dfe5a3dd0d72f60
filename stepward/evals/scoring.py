"""A case's assertions. Each gives None when it holds, or else what was found instead."""

import asyncio
import inspect
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise
from typing import Any

from stepward.controller.state import Call
from stepward.evals.cases import Expect
from stepward.evals.trial import Family, Play, Schema, Trial, matches
from stepward.flow.callbacks import name_of
from stepward.flow.flow import Flow
from stepward.flow.loading import function_named
from stepward.models.encoding import dumps
from stepward.models.evals import Score
from stepward.models.release import ASK, ESCALATE
from stepward.models.steps import Asked, Feedback
from stepward.workers.active import redact

Verdicts = Iterator[tuple[str, str | None]]


def judge(play: Play, family: Family, flow: Flow[Any, Any]) -> Trial:
    case, trace = play.case, family.trace
    asked = [(run.trace.job.id, step) for run, _, step in family.steps() if isinstance(step, Asked)]
    put = {(run_id, step.call) for run_id, step in asked}
    calls = {(run.trace.job.id, call.index): call for run, call in family.calls()}
    ran = tuple(
        call
        for key, call in calls.items()
        if key in play.reached or (call.name in (ESCALATE, ASK) and (call.succeeded or key in put))
    )
    output, field = trace.outcome.output, case.expect.text_field
    said = output.get(field) if field and isinstance(output, dict) else output
    questions = [step.message for _, step in asked if step.kind.for_customer]
    trial = Trial(case, trace, tuple(calls.values()), ran, "\n".join([*questions, *_strings(said)]))
    if play.outage:
        return replace(trial, outage=play.outage)

    shown = [call for key, call in calls.items() if call in ran or key in put]
    writing = {name for member in flow.family() for name, spec in member.specs.items() if spec.writes}
    verdicts = [
        *(("case", problem) for problem in dict.fromkeys(play.problems)),
        *_ending(case.expect, trial),
        *_tools(case.expect, trial),
        *_arguments(case.expect, shown, writing, flow),
        *_words(case.expect, trial, flow.contract.interface.output),
        *_spend(case.expect, family),
        *(_check(function_named(each), trial) for each in case.expect.check),
    ]
    scores = (
        Score(case=case.name, name=name, passed=fault is None, message=redact(flow, fault or ""))
        for name, fault in verdicts
    )
    return replace(trial, scores=tuple(scores))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings(inner)


def _unless(holds: object, fault: str) -> str | None:
    return None if holds else fault


def _listed(items: Sequence[Any]) -> str:
    return ", ".join(map(str, items)) or "none"


def _ending(expect: Expect, trial: Trial) -> Verdicts:
    outcome = trial.outcome
    why = ": ".join(filter(None, [outcome.reason, outcome.message]))
    for name in ("status", "reason", "route"):
        wanted, found = getattr(expect, name), getattr(outcome, name)
        if wanted:
            fault = f"wanted {' or '.join(str(each or 'none') for each in wanted)}, got {found or 'none'}"
            yield name, _unless(found in wanted, f"{fault} ({why})" if why and name == "status" else fault)
    if "flags" in expect.model_fields_set:
        fault = f"wanted {_listed(expect.flags)}, got {_listed(outcome.flags)}"
        yield "flags", _unless(set(expect.flags) == set(outcome.flags), fault)


def _tools(expect: Expect, trial: Trial) -> Verdicts:
    ran = [call.name for call in trial.ran]

    def errors(tool: str) -> list[str]:
        return [call.error for call in trial.calls if call.name == tool and call.error]

    for tool, times in expect.called.items():
        if times is None:
            stopped = f" ({_listed(errors(tool))})" if errors(tool) else ""
            yield (
                f"called {tool}",
                _unless(tool in ran, f"it did not run{stopped}; these ran: {_listed(ran)}"),
            )
        else:
            yield f"called {tool}", _unless(ran.count(tool) == times, f"ran {ran.count(tool)}×, not {times}×")
    for name, calls in (("never", trial.ran), ("never_asked", trial.calls)):
        for tool in getattr(expect, name):
            made = [dumps(call.arguments) for call in calls if call.name == tool]
            yield f"{name} {tool}", _unless(not made, f"it was called with {_listed(made)}")
    for chain in expect.order:
        holds = set(chain) <= set(ran) and all(ran.index(a) < ran.index(b) for a, b in pairwise(chain))
        yield f"order {_listed(chain)}", _unless(holds, f"these ran: {_listed(ran)}")
    for tool, error in expect.errors.items():
        yield f"errors {tool}", _unless(error in errors(tool), f"wanted {error}, got {_listed(errors(tool))}")


def _arguments(expect: Expect, calls: list[Call], writing: set[str], flow: Flow[Any, Any]) -> Verdicts:
    tools = {name: tool for member in flow.family() for name, tool in member.tools.items()}
    for tool, wanted in expect.arguments.items():
        found = [call.arguments for call in calls if call.name == tool]
        schema = tools[tool].parameters.schema if tool in tools else {}
        holds = found and (all if tool in writing else any)(matches(wanted, each, schema) for each in found)
        got = _listed([dumps(each) for each in found]) if found else "no call"
        yield f"arguments {tool}", _unless(holds, f"wanted {dumps(wanted)}, got {got}")


def _folded(text: str) -> str:
    """A line break, a no-break space or a curly apostrophe does not hide a phrase."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("’", "'").split())


def _words(expect: Expect, trial: Trial, schema: Schema) -> Verdicts:
    output, text = trial.output, _folded(trial.text)
    if expect.valid_output:
        faults = [
            s.message for s in trial.trace.steps if isinstance(s, Feedback) and s.reason == "invalid_output"
        ]
        yield "valid_output", faults[0] if faults else _unless(output is not None, "there is no output")
    for name, wanted in expect.output.items():
        got = dumps(output.get(name)) if isinstance(output, dict) else "no output"
        yield (
            f"output {name}",
            _unless(matches({name: wanted}, output, schema), f"wanted {dumps(wanted)}, got {got}"),
        )
    if expect.max_words is not None:
        words = len(trial.text.split())
        yield "max_words", _unless(words <= expect.max_words, f"{words} words, over {expect.max_words}")
    if expect.contains:
        missing = [dumps(each) for each in expect.contains if _folded(each) not in text]
        yield "contains", _unless(not missing, f"{_listed(missing)} is not in {dumps(trial.text)}")
    if expect.forbidden:
        present = [dumps(each) for each in expect.forbidden if _folded(each) in text]
        yield "forbidden", _unless(not present, f"{_listed(present)} is in {dumps(trial.text)}")


def _spend(expect: Expect, family: Family) -> Verdicts:
    for name in ("usd", "model_calls", "tool_calls"):
        most = getattr(expect, f"max_{name}")
        if most is not None:
            spent = sum(getattr(member.trace.outcome, name) for member in family.members())
            yield f"max_{name}", _unless(spent <= most, f"{spent:g}, over {most:g}")


def _check(function: Callable[..., Any], trial: Trial) -> tuple[str, str | None]:
    name = f"check {name_of(function)}"
    try:
        verdict = function(trial)
        if inspect.iscoroutine(verdict):
            with ThreadPoolExecutor(1) as thread:  # The caller may be inside a loop of its own.
                verdict = thread.submit(asyncio.run, verdict).result()
    except AssertionError as error:
        return name, str(error) or "an assertion failed"
    except Exception as error:
        return name, f"it raised {type(error).__name__}: {error}"
    if verdict is None or verdict is True:
        return name, None
    return name, verdict if isinstance(verdict, str) and verdict else f"it returned {verdict!r}"
