"""Finding the human parts of a flow's values. A contract can have any shape, so this goes by convention."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

from stepward.console.words import label, revealed
from stepward.models.encoding import loads
from stepward.models.runs import Job
from stepward.models.steps import Asked, Decided, Ended, Step

MESSAGE_NAMES = ("customer_message", "message", "reply", "body", "text", "question", "description")
_EXCERPT = 160
# A tool's result can hold megabytes.
_MOST_VALUES, _LONGEST_TEXT = 600, 10_000


@dataclass(frozen=True)
class Said:
    by: Literal["customer", "assistant"]
    text: str


def split(value: Any) -> tuple[str, Any]:
    """An input's or an output's message, and the rest of it."""
    if isinstance(value, str):
        return value, None
    if not isinstance(value, dict):
        return "", value
    texts = {name: each for name, each in value.items() if isinstance(each, str) and each.strip()}
    prose = sorted((name for name in texts if " " in texts[name]), key=lambda name: -len(texts[name]))
    main = next((name for name in (*MESSAGE_NAMES, *prose) if name in texts), None)
    return texts.get(main, ""), {name: each for name, each in value.items() if name != main}


def given(value: Any) -> Any:
    return (
        {name: each for name, each in value.items() if each is not None} if isinstance(value, dict) else value
    )


def parsed(text: str) -> Any:
    try:
        return loads(text) if text.startswith("{") else text
    except ValueError:
        return text


def excerpt(value: Any) -> str:
    return _line(split(value)[0]) or gist(value)


def gist(value: Any) -> str:
    """An object's simple values, on one line. A bare number would mean nothing, so it keeps its name."""
    pairs = value.items() if isinstance(value, dict) else ()
    simple = [(name, each) for name, each in pairs if type(each) in (str, int, float)]
    return _line(" · ".join(each if type(each) is str else f"{label(name)} {each}" for name, each in simple))


def _line(text: str) -> str:
    text = " ".join(revealed(text[: _EXCERPT * 10]).split())
    return text if len(text) <= _EXCERPT else text[:_EXCERPT] + "…"


def conversation(runs: Sequence[tuple[Job, Sequence[Step]]]) -> Iterator[Said]:
    """All that the customer wrote and was told, up to the last run's answer."""
    for position, (job, steps) in enumerate(runs, 1):
        if text := split(job.input)[0]:
            yield Said("customer", text)
        asked = None
        for step in steps:
            if isinstance(step, Asked) and step.kind.for_customer:
                asked = step.review
                yield Said("assistant", step.message)
            elif isinstance(step, Decided) and step.review == asked and step.action != "expire":
                yield Said("customer", step.text or ("Yes." if step.action == "approve" else "No."))
            elif isinstance(step, Ended) and position < len(runs) and (text := split(step.output)[0]):
                yield Said("assistant", text)


def abridge(value: Any) -> Any:
    """A result, fit to read. Money inside it is shown by its `display` text."""
    room = _MOST_VALUES

    def walk(item: Any, inner: bool) -> Any:
        nonlocal room
        room -= 1
        if isinstance(item, str) and len(item) > _LONGEST_TEXT:
            return f"{item[:_LONGEST_TEXT]}… ({len(item) - _LONGEST_TEXT:,} more characters not shown)"
        if isinstance(item, dict):
            if inner and isinstance(item.get("display"), str) and "currency" in item and len(item) <= 3:
                return walk(item["display"], True)
            kept = {name: walk(each, True) for name, each in islice(item.items(), 200) if room > 0}
            return kept | (
                {"…": f"{len(item) - len(kept):,} more not shown"} if len(kept) < len(item) else {}
            )
        if isinstance(item, list):
            shown = [walk(each, True) for each in item[:200] if room > 0]
            return shown + [f"… {len(item) - len(shown):,} more not shown"] * (len(shown) < len(item))
        return item

    return walk(value, False)


def has_unseen(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(has_unseen, [*value, *value.values()]))
    if isinstance(value, list):
        return any(map(has_unseen, value))
    return isinstance(value, str) and revealed(value) != value


def columns(rows: list[Any]) -> list[str]:
    """The headings, if the list is small flat objects that are alike."""
    names = list(rows[0]) if isinstance(rows[0], dict) else []
    alike = all(
        isinstance(row, dict)
        and list(row) == names
        and not any(isinstance(v, dict | list) for v in row.values())
        for row in rows
    )
    return names if alike and len(names) <= 5 else []
