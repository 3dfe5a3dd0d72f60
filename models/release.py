"""A release: all that the model sees, and the budget, as data under a content hash."""

import re
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field

from stepward.models.encoding import Value, digest
from stepward.models.redaction import Redaction

ESCALATE = "escalate"
ASK = "ask_customer"
UNSURE = "unsure"
UNSUPPORTED = "unsupported"
SKIPPED = "skipped"
# In a published schema, the keyword with a Decimal's limits, as `pydantic.Field` names them.
DECIMAL = "x-decimal"

_ID = re.compile(r"(_id|[a-z0-9](Id|ID))$")


class Budget(Value):
    """The most that one run may spend before a person takes over."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    model_calls: int = Field(default=20, ge=1)
    tool_calls: int = Field(default=20, ge=0)
    seconds: float = Field(default=120, gt=0)
    failures: int = Field(default=2, ge=1)
    usd: float | None = Field(default=None, gt=0)


class ModelSettings(Value):
    model_config = ConfigDict(extra="forbid")

    thinking_level: Literal["minimal", "low", "medium", "high"] | None = None
    # Thinking shares this cap. Left unset it is 8,192, and doubles when a reply is cut off.
    max_output_tokens: int | None = Field(default=None, ge=1)
    # The model sees this many characters of a tool's result. The whole of it is stored.
    max_result_chars: int = Field(default=50_000, ge=100)
    # Below this, the router's choice forces nothing.
    route_confidence: float = Field(default=0.7, ge=0, le=1)


class ToolSpec(Value):
    name: str
    kind: Literal["read", "write", "flow"]
    description: str
    parameters: dict[str, Any]
    # A write, or a flow that can write.
    writes: bool = False
    # Every group must be met, by any one of its tools.
    after: tuple[tuple[str, ...], ...] = ()


class RouteSpec(Value):
    name: str
    description: str
    tools: tuple[str, ...] = ()
    phases: tuple[tuple[str, ...], ...] = ()
    escalate: bool = False
    flag: str | None = None


class Release(Value):
    id: str = ""
    flow: str
    version: str | None = None
    model: str
    router_model: str | None = None
    prompt: str
    settings: ModelSettings
    tools: dict[str, ToolSpec]
    routes: tuple[RouteSpec, ...] = ()
    output: dict[str, Any]
    budget: Budget
    # How long the customer has to answer a question, if the model may ask one.
    ask_seconds: float | None = None

    def hashed(self) -> Self:
        return self.model_copy(update={"id": digest(self.model_dump(mode="json", exclude={"id"}))})

    @property
    def prompt_hash(self) -> str:
        return digest(self.prompt)

    @property
    def schema_hash(self) -> str:
        return digest(self.model_dump(mode="json", include={"tools", "output"}))


class Interface(Value):
    """What workers publish about a flow, so that producers can check values without its code."""

    flow: str
    input: dict[str, Any]
    output: dict[str, Any]
    arguments: dict[str, dict[str, Any]] = Field(default_factory=dict)
    redaction: Redaction
    subject: str | None = None

    def other_identity(self, input: Mapping[str, Any], earlier: Mapping[str, Any]) -> str | None:
        """A field that says whose an input is (the subject, or one like `user_id`) and has changed."""
        for name, value in input.items():
            if (name == self.subject or _ID.search(name)) and earlier.get(name) not in (None, value):
                return name
        return None
