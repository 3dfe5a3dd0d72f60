"""Checking a value against a schema that workers published, for producers that do not have the code."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from stepward.errors import InvalidInput
from stepward.models.encoding import dumps, loads
from stepward.models.release import DECIMAL


@lru_cache(maxsize=256)
def _validator(schema: str) -> Any:
    from jsonschema import Draft202012Validator, validators

    kind = validators.extend(Draft202012Validator, {DECIMAL: _check_decimal})
    return kind(loads(schema), format_checker=Draft202012Validator.FORMAT_CHECKER)


@lru_cache(maxsize=256)
def _decimal(limits: str) -> TypeAdapter[Decimal]:
    given: dict[str, Any] = {
        name: Decimal(each) if isinstance(each, str) else each for name, each in loads(limits).items()
    }
    return TypeAdapter(Annotated[Decimal, Field(**given)])


def _check_decimal(_validator: Any, limits: dict[str, Any], value: Any, _schema: Any) -> Iterator[Exception]:
    import jsonschema

    if isinstance(value, str | int | float):
        try:
            _decimal(dumps(limits)).validate_json(dumps(value))
        except ValidationError as error:
            yield jsonschema.ValidationError(error.errors()[0]["msg"])


def _causes(errors: Iterable[Any]) -> Iterator[Any]:
    """For a union, such as any optional field, the faults under the one choice that has the value's type."""
    for error in errors:
        choices = defaultdict(list)
        for inner in error.context:
            choices[inner.relative_schema_path[0]].append(inner)
        wrong = [each for each in error.context if each.validator == "type" and not each.relative_path]
        for each in wrong:
            choices.pop(each.relative_schema_path[0], None)
        if len(choices) == 1:
            yield from _causes(*choices.values())
        else:
            yield wrong[0] if wrong and not choices else error


def check(value: Any, schema: dict[str, Any], what: str) -> None:
    """Raise InvalidInput, naming each bad field."""
    fields: dict[str, str] = {}
    for error in islice(_causes(_validator(dumps(schema)).iter_errors(value)), 20):
        path = [str(part) for part in error.absolute_path]
        if error.validator == "required":
            missing = (name for name in error.validator_value if name not in error.instance)
            fields |= {".".join([*path, name]): "Field required" for name in missing}
        else:
            # The library's message starts with the value, which may be a whole ticket.
            fault = re.sub(f"^{re.escape(repr(error.instance))} ", "", error.message, count=1)
            fields[".".join(path) or what] = fault[:200]
    if fields:
        raise InvalidInput(f"The {what} {'are' if what == 'arguments' else 'is'} not valid", fields)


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
