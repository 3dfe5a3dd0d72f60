"""Accepting many callers' submissions in one transaction, each with its own answer."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from stepward.errors import DatabaseUnavailable, NotFound
from stepward.models.runs import Job, Outcome
from stepward.models.store import runs
from stepward.producers import submission
from stepward.producers.backend import Backend
from stepward.producers.submission import Submission, Target


class Order(NamedTuple):
    backend: Backend  # Scoped to the caller's tenant.
    flow: str
    submission: Submission
    origin: dict[str, str]


def accept(backend: Backend, orders: Sequence[Order]) -> list[Outcome | Exception]:
    results: dict[int, str | Exception] = {}
    targets: dict[str, Target] = {}
    jobs: defaultdict[str, dict[int, Job]] = defaultdict(dict)
    for position, order in enumerate(orders):
        try:
            if order.flow not in targets:
                targets[order.flow] = Target.of(backend, order.flow)
            job = submission.make_job(order.backend, targets[order.flow], order.submission, **order.origin)
            jobs[order.flow][position] = job
        except DatabaseUnavailable:
            raise
        except Exception as error:
            results[position] = error
    for flow, some in jobs.items():
        results.update(zip(some, _store(backend, targets[flow], list(some.values())), strict=True))
    with backend.database.read() as tx:
        found = runs.outcomes(tx, [each for each in results.values() if isinstance(each, str)])
    return [
        found.get(each) or NotFound(f"The run {each} has been erased") if isinstance(each, str) else each
        for _, each in sorted(results.items())
    ]


def _store(backend: Backend, target: Target, jobs: Sequence[Job]) -> Sequence[str | Exception]:
    """A group that fails is halved until the job at fault stands alone."""
    try:
        return submission.store(backend, target, jobs)
    except Exception as error:
        if len(jobs) == 1 or isinstance(error, DatabaseUnavailable):
            return [error] * len(jobs)
    half = len(jobs) // 2
    return [*_store(backend, target, jobs[:half]), *_store(backend, target, jobs[half:])]
