"""A tool's parameters, and the check of what the model sends for them."""

import inspect
import re
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    PydanticUserError,
    ValidationError,
    ValidationInfo,
    create_model,
)

from stepward.errors import DefinitionError, InvalidInput
from stepward.flow.schema import Published
from stepward.models.encoding import dumps

# Numbers reach us as doubles, so a larger integer may not be the one that the model meant.
_EXACT = 2**53
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")


def _seen_before(value: str, info: ValidationInfo) -> str:
    if isinstance(info.context, _Seen) and not info.context.test(value):
        raise ValueError("this id is not in the input, a customer's reply or an earlier tool result")
    return value


class _Seen:
    def __init__(self, test: Callable[[str], bool]) -> None:
        self.test = test


KnownId = Annotated[str, AfterValidator(_seen_before)]
"""An id that the model must have been given, and cannot make up."""


class Parameters:
    """Validates strictly: the only change that it makes is to read 3.0 as 3."""

    def __init__(self, model: type[BaseModel]) -> None:
        self.model = model
        self.names = tuple(field.alias or name for name, field in model.model_fields.items())

    @classmethod
    def of(
        cls,
        tool: str,
        parameters: list[inspect.Parameter],
        hints: Mapping[str, Any],
        notes: Mapping[str, str],
    ) -> "Parameters":
        fields: dict[str, Any] = {}
        for position, parameter in enumerate(parameters):
            name = parameter.name
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise DefinitionError(
                    f"{tool}: the model passes arguments by name, so {parameter} cannot work"
                )
            if name not in hints:
                raise DefinitionError(f"{tool}: give the parameter {name} a type hint")
            if not _NAME.fullmatch(name):
                raise DefinitionError(f"{tool}: Gemini takes up to 64 ASCII characters in a name, not {name}")
            # Aliases let a parameter be called `schema` or `json`, which a model's field cannot.
            note = Field(alias=name, description=notes[name]) if notes.get(name) else Field(alias=name)
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[f"p{position}"] = (Annotated[hints[name], note], default)
        try:
            model = create_model(tool, **fields)
            model.model_json_schema()
        except PydanticUserError as error:
            raise DefinitionError(f"{tool}: a parameter's type has no JSON form. {error.message}") from None
        return cls(model)

    @cached_property
    def schema(self) -> dict[str, Any]:
        return self.model.model_json_schema(schema_generator=Published) | {"additionalProperties": False}

    def validate(self, raw: Any, seen: Callable[[str], bool] | None = None) -> tuple[dict[str, Any], Any]:
        """Return the arguments as Python values and as JSON. Raises InvalidInput or ValidationError."""
        parsed = self.model.model_validate_json(
            dumps(_exact(raw, "")), strict=True, extra="forbid", context=seen and _Seen(seen)
        )
        values = {
            name: getattr(parsed, field)
            for name, field in zip(self.names, self.model.model_fields, strict=True)
        }
        return values, parsed.model_dump(mode="json", by_alias=True, round_trip=True)

    def mean(self, stored: Any, values: dict[str, Any]) -> bool:
        """Whether stored arguments are these values, however they are spelt: "5.0" is "5.00" to a Decimal."""
        try:
            return self.validate(stored)[0] == values
        except (InvalidInput, ValidationError):
            return False


def unordered(value: Any) -> Any:
    """JSON with its lists sorted. Each process writes a set in an order of its own."""
    if isinstance(value, dict):
        return {name: unordered(inner) for name, inner in value.items()}
    return sorted(map(unordered, value), key=dumps) if isinstance(value, list) else value


def _exact(value: Any, path: str) -> Any:
    if isinstance(value, dict):
        return {name: _exact(inner, f"{path}.{name}") for name, inner in value.items()}
    if isinstance(value, list):
        return [_exact(inner, f"{path}.{position}") for position, inner in enumerate(value)]
    if isinstance(value, int | float) and abs(value) >= _EXACT:
        raise InvalidInput("Invalid arguments", {path[1:]: "a number this large cannot be sent exactly"})
    return int(value) if isinstance(value, float) and value.is_integer() else value
