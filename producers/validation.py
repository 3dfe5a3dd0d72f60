"""Checking a value against a schema that workers published, for producers that do not have the code."""

import re
from collections.abc import Collection
from functools import lru_cache
from itertools import islice
from typing import Any

from stepward.errors import InvalidInput
from stepward.models.encoding import dumps, loads


@lru_cache(maxsize=256)
def _validator(schema: str) -> Any:
    from jsonschema import Draft202012Validator

    return Draft202012Validator(loads(schema), format_checker=Draft202012Validator.FORMAT_CHECKER)


def check(value: Any, schema: dict[str, Any], what: str) -> None:
    """Raise InvalidInput, naming each bad field."""
    fields: dict[str, str] = {}
    for error in islice(_validator(dumps(schema)).iter_errors(value), 20):
        path = [str(part) for part in error.absolute_path]
        if error.validator == "required":
            missing = (name for name in error.validator_value if name not in error.instance)
            fields |= {".".join([*path, name]): "Field required" for name in missing}
        else:
            # The library's message starts with the value, which may be a whole ticket.
            fault = re.sub(f"^{re.escape(repr(error.instance))} ", "", error.message, count=1)
            fields[".".join(path) or what] = fault[:200]
    if fields:
        raise InvalidInput(f"The {what} is not valid", fields)


def one_of(value: str | None, choices: Collection[str], name: str) -> None:
    """A misspelt filter must not pass for an empty list."""
    if value is not None and value not in choices:
        raise InvalidInput(f"There is no such {name}", {name: f"must be one of {', '.join(choices)}"})


def cursor(value: str | None, prefix: str, name: str) -> None:
    if value is not None and not str(value).startswith(f"{prefix}_"):
        raise InvalidInput(
            "The page is not valid", {name: f"must be an id from the page before: {prefix}_..."}
        )


def comparable(value: Any, schema: dict[str, Any], root: dict[str, Any] | None = None) -> Any:
    """The value as a worker would read it, so that leaving a default out makes no difference."""
    root = root or schema
    for option in schema.get("anyOf", [schema]):
        if "$ref" in option:
            option = root["$defs"][option["$ref"].rpartition("/")[2]]
        if isinstance(value, dict) and "properties" in option:
            known = option["properties"]
            defaults = {name: each["default"] for name, each in known.items() if "default" in each}
            given = {
                name: comparable(each, known.get(name, {}), root) for name, each in (defaults | value).items()
            }
            return {
                name: each
                for name, each in given.items()
                if name in known or option.get("additionalProperties")
            }
        if isinstance(value, list) and isinstance(option.get("items"), dict):
            return [comparable(each, option["items"], root) for each in value]
    return value
