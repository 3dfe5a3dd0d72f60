"""A `confirm=` template: the question that a customer reads, worded from a write's arguments."""

import string
from collections.abc import Callable, Mapping
from decimal import Decimal
from enum import Enum
from typing import Any

from pydantic import BaseModel

from stepward.errors import DefinitionError
from stepward.flow.arguments import Parameters


class _Wording(string.Formatter):
    """Python's own way to print an enum, a list or a model is no way to ask a customer."""

    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, Enum):
            value = value.value
        if isinstance(value, BaseModel):
            value = {name.replace("_", " "): each for name, each in value if each is not None}
        if isinstance(value, Mapping):
            return ", ".join(self.format("{}: {}", *pair) for pair in value.items())
        if isinstance(value, list | tuple | set | frozenset):
            parts = [self.format_field(each, format_spec) for each in value]
            if isinstance(value, set | frozenset):  # Each process has an order of its own.
                parts.sort()
            return ("; " if any(", " in part for part in parts) else ", ").join(parts)
        return format(value, format_spec or ("f" if isinstance(value, Decimal) else ""))


def question(template: str, parameters: Parameters, role: str) -> Callable[..., str]:
    wording = _Wording()
    try:
        used = [name for _, name, _, _ in wording.parse(template) if name is not None]
    except ValueError as error:
        raise DefinitionError(f"{role} is not a valid template: {error}") from None
    fields = dict(zip(parameters.names, parameters.model.model_fields.values(), strict=True))
    for name in used:
        argument, *path = name.partition("[")[0].split(".")
        if argument not in fields:
            raise DefinitionError(f"{role} uses {{{name}}}, which is not one of its arguments")
        kind = fields[argument].annotation
        for step in path:
            if not (isinstance(kind, type) and issubclass(kind, BaseModel)) or hasattr(kind, step):
                break
            if step not in kind.model_fields:
                raise DefinitionError(f"{role} uses {{{name}}}, but {kind.__name__} has no {step}")
            kind = kind.model_fields[step].annotation
    return lambda **arguments: wording.vformat(template, (), arguments)
