"""What a tool or guard raises to steer its run."""


class Refuse(Exception):
    """Nothing happened; the model is told why and goes on. A refusal is not a failure."""


class Unavailable(Exception):
    """Nothing happened, because a service is down or busy. The run waits and tries again."""

    def __init__(self, message: str = "", *, retry_in: float | None = None) -> None:
        super().__init__(message)
        self.retry_in = retry_in


class Escalate(Exception):
    """Hand the run to a person. `code` becomes the run's reason, and `flag` a safety flag on it."""

    def __init__(self, message: str, *, code: str = "tool_escalated", flag: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.flag = flag
