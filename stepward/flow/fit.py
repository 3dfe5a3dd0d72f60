"""Whether today's code can carry on a run that began on an earlier release."""

from collections.abc import Iterator
from typing import Any

from stepward.flow.flow import Flow
from stepward.models.release import Release


def misfit(release: Release, flow: Flow[Any, Any]) -> str | None:
    return between(release, flow.release(""))


def between(release: Release, today: Release) -> str | None:
    """Why the code that made `today` cannot serve the release, or None if it can.

    It can when every call and answer that the release invites is one that today's code has a place for.
    """
    for name, then in release.tools.items():
        now = today.tools.get(name)
        if now is None:
            return f"the tool {name} is gone"
        if (now.kind, now.writes) != (then.kind, then.writes):
            return f"{name} was a {then.kind} and is a {now.kind}" + " that writes" * (now.kind == then.kind)
        if change := _change(then.parameters, now.parameters):
            return f"in the tool {name}, {change}"
    if change := _change(release.output, today.output):
        return f"in the output, {change}"
    for route, name, offered in _offers(release):
        for group in today.tools[name].after:
            if offered.isdisjoint(group):
                return f"{name} now comes after {' or '.join(group)}, which {route} does not offer before it"
    return None


def _offers(release: Release) -> Iterator[tuple[str, str, set[str]]]:
    """Each place where a tool is offered, with the tools that can have run by then."""
    for name in release.tools:
        yield "the release", name, set(release.tools)
    for route in release.routes:
        earlier: set[str] = set()
        for phase in route.phases:
            yield from ((f"its route {route.name}", name, earlier) for name in phase)
            earlier = earlier | set(phase)
        yield from ((f"its route {route.name}", name, earlier | set(route.tools)) for name in route.tools)


def under_todays_rules(release: Release, flow: Flow[Any, Any]) -> Release:
    """Prerequisites are guards, so a rollback removes none."""
    tools = {
        name: spec.model_copy(update={"after": flow.specs[name].after}) if name in flow.specs else spec
        for name, spec in release.tools.items()
    }
    return release.model_copy(update={"tools": tools})


def _change(then: dict[str, Any], now: dict[str, Any], name: str = "it") -> str | None:
    """A tighter limit or enum is no change: like a guard, it must hold for old releases too."""
    if "anyOf" in then:
        return next(filter(None, (_change(each, now, name) for each in then["anyOf"])), None)
    if "anyOf" in now:
        options = [each for each in now["anyOf"] if _takes(each, then)] or now["anyOf"]
        changes = [_change(then, each, name) for each in options]
        return changes[0] if all(changes) else None
    if not _takes(now, then):
        return f"{name} has another type"
    for word in ("items", "additionalProperties"):
        inner = then.get(word), now.get(word)
        if all(isinstance(each, dict) for each in inner) and (change := _change(then[word], now[word], name)):
            return change
    before, after = then.get("properties", {}), now.get("properties", {})
    for field in now.get("required", ()):
        if field not in before:
            return f"{field} is new and required"
    for field, schema in before.items():
        if change := _change(schema, after[field], field) if field in after else f"{field} is gone":
            return change
    return None


def _takes(now: dict[str, Any], then: dict[str, Any]) -> bool:
    was = then.get("type")
    return was is None or now.get("type") in (None, was, "number" if was == "integer" else was)
