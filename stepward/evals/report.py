"""An eval's result: the verdict, the release record, and the text for a person."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from math import comb
from typing import Any, Literal

from stepward.evals.cases import Case, CaseSet
from stepward.evals.trial import Trial
from stepward.models.evals import EvalRecord
from stepward.models.release import Release

Verdict = Literal["passed", "failed", "unfinished"]
_LINE = 400


@dataclass(frozen=True)
class Result:
    """A case with its repeats."""

    case: Case
    script: str | None  # What answered, if not Gemini.
    trials: tuple[Trial, ...]

    @property
    def verdict(self) -> Verdict:
        if any(trial.failures for trial in self.trials):
            return "failed"
        return "passed" if all(trial.passed for trial in self.trials) else "unfinished"

    @property
    def passes(self) -> int:
        return sum(trial.passed for trial in self.trials)

    def faults(self) -> list[str]:
        """Each distinct way in which it failed."""
        found = (f"{score.name}: {score.message}" for trial in self.trials for score in trial.failures)
        return list(dict.fromkeys(found))


@dataclass(repr=False)
class Report:
    id: str
    cases: CaseSet
    release: Release
    results: tuple[Result, ...]
    threshold: float
    baseline: "Report | None" = None
    usd: float = 0  # Paid to Gemini, for the baseline too.
    seconds: float = 0
    stored: bool = False

    @property
    def trials(self) -> list[Trial]:
        return [trial for result in self.results for trial in result.trials]

    @property
    def repeats(self) -> int:
        return len(self.results[0].trials)

    def _named(self, verdict: Verdict) -> list[str]:
        return [result.case.name for result in self.results if result.verdict == verdict]

    @property
    def failed(self) -> list[str]:
        return self._named("failed")

    @property
    def unfinished(self) -> list[str]:
        """Cases that an outage stopped."""
        return self._named("unfinished")

    def pass_power(self, k: int) -> float:
        """pass^k: the chance that k tries of a case all pass, averaged over the cases."""
        chances = (comb(result.passes, k) / comb(self.repeats, k) for result in self.results)
        return sum(chances) / len(self.results)

    @property
    def pass_rate(self) -> float:
        return self.pass_power(self.repeats)

    def _changed(self, before: Verdict, now: Verdict) -> list[str]:
        pairs = zip(self.baseline.results, self.results, strict=True) if self.baseline else ()
        return [new.case.name for old, new in pairs if (old.verdict, new.verdict) == (before, now)]

    @property
    def regressions(self) -> list[str]:
        return self._changed("passed", "failed")

    @property
    def verdict(self) -> Verdict:
        """An outage leaves it open, unless the release would fail whatever the stopped cases did."""
        total = len(self.results)
        if self.regressions or (total - len(self.failed)) / total < self.threshold:
            return "failed"
        return "unfinished" if self.unfinished or self._changed("unfinished", "failed") else "passed"

    @property
    def passed(self) -> bool:
        return self.verdict == "passed"

    @property
    def recordable(self) -> bool:
        return self.cases.whole and self.verdict != "unfinished"

    @property
    def live(self) -> bool:
        return not any(result.script for result in self.results)

    @property
    def answered_by(self) -> dict[str, int]:
        return dict(Counter(result.script or self.release.model for result in self.results))

    @property
    def record(self) -> EvalRecord:
        release = self.release
        return EvalRecord(
            id=self.id,
            flow=release.flow,
            release=release.id,
            version=release.version,
            prompt_hash=release.prompt_hash,
            schema_hash=release.schema_hash,
            model=release.model,
            settings=release.settings,
            answered_by=self.answered_by,
            live=self.live,
            dataset=self.cases.name,
            dataset_hash=self.cases.hash,
            cases=len(self.results),
            repeats=self.repeats,
            pass_rate=self.pass_rate,
            trial_rate=self.pass_power(1),
            threshold=self.threshold,
            failures={
                result.case.name: tuple(dict.fromkeys(s.name for t in result.trials for s in t.failures))
                for result in self.results
                if result.verdict == "failed"
            },
            against=self.baseline.release.id if self.baseline else None,
            regressions=tuple(self.regressions),
            passed=self.passed,
            usd=self.usd,
            created_at=datetime.now(UTC),
        )

    def require(self) -> None:
        """For a test: raise AssertionError, with the report as its text, unless the eval passed."""
        __tracebackhide__ = True
        if not self.passed:
            raise AssertionError(f"\n{self}")

    def as_json(self) -> dict[str, Any]:
        results = [
            {
                "case": result.case.name,
                "verdict": result.verdict,
                "answered_by": result.script or self.release.model,
                "trials": [
                    {
                        "run": trial.outcome.id,
                        "passed": trial.passed,
                        "outage": trial.outage,
                        "scores": [score.model_dump(exclude={"case"}) for score in trial.scores],
                    }
                    for trial in result.trials
                ],
            }
            for result in self.results
        ]
        return self.record.model_dump(mode="json") | {
            "verdict": self.verdict,
            "pass^k": {k: self.pass_power(k) for k in range(1, self.repeats + 1)},
            "recorded": self.stored and self.recordable,
            "results": results,
        }

    def __repr__(self) -> str:
        return f"<Report {self.cases.name}: {self.verdict}>"

    def __str__(self) -> str:
        return "\n".join([*self._failures(), *(f"{name:<9}{value}" for name, value in self._summary())])

    def _failures(self) -> Iterator[str]:
        regressions = set(self.regressions)
        for result in self.results:
            if result.verdict == "failed":
                failing = [trial for trial in result.trials if trial.failures]
                notes = [f"{len(failing)} of {self.repeats} repeats"] * (self.repeats > 1)
                notes += ["regression"] * (result.case.name in regressions)
                yield f"FAIL {result.case.name}" + (f" ({', '.join(notes)})" if notes else "")
                for fault in result.faults():
                    line = " ".join(fault.split())
                    yield f"     {line if len(line) <= _LINE else line[:_LINE] + '…'}"
                if self.stored:
                    yield f"     stepward runs show {failing[0].outcome.id}"
                yield ""

    def _summary(self) -> Iterator[tuple[str, str]]:
        release, total = self.release, len(self.results)
        yield "Set", f"{self.cases.name} ({self.cases.hash})" + " in part" * (not self.cases.whole)
        yield "Release", f"{release.flow} {release.id}" + (f" ({release.version})" if release.version else "")
        who = ", ".join(f"{name} ({count} of {total})" for name, count in self.answered_by.items())
        if self.live:
            yield "Model", f"{release.model}, live, ${self.usd:.4f}"
        elif release.model in self.answered_by:
            yield "Model", f"partly offline: {who}, ${self.usd:.4f}"
        else:
            yield "Model", f"offline: {who}. This tests the flow's code, not Gemini or the prompt."
        passed = len(self._named("passed"))
        rate = f"{passed} of {total} passed ({passed / total:.1%}), threshold {self.threshold:.1%}"
        yield "Cases", rate.replace(".0%", "%")
        if self.repeats > 1:
            shown = dict.fromkeys([*range(1, min(self.repeats, 5)), self.repeats])
            yield "Repeats", "  ".join(f"pass^{k} {self.pass_power(k):.1%}" for k in shown)
        if base := self.baseline:
            changes = f"{len(self.regressions)} regressed, {len(self._changed('failed', 'passed'))} fixed"
            yield "Against", f"{base.release.id} passed {len(base._named('passed'))} of {total}; {changes}"
        outages = (trial.outage for trial in [*self.trials, *(base.trials if base else ())])
        for outage, runs in Counter(filter(None, outages)).items():
            yield "Outage", f"stopped {runs} run{'s' * (runs > 1)}: {outage}"
        if self.stored:
            why = "an outage stopped the eval" if self.cases.whole else "only a part of the set ran"
            yield "Record", self.id if self.recordable else f"none, because {why}"
        yield "Result", self.verdict.upper() + " offline" * (self.passed and not self.live)
