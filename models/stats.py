"""The numbers, as they are reported. A rate or an average is None when there is nothing to divide by."""

from datetime import datetime

from stepward.models.encoding import Value


class Percentiles(Value):
    """Seconds, to within 2.5%."""

    count: int
    p50: float | None
    p90: float | None
    p95: float | None
    p99: float | None


class ToolNumbers(Value):
    calls: int  # A call that a guard or a reviewer turned down is not counted.
    failures: int
    success_rate: float


class ReviewNumbers(Value):
    open: int
    mean_age: float | None  # Seconds, of the open items.
    oldest_age: float | None
    decided: int  # By a reviewer.
    expired: int
    wait: Percentiles  # Until a reviewer decided.
    edited: int
    edit_rate: float | None


class Numbers(Value):
    """Rates and averages are over the settled runs: those that have ended or need a person."""

    # What these are the numbers of, where the report is split.
    flow: str | None = None
    release: str | None = None
    version: str | None = None
    start: datetime | None = None

    runs: int
    settled: int
    outcomes: dict[str, int]  # By status.
    completion_rate: float | None
    escalated: int  # Runs that were ever handed to a person, whatever came of it.
    escalation_rate: float | None
    escalation_reasons: dict[str, int]
    failure_reasons: dict[str, int]  # Of failed and blocked runs.
    routes: dict[str, int]
    tools: dict[str, ToolNumbers]
    model_calls_per_run: float | None
    tool_calls_per_run: float | None
    steps_per_run: float | None  # Model calls and tool calls.
    tokens: int
    tokens_per_run: float | None
    usd: float
    usd_per_run: float | None
    usd_per_resolved: float | None  # What all settled runs cost, for each one that completed.
    latency: Percentiles  # From submission to the end, of runs that never waited for a person.
    forced: int  # Runs whose route forced an action.
    not_applied: int  # Those of them in which it has not succeeded.
    reviews: ReviewNumbers


class Report(Value):
    """Of the runs submitted from `since` up to `until`."""

    since: datetime | None
    until: datetime | None
    mode: str
    total: Numbers
    flows: tuple[Numbers, ...]
    # Those that get new runs, then the newest. A run that has not started is in none of these.
    releases: tuple[Numbers, ...]
    series: tuple[Numbers, ...]  # Each hour or UTC day, oldest first and with no gaps, if asked for.
