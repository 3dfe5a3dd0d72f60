"""Running a set against a release, and keeping the result."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from stepward.errors import ConfigurationError, InvalidInput, NotFound
from stepward.evals import files, names, scoring
from stepward.evals.answerers import Answerer, OwnTurns, Scripted, configured
from stepward.evals.cases import Case, CaseSet
from stepward.evals.report import Report, Result
from stepward.evals.sandbox import LIFESPAN, PATIENCE, Sandbox
from stepward.evals.trial import Family, Play
from stepward.flow import fit
from stepward.flow.callbacks import name_of
from stepward.flow.flow import Flow
from stepward.flow.loading import function_named
from stepward.models.encoding import new_id
from stepward.models.release import Release
from stepward.models.runs import Job
from stepward.models.store import evals, registry, tallies
from stepward.producers.backend import Backend
from stepward.producers.client import Client
from stepward.producers.submission import Submission, Target, make_job
from stepward.settings import Settings

MAX_TRIALS = 100_000
_RUNS_AT_ONCE = 200


def evaluate(
    flow: Flow[Any, Any],
    cases: str | Path | CaseSet | Case | Iterable[Case | Mapping[str, Any]],
    *,
    script: str | Callable[..., Any] | None = None,
    live: bool = False,
    repeats: int = 1,
    threshold: float | None = None,
    release: str | None = None,
    against: str | Flow[Any, Any] | None = None,
    client: Client | None = None,
    store: bool = True,
    deps: Any = LIFESPAN,
    concurrency: int = 16,
    patience: float = PATIENCE,
    progress: Callable[[int, int], object] | None = None,
) -> Report:
    """Run the cases on the flow's release, or on the stored `release`. Mistakes in them raise InvalidInput.

    Without a `client` nothing is stored. `progress` gets the number of finished runs and their total.
    """
    started, chosen = time.monotonic(), _set(cases)
    threshold = chosen.threshold if threshold is None else threshold
    _check_options(len(chosen.cases), repeats, threshold, concurrency, patience)
    if chosen.flow not in (None, flow.name):
        raise InvalidInput(f"{chosen.source} is a set for the flow {chosen.flow}, not {flow.name}")
    if live and script:
        raise InvalidInput("An eval is either live or answered by a script, not both")
    settings = client.backend.settings if client else Settings.load()
    if client and store:
        with client.backend.database.read():  # Before any money is spent.
            pass
    releases = [_release(flow, release, client, settings)]
    if against is not None:
        releases.append(_release(flow, against, client, settings))
        if releases[0].id == releases[1].id:
            raise InvalidInput(f"The release {releases[0].id} cannot be compared with itself")
    others = configured()
    if script:
        others = Scripted(function_named(script), script if isinstance(script, str) else name_of(script))
    own = OwnTurns()

    def answerer(case: Case) -> Answerer:
        return others if live or case.model is None else own

    with Sandbox(flow, settings, concurrency=concurrency, deps=deps, patience=patience) as sandbox:
        backend = sandbox.backend.for_tenant(client.backend.tenant if client else None)
        plays = {each.id: _plays(chosen, flow, each, repeats, backend, releases[0]) for each in releases}
        everything = [play for each in plays.values() for repeated in each for play in repeated]
        for each in releases:
            sandbox.store(each)
        counter = iter(range(1, len(everything) + 1))
        on_end = (lambda: progress(next(counter), len(everything))) if progress else None
        for each_answerer in (others, own):
            if group := [play for play in everything if answerer(play.case) is each_answerer]:
                sandbox.play(group, each_answerer, on_end=on_end)

        def results(of: Release) -> tuple[Result, ...]:
            judge = partial(scoring.judge, flow=flow)
            return tuple(
                Result(
                    case,
                    answerer(case).label,
                    tuple(judge(play, Family(backend, play.jobs[-1].id)) for play in repeated),
                )
                for case, repeated in zip(chosen.cases, plays[of.id], strict=True)
            )

        report = Report(new_id("eval"), chosen, releases[0], results(releases[0]), threshold)
        if against is not None:
            report.baseline = Report(new_id("eval"), chosen, releases[1], results(releases[1]), threshold)
        with sandbox.database.read() as tx:
            paid = [job.id for play in everything if not answerer(play.case).label for job in play.jobs]
            report.usd = evals.spent(tx, paid)
        if client and store:
            _keep(report, sandbox, client)
    report.seconds = time.monotonic() - started
    return report


def _set(cases: str | Path | CaseSet | Case | Iterable[Case | Mapping[str, Any]]) -> CaseSet:
    if isinstance(cases, str | Path):
        return files.load(cases)
    if isinstance(cases, CaseSet):
        return cases
    given = [cases] if isinstance(cases, Case | Mapping) else cases
    parsed = tuple(files.parse(each, {}, "The set", number) for number, each in enumerate(given, 1))
    return CaseSet("cases", parsed, "The set", whole=not isinstance(cases, Case))


def _check_options(cases: int, repeats: int, threshold: float, concurrency: int, patience: float) -> None:
    rules = {
        "repeats": (
            1 <= repeats <= MAX_TRIALS / cases,
            f"must be 1 or more, for at most {MAX_TRIALS:,} runs",
        ),
        "threshold": (0 <= threshold <= 1, "must be a share from 0 to 1"),
        "concurrency": (1 <= concurrency <= 1000, "must be from 1 to 1,000"),
        "patience": (0 <= patience <= 3600, "must be from 0 to 3,600 seconds"),
    }
    if broken := {name: rule for name, (holds, rule) in rules.items() if not holds}:
        raise InvalidInput("The eval's options are not valid", broken)


def _release(
    flow: Flow[Any, Any], name: str | Flow[Any, Any] | None, client: Client | None, settings: Settings
) -> Release:
    if isinstance(name, str):
        if client is None:
            raise ConfigurationError(f"The release {name} is looked up in the database: give a client")
        release_id = client.releases.resolve(flow.name, name)
        with client.backend.database.read() as tx:
            release = registry.release(tx, release_id)
        if release is None:
            raise NotFound(f"There is no release {name}")
    else:
        release = (name or flow).release(settings.router_model)
    require_fit(release, flow)
    return release


def require_fit(release: Release, flow: Flow[Any, Any]) -> None:
    misfit = fit.misfit(release, flow) if release.flow == flow.name else f"it is of the flow {release.flow}"
    if misfit:
        raise ConfigurationError(f"This code cannot run the release {release.id}: {misfit}")


def _plays(
    chosen: CaseSet, flow: Flow[Any, Any], release: Release, repeats: int, backend: Backend, named: Release
) -> list[list[Play]]:
    """Each case's repeats."""
    found = []
    for case in chosen.cases:
        try:
            names.check(case, flow, named)
            jobs = [_jobs(case, flow, release, backend) for _ in range(repeats)]
        except InvalidInput as error:
            raise InvalidInput(f'{chosen.source}, case "{case.name}": {error}') from None
        found.append([Play(case, each, deque(case.model or ())) for each in jobs])
    return found


def _jobs(case: Case, flow: Flow[Any, Any], release: Release, backend: Backend) -> list[Job]:
    if case.tenant and not backend.sees(case.tenant):
        raise InvalidInput(f"Its tenant is not this client's, {backend.tenant}")
    backend = backend.for_tenant(case.tenant) if case.tenant else backend
    target, jobs = Target.of(backend, flow), list[Job]()
    for turn in [*case.earlier, case.input]:
        item = Submission(turn, caller=case.caller, subject=case.subject, metadata=case.metadata)
        job = make_job(backend, target, item, release=release.id, earlier=tuple(job.id for job in jobs))
        # As a ticket, the key reaches `ctx.key` without taking a live run's place.
        jobs.append(job.model_copy(update={"mode": "eval", "ticket": case.key}))
    return jobs


def _keep(report: Report, sandbox: Sandbox, client: Client) -> None:
    """The record comes last, so that it never points at runs that are not there."""
    database, reports = client.backend.database, [report, *filter(None, [report.baseline])]
    scores = {trial.outcome.id: trial.scores for each in reports for trial in each.trials}
    with sandbox.database.read() as private:
        ids, releases = evals.run_ids(private), evals.releases_used(private)
        with database.write() as tx:
            for release in releases:
                registry.store_release(tx, release)
        for start in range(0, len(ids), _RUNS_AT_ONCE):
            some = ids[start : start + _RUNS_AT_ONCE]
            exported = evals.export(private, some)
            with database.write() as tx:
                evals.adopt(tx, exported)
                tallies.note_ended(tx, some)
                evals.add_scores(tx, {id: scores[id] for id in some if id in scores})
    report.stored = True
    if report.recordable:
        with database.write() as tx:
            evals.add(tx, report.record)
