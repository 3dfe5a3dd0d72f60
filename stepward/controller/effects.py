"""What the controller asks the worker to do. Each effect but `Wait` comes back as steps."""

from dataclasses import dataclass
from typing import Literal

from stepward.controller.state import Call
from stepward.models.steps import CallingMode, Step


@dataclass(frozen=True, slots=True)
class Record:
    """The controller's own conclusion, with nothing to perform."""

    steps: tuple[Step, ...]


@dataclass(frozen=True, slots=True)
class Authorize:
    pass


@dataclass(frozen=True, slots=True)
class CallModel:
    mode: CallingMode
    allowed: tuple[str, ...]
    cap: int
    usd_left: float | None
    router: bool = False


@dataclass(frozen=True, slots=True)
class Read:
    """Validate, check and call these, all at once."""

    calls: tuple[Call, ...]


@dataclass(frozen=True, slots=True)
class Prepare:
    """Run a write's guards. `writes.clear` says what follows from them."""

    call: Call


@dataclass(frozen=True, slots=True)
class Write:
    """Call the body of a write whose intent is committed."""

    call: Call


@dataclass(frozen=True, slots=True)
class Reconcile:
    call: Call


@dataclass(frozen=True, slots=True)
class Delegate:
    call: Call


@dataclass(frozen=True, slots=True)
class Judge:
    """Validate a final answer. The model's own must pass the checks and any approval too."""

    text: str
    reason: str | None = None  # Set when a reviewer gave or approved it.


@dataclass(frozen=True, slots=True)
class Wait:
    kind: Literal["backoff", "person", "child"]
    due_at: float | None = None


Effect = Record | Authorize | CallModel | Read | Prepare | Write | Reconcile | Delegate | Judge | Wait


def record(*steps: Step) -> Record:
    return Record(steps)
