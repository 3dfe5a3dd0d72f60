"""What a tool or guard raises to steer its run."""

from datetime import timedelta
from typing import Any


class Refuse(Exception):
    """Nothing happened; the model is told why and goes on. A refusal is not a failure."""


class Unavailable(Exception):
    """Nothing happened, because a service is down or busy. The run waits and tries again."""

    def __init__(self, message: str = "", *, retry_in: float | timedelta | None = None) -> None:
        super().__init__(message)
        if isinstance(retry_in, timedelta):
            retry_in = retry_in.total_seconds()
        self.retry_in = None if retry_in is None else float(retry_in)


class Escalate(Exception):
    """Hand the run to a person. `code` becomes the run's reason, and `flag` a safety flag on it."""

    def __init__(self, message: str, *, code: str = "tool_escalated", flag: str | None = None) -> None:
        super().__init__(message)
        self.code = str(code)
        self.flag = None if flag is None else str(flag)


def heeded(returned: Any) -> Any:
    """`return Refuse(...)` means `raise`. Taken as a result, it would say that a refused write was made."""
    if isinstance(returned, Refuse | Unavailable | Escalate):
        raise returned
    return returned
