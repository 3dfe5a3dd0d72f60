"""Testing a release on a set of cases, and turning stored runs back into tests."""

from stepward.evals.cases import Case, CaseSet
from stepward.evals.files import load
from stepward.evals.recorded import case_from
from stepward.evals.replays import Replay, replay
from stepward.evals.report import Report
from stepward.evals.runner import evaluate
from stepward.evals.trial import Trial

__all__ = ["Case", "CaseSet", "Replay", "Report", "Trial", "case_from", "evaluate", "load", "replay"]
