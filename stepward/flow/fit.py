"""Whether today's code can carry on a run that began on an earlier release."""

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
    return None


def under_todays_rules(release: Release, flow: Flow[Any, Any]) -> Release:
    """Prerequisites are guards, so a rollback removes none."""
    tools = {
        name: spec.model_copy(update={"after": flow.specs[name].after}) if name in flow.specs else spec
        for name, spec in release.tools.items()
    }
    return release.model_copy(update={"tools": tools})


def _change(then: dict[str, Any], now: dict[str, Any]) -> str | None:
    before, after = then.get("properties", {}), now.get("properties", {})
    for name in now.get("required", ()):
        if name not in before:
            return f"{name} is new and required"
    for name, schema in before.items():
        if name not in after:
            return f"{name} is gone"
        if _types(after[name]) and not _types(schema) <= _types(after[name]):
            return f"{name} has another type"
        if change := _change(schema.get("items", schema), after[name].get("items", after[name])):
            return change
    return None


def _types(schema: dict[str, Any]) -> set[str]:
    found = {each["type"] for each in schema.get("anyOf", [schema]) if "type" in each}
    return found | {"integer"} if "number" in found else found
