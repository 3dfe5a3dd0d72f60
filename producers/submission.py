"""Accepting runs. A run is accepted when its row commits; waking a worker comes after, and may fail."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import datetime, timedelta
from typing import Any

from pydantic import BaseModel, ValidationError

from stepward import logs
from stepward.errors import Conflict, InvalidInput
from stepward.flow.contract import Contract
from stepward.models.encoding import clean, dumps, faults, label, new_id
from stepward.models.release import Interface
from stepward.models.runs import DEFAULT_TENANT, Job, Request
from stepward.models.store import joined, runs
from stepward.models.store.database import Transaction
from stepward.models.wakeups import Stream, Wakeup
from stepward.producers import validation
from stepward.producers.backend import Backend

MAX_METADATA = 64_000
MAX_TURNS = 200
_ROWS_AT_ONCE = 1000

Deadline = float | timedelta | datetime


@dataclass(frozen=True)
class Submission:
    """One run for `submit_many`, with the options of `submit`."""

    input: Any
    _: KW_ONLY
    key: str | None = None
    caller: Any = None
    subject: str | None = None
    metadata: Mapping[str, Any] | None = None
    deadline: Deadline | None = None
    follows: str | None = None


@dataclass(frozen=True)
class Target:
    """A flow, as well as this producer knows it."""

    interface: Interface
    contract: Contract[Any, Any] | None

    @classmethod
    def of(cls, backend: Backend, flow: Any) -> "Target":
        if isinstance(flow, str):
            return cls(backend.interface(flow), None)
        contract = getattr(flow, "contract", flow)
        if not isinstance(contract, Contract):
            raise InvalidInput(f"Give a Contract or a flow's name, not a {type(flow).__name__}")
        return cls(contract.interface, contract)

    def accept(self, value: Any) -> Any:
        """The input as it is stored: clean, valid and redacted."""
        data = self._validated(clean(value, "input"), "input")
        masked = self.interface.redaction.apply(data)
        return data if masked is data else self._validated(masked, "input, once redacted,")

    def _validated(self, data: Any, what: str) -> Any:
        if self.contract is None:
            validation.check(data, self.interface.input, what)
            return data
        try:
            self.contract.input_model.model_validate_json(dumps(data))
        except ValidationError as error:
            raise InvalidInput(f"The {what} is not valid", faults(error)) from None
        return data

    def same(self, one: Any, other: Any) -> bool:
        schema = self.interface.input
        return bool(
            one == other or validation.comparable(one, schema) == validation.comparable(other, schema)
        )


def make_job(backend: Backend, target: Target, item: Submission, **request: Any) -> Job:
    """Raises InvalidInput. `request` holds further fields of the run's Request."""
    given = item.input
    if isinstance(given, BaseModel):
        given = given.model_dump(by_alias=True, round_trip=True)
    data, redaction = target.accept(given), target.interface.redaction
    key = None if item.key is None else label(item.key, "key")
    subject = item.subject
    if subject is None and target.interface.subject:
        subject = validation.comparable(data, target.interface.input).get(target.interface.subject)
    if not isinstance(item.metadata, Mapping | None):
        raise InvalidInput("The metadata is not valid", {"metadata": "must be an object"})
    if item.caller is not None:
        request["caller"] = clean(item.caller, "caller", limit=MAX_METADATA)
    if item.metadata:
        request["metadata"] = redaction.apply(clean(dict(item.metadata), "metadata", limit=MAX_METADATA))
    request = {**logs.current_origin(), **request}
    job = Job(
        id=new_id("run"),
        tenant=backend.tenant or DEFAULT_TENANT,
        flow=target.interface.flow,
        input=data,
        request=Request(**request, deadline=_deadline(item.deadline)),
        key=key,
        ticket=key,
        subject=None if subject is None else label(subject, "subject"),
    )
    return job if item.follows is None else _following(backend, target, job, item.follows)


def _deadline(deadline: Deadline | None) -> float | None:
    if isinstance(deadline, datetime):
        if deadline.tzinfo is None:
            raise InvalidInput("The deadline is not valid", {"deadline": "needs a time zone"})
        return deadline.timestamp()
    seconds = deadline.total_seconds() if isinstance(deadline, timedelta) else deadline
    if seconds is not None and not (isinstance(seconds, int | float) and 0 < seconds < math.inf):
        raise InvalidInput("The deadline is not valid", {"deadline": "must be a time, or seconds from now"})
    return seconds and time.time() + seconds


def _following(backend: Backend, target: Target, job: Job, follows: Any) -> Job:
    with backend.database.read() as tx:
        earlier = backend.job(tx, getattr(follows, "id", follows))
    # Another subject's history in the prompt would be a leak.
    differs = [name for name in ("tenant", "flow", "mode") if getattr(earlier, name) != getattr(job, name)]
    differs += ["subject"] * (job.subject not in (None, earlier.subject))
    if differs:
        raise InvalidInput("This run cannot follow that one", {"follows": f"it has another {differs[0]}"})
    if job.subject is None and (name := target.interface.other_identity(job.input, earlier.input)):
        fault = f"it has another {name}. If that may change, say whose run this is with subject="
        raise InvalidInput("This run cannot follow that one", {"follows": fault})
    if len(earlier.request.earlier) + 1 >= MAX_TURNS:
        raise InvalidInput("This run cannot follow that one", {"follows": f"the limit is {MAX_TURNS} turns"})
    request = job.request.model_copy(update={"earlier": (*earlier.request.earlier, earlier.id)})
    return job.model_copy(update={"request": request, "subject": earlier.subject})


def store(backend: Backend, target: Target, jobs: Sequence[Job], transaction: Any = None) -> list[str]:
    """All or none. Returns each job's run id, which is an earlier run's where the key was used before."""
    if transaction is not None:
        # Nobody can be woken before the caller commits, so the sweeper does it.
        with joined.within(backend.database, transaction) as tx:
            return _insert(tx, target, jobs, {})[0]
    with backend.database.write(by_index=True) as tx:
        ids, wakeups = _insert(tx, target, jobs, backend.take_room(tx, [Stream.of(job) for job in jobs]))
    backend.publish(wakeups)
    return ids


def _insert(
    tx: Transaction, target: Target, jobs: Sequence[Job], room: dict[Stream, int]
) -> tuple[list[str], list[Wakeup]]:
    ids, wakeups = [], []
    for start in range(0, len(jobs), _ROWS_AT_ONCE):
        some = jobs[start : start + _ROWS_AT_ONCE]
        stored, woken = runs.insert(tx, some, room)
        wakeups += woken
        repeats = (
            runs.by_key(tx, [job for job in some if job.id not in stored]) if len(stored) < len(some) else {}
        )
        for job in some:
            first = job if job.id in stored else repeats.get(job.id)
            if first is None:
                raise Conflict(f"The run with the key {job.key} was erased just now. Submit it again.")
            if not target.same(first.input, job.input):
                raise Conflict(f"The key {job.key} belongs to the run {first.id}, which has other input")
            ids.append(first.id)
    return ids, wakeups
