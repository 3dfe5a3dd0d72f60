"""All that a producer needs to know about a flow."""

import re
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from stepward.errors import DefinitionError
from stepward.flow.schema import Published
from stepward.models.encoding import MAX_LABEL, plain
from stepward.models.redaction import Redaction
from stepward.models.release import Interface

InputT = TypeVar("InputT")
OutputT = TypeVar("OutputT")

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,63}")


def check_name(name: str, what: str) -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise DefinitionError(
            f"{name!r} cannot name a {what}: use up to 64 ASCII letters, digits and _.-, a letter first"
        )


@dataclass(frozen=True)
class Contract(Generic[InputT, OutputT]):
    """`subject` names the input field that says whose money or data a run touches."""

    name: str
    _: KW_ONLY
    input: type[InputT]
    output: type[OutputT]
    subject: str | None = None
    redaction: Redaction = field(default_factory=Redaction)

    def __post_init__(self) -> None:
        check_name(self.name, "flow")
        for role, kind in (("input", self.input), ("output", self.output)):
            if not (isinstance(kind, type) and issubclass(kind, BaseModel)):
                raise DefinitionError(f"The {role} of {self.name} must be a pydantic model, not {kind!r}")
        if self.subject and self.subject not in self.input_model.model_fields:
            raise DefinitionError(f"The subject of {self.name}, {self.subject}, is not a field of its input")

    @property
    def input_model(self) -> type[BaseModel]:
        return self.input  # type: ignore[return-value]

    @property
    def output_model(self) -> type[BaseModel]:
        return self.output  # type: ignore[return-value]

    def subject_of(self, input: dict[str, Any]) -> str | None:
        value = input.get(self.interface.subject or "")
        return None if value is None else plain(str(value)[:MAX_LABEL])

    @cached_property
    def interface(self) -> Interface:
        subject = self.subject and (self.input_model.model_fields[self.subject].alias or self.subject)
        return Interface(
            flow=self.name,
            input=self.input_model.model_json_schema(schema_generator=Published),
            output=self.output_model.model_json_schema(schema_generator=Published),
            redaction=self.redaction,
            subject=subject,
        )
