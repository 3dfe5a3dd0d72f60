"""From a stored run to a case."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from stepward.controller.state import FAILURES, Call, text_of
from stepward.errors import Conflict
from stepward.evals import files, names
from stepward.evals.cases import Case, Json
from stepward.evals.trial import Family, conversation
from stepward.models.encoding import loads
from stepward.models.reviews import Kind
from stepward.models.runs import Status
from stepward.models.steps import Asked, Called, Concern, Decided, Doubted, Intent, Replied, Stalled, Step
from stepward.models.store import registry
from stepward.producers.run import Run

Steps = Sequence[tuple[Family, int, Step]]
_CORRECTIONS = ("reject", "resolve", "send_back")


def case_from(run: Run[Any], *, name: str | None = None, replies: bool = False) -> Case:
    """A case with the run's input, tool results and people's answers.

    It expects what happened, except where a reviewer corrected the run: there it expects the model to get it
    right unaided. With `replies`, the model's own are scripted in it too.
    """
    turns = conversation(run.backend, run.id)
    last = turns[-1]
    if not last.trace.outcome.status.settled:
        raise Conflict(f"The run {run.id} is still going. Wait until it ends or needs a person.")
    with run.backend.database.read() as tx:
        interface = registry.interface(tx, last.trace.job.flow)
    steps = [each for turn in turns for each in turn.steps()]
    corrections = list(_corrections(list(last.steps())))
    data = inputs(turns)
    for given in [*data.get("earlier", ()), data["input"]]:
        for key in names.undeclared(given, interface.input) if interface else ():
            del given[key]
    notes = [f"From {run.id}.", *(_note(asked, decided) for asked, decided in corrections)]
    resolved = [decided.output for _, decided in corrections if decided.action == "resolve"]
    data |= {
        "tools": entries(turns),
        "people": _unaided(steps, [decided for _, decided in corrections]),
        "model": [_turn(step) for _, _, step in steps if isinstance(step, Replied)] if replies else None,
        "expect": _expect(last, corrections),
        "reference": resolved[-1] if resolved else last.trace.outcome.output,
    }
    data = {"name": name or run.id, "note": " ".join(notes)} | data
    return files.parse({key: value for key, value in data.items() if value}, {"input": {}}, "The run", 1)


def inputs(turns: Sequence[Family]) -> Json:
    """What was submitted, as the keys of a case."""
    job = turns[-1].trace.job
    return {
        "earlier": [dict(turn.trace.job.input) for turn in turns[:-1]],
        "input": dict(job.input),
        "caller": job.request.caller,
        "metadata": job.request.metadata,
        "subject": job.subject,
        "tenant": None if job.tenant == "default" else job.tenant,
        "key": job.key or job.ticket,
    }


def entries(turns: Sequence[Family]) -> dict[str, list[Json]]:
    """What each tool did. `when` is kept only where it matters, so a reworded call still gets a result."""
    found: dict[str, list[tuple[Any, Json]]] = defaultdict(list)
    for run, call in (each for turn in turns for each in turn.calls()):
        release, steps = run.trace.release, run.trace.steps
        spec = release.tools.get(call.name) if release else None
        if spec is None or call.child:
            continue
        for position, step in enumerate(steps):
            if isinstance(step, Called | Doubted | Stalled) and step.call == call.index:
                entry = _entry(step, call, spec.kind != "read", steps[position + 1 :])
                found[call.name] += [(call.arguments, entry)] if entry else []

    def written(calls: list[tuple[Any, Json]]) -> Iterator[Json]:
        picky = any(arguments != calls[0][0] or "refuse" in entry for arguments, entry in calls)
        return ({"when": arguments} | entry if picky and arguments else entry for arguments, entry in calls)

    return {tool: list(written(calls)) for tool, calls in found.items() if calls}


def _entry(step: Called | Doubted | Stalled, call: Call, write: bool, later: Sequence[Step]) -> Json | None:
    if isinstance(step, Doubted):
        return (
            None
            if step.cause == "unconfirmed"
            else {"fault": "error" if step.cause == "error" else "timeout"}
        )
    if isinstance(step, Stalled):
        after = next(iter(later), None)
        gave_up = getattr(after, "reason", None) in ("waited_too_long", "keeps_failing")
        return {"fault": "unavailable"} if gave_up else None
    if step.error is None:
        return {"returns": step.output} if step.typed else None
    # A write that has no intent was stopped by a guard, which will run again.
    if step.via in ("customer", "reviewer") or (write and not call.intent):
        return None
    if step.error.type in FAILURES:
        return {"fault": "timeout" if step.error.type == "timeout" else "error"}
    if step.error.type == "escalated":
        concern = next(each for each in later if isinstance(each, Concern))
        return {"escalate": step.error.message, "code": concern.reason} | (
            {"flag": concern.flag} if concern.flag else {}
        )
    return {"refuse": step.error.message} if step.error.type == "refused" else None


def decisions(steps: Steps) -> Iterator[tuple[Asked, Decided]]:
    """What people said. A repeat write is left out: only the ledger of live writes asks about one."""
    asked = {step.review: step for _, _, step in steps if isinstance(step, Asked)}
    for _, _, step in steps:
        answered = isinstance(step, Decided) and step.action != "expire" and step
        if answered and asked[answered.review].kind is not Kind.REPEAT_WRITE:
            yield asked[answered.review], answered


def answer(asked: Asked, decided: Decided) -> Json:
    match decided.action:
        case "approve" | "reject" if asked.kind is Kind.CONFIRM:
            return {"confirm": decided.action == "approve"}
        case "approve":
            return {"approve": decided.arguments or True}
        case "resolve":
            return {"resolve": decided.output}
        case "happened" | "did_not_happen":
            return {"happened": decided.action == "happened"}
    return {decided.action: decided.text}


def _corrections(steps: Steps) -> Iterator[tuple[Asked, Decided]]:
    for asked, decided in decisions(steps):
        edited = decided.arguments not in (None, asked.arguments)
        if not asked.kind.for_customer and (edited or decided.action in _CORRECTIONS):
            yield asked, decided


def _unaided(steps: Steps, corrections: list[Decided]) -> list[Json]:
    """People's answers without their corrections. An edited call is approved as the model makes it."""
    return [
        {"approve": True} if decided in corrections else answer(asked, decided)
        for asked, decided in decisions(steps)
        if decided not in corrections or decided.action == "approve"
    ]


def _note(asked: Asked, decided: Decided) -> str:
    about = asked.tool or f"the run ({asked.reason})"
    if decided.action == "approve":
        return f"A reviewer edited the arguments of {about}."
    if decided.action == "resolve":
        return f"A reviewer resolved {about} with the reference output."
    return f"A reviewer {'rejected' if decided.action == 'reject' else 'sent back'} {about}: {decided.text}"


def _expect(run: Family, corrections: list[tuple[Asked, Decided]]) -> Json:
    outcome, steps = run.trace.outcome, [step for _, _, step in run.steps()]
    declined = [
        asked.tool
        for asked, decided in corrections
        if asked.tool
        and decided.action != "approve"
        and not any(isinstance(s, Intent) and s.tool == asked.tool for s in steps)
    ]
    writes = defaultdict(list)
    for owner, call in run.calls():
        proposed = any(each.call == call.index for each in owner.state.proposals)
        waiting = owner.state.asked and owner.state.asked.call == call.index and owner.state.asked.arguments
        if (call.intent or proposed or waiting) and call.name not in declined:
            writes[call.name].append(call.arguments)
    ending: Json = {"status": outcome.status.value, "reason": outcome.reason}
    if outcome.reason == "rejected":  # A person ended it, so it must reach one.
        ending = {"status": Status.IN_REVIEW.value}
    elif outcome.reason == "resolved" or outcome.status is Status.CANCELLED:
        ending = {"status": Status.COMPLETED.value}
    output = outcome.output if outcome.reason == "resolved" and isinstance(outcome.output, dict) else {}
    expect = ending | {
        "route": None if any(asked.tool is None for asked, _ in corrections) else outcome.route,
        "flags": list(outcome.flags),
        "never_asked": list(dict.fromkeys(declined)),
        "called": [tool for tool in outcome.tools if tool not in declined],
        "arguments": {tool: _agreed(calls) for tool, calls in writes.items()},
        "output": _exact(output),
    }
    return {name: value for name, value in expect.items() if value}


def _agreed(calls: list[Json]) -> Json:
    return _exact(
        {name: value for name, value in calls[0].items() if all(c.get(name) == value for c in calls)}
    )


def _exact(values: Json) -> Json:
    """The values that a model can be expected to repeat: not prose, and not an estimate."""
    return {
        name: value
        for name, value in values.items()
        if isinstance(value, int | None)
        or (isinstance(value, float) and "confidence" not in name)
        or (isinstance(value, str) and len(value) <= 64 and not any(map(str.isspace, value)))
    }


def _turn(reply: Replied) -> Json:
    calls = [
        {"call": made["name"]} | ({"arguments": made["args"]} if made.get("args") else {})
        for made in (part["functionCall"] for part in reply.parts if "functionCall" in part)
    ]
    if reply.fault and reply.finish != "STOP":
        return {"finish": reply.finish}
    if calls:
        return calls[0] if len(calls) == 1 else {"parallel": calls}
    text = text_of(reply.parts)
    try:
        said = loads(text, allow_inf_nan=False)
    except ValueError:
        said = None
    if not isinstance(said, dict) or (reply.router and not {"route", "confidence"} <= said.keys()):
        return {"say": text}
    if reply.router:
        return {name: said[name] for name in ("route", "confidence", "target") if said.get(name) is not None}
    return {"answer": said}
