"""The facts that make up a run. They are only ever appended, and state and transcript derive from them.

`call` is the position of a tool call among all that the model has made in the run.
"""

from typing import Any, ClassVar, Literal

from stepward.models.encoding import Value, loads
from stepward.models.reviews import DEFAULT_QUEUE, Action, Kind
from stepward.models.runs import Precedents, Status

CallingMode = Literal["AUTO", "ANY", "NONE"]
ErrorType = Literal[
    "unknown_tool",
    "not_allowed",
    "invalid_arguments",
    "prerequisite_missing",
    "duplicate_write",
    "refused",
    "rejected",
    "escalated",
    "failed",
    "timeout",
    "not_applied",
    "not_run",
]

KINDS: dict[str, type["Step"]] = {}


class Step(Value):
    step: ClassVar[str]
    at: float = 0  # Seconds since the epoch, by the database's clock.

    def __init_subclass__(cls) -> None:
        cls.step = cls.__name__.lower()
        KINDS[cls.step] = cls

    def encode(self) -> str:
        return self.model_dump_json(exclude_defaults=True)


def decode(kind: str, data: str) -> Step:
    """Every step is decoded again at each later one. Pydantic's own parser wins only on small ones."""
    validator = KINDS[kind].__pydantic_validator__
    step: Step = validator.validate_json(data) if len(data) < 2000 else validator.validate_python(loads(data))
    return step


class Started(Step):
    release: str


class Authorized(Step):
    routes: tuple[str, ...] = ()  # Those that this caller may take.


class Replied(Step):
    """A model call that was answered. With a `fault` the reply is discarded, and still paid for."""

    router: bool = False
    model: str
    mode: CallingMode = "AUTO"
    allowed: tuple[str, ...] = ()
    cap: int = 0
    parts: tuple[dict[str, Any], ...] = ()
    finish: str = "STOP"
    fault: str | None = None
    message: str | None = None
    continuation: str | None = None
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    thought_tokens: int = 0
    usd: float = 0
    seconds: float = 0


class Routed(Step):
    """What the router said, and what code made of it."""

    route: str
    confidence: float | None = None
    target: str | None = None
    # Why nothing was forced: "skipped", "unsure", "unsupported", "low_confidence" or "unreadable".
    fallback: str | None = None
    phases: tuple[tuple[str, ...], ...] = ()
    tools: tuple[str, ...] = ()
    flag: str | None = None


class Stalled(Step):
    """Something that the run needs is not there just now. That is not the run's fault, so it waits."""

    source: str
    reason: str
    message: str = ""
    retry_in: float | None = None
    call: int | None = None
    attempted: bool = True  # False when the call was not even made.
    alone: bool = False  # Other runs have got through since this one last failed.


class ToolError(Value):
    type: ErrorType
    message: str
    retryable: bool = True


class Spend(Value):
    model_calls: int = 0
    tool_calls: int = 0
    seconds: float = 0
    usd: float = 0


class Called(Step):
    """The one result of a tool call."""

    call: int
    tool: str
    arguments: Any = None
    output: Any = None
    error: ToolError | None = None
    traceback: str | None = None
    seconds: float = 0
    # Who gave the result, if not the tool's body.
    via: Literal["reconcile", "reviewer", "rehearsal", "customer", "child"] | None = None
    # False when `output` is only a note that the write happened.
    typed: bool = True
    spend: Spend | None = None  # A child run's.


class Intent(Step):
    """A write is about to be called. From here on it is applied, refused by the tool, or unknown."""

    call: int
    tool: str
    arguments: dict[str, Any]
    key: str
    retry_until: float | None = None  # While the provider honours the key.
    reconcile: bool = False


class Doubted(Step):
    """Nobody knows whether the write happened."""

    call: int
    tool: str
    cause: Literal["crash", "timeout", "error", "unconfirmed"]
    message: str = ""
    traceback: str | None = None


class Proposed(Step):
    """A write that a rehearsal would have made."""

    call: int
    tool: str
    arguments: dict[str, Any]
    needs_approval: bool = False


class Delegated(Step):
    call: int
    flow: str
    child: str
    input: dict[str, Any]


class Feedback(Step):
    """The final answer was turned down, and the model is told why."""

    reason: Literal["invalid_output", "check_failed"]
    message: str


class Concern(Step):
    """A reason to hand the run to a person, once no write is in doubt."""

    reason: str
    message: str
    flag: str | None = None
    traceback: str | None = None


class Asked(Step):
    review: str
    kind: Kind
    reason: str
    message: str
    queue: str = DEFAULT_QUEUE
    expires_at: float | None = None
    call: int | None = None
    tool: str | None = None
    arguments: dict[str, Any] | None = None
    draft: Any = None


class Decided(Step):
    review: str
    action: Action
    by: str
    text: str | None = None
    arguments: dict[str, Any] | None = None
    output: Any = None


class Cancelling(Step):
    by: str | None = None


class Returned(Step):
    """A child run has ended. It comes as mail, and the parent records the call's result after it."""

    call: int
    status: Status
    reason: str | None = None
    output: Any = None
    flags: tuple[str, ...] = ()
    spend: Spend
    precedents: Precedents | None = None


class Ended(Step):
    status: Status
    reason: str | None = None
    message: str | None = None
    output: Any = None
