"""What an eval leaves behind: a record for the release, and scores on each run."""

from datetime import datetime

from stepward.models.encoding import Value
from stepward.models.release import ModelSettings


class Score(Value):
    """One assertion of a case, about one run."""

    case: str
    name: str
    passed: bool
    message: str = ""


class EvalRecord(Value):
    """The release record. It holds names and numbers, and none of the cases' text."""

    id: str
    flow: str
    release: str
    version: str | None
    prompt_hash: str
    schema_hash: str
    model: str  # The release's, whether or not it answered.
    settings: ModelSettings
    answered_by: dict[str, int]  # How many cases each model or script answered.
    live: bool  # Gemini answered every case.
    dataset: str
    dataset_hash: str
    cases: int
    repeats: int
    pass_rate: float  # pass^k: the share of cases that passed every repeat.
    trial_rate: float  # pass^1: the share of single runs that passed.
    threshold: float
    failures: dict[str, tuple[str, ...]]  # Each failed case, with the assertions that failed.
    against: str | None = None
    regressions: tuple[str, ...] = ()
    passed: bool
    usd: float  # Paid to Gemini.
    created_at: datetime

    @property
    def summary(self) -> str:
        who = ", ".join(self.answered_by) if self.live else f"offline: {', '.join(self.answered_by)}"
        return f"{'passed' if self.passed else 'failed'} {self.dataset} at {self.pass_rate:.0%} ({who})"
