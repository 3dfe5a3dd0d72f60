"""What a batch is made from: a file, stored runs, or rows from code."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from stepward.errors import InvalidInput
from stepward.models.encoding import digest, label, new_id, plain
from stepward.models.release import Interface
from stepward.models.runs import DEFAULT_TENANT, Job, Status
from stepward.models.store import batches, runs
from stepward.producers import validation
from stepward.producers.backend import Backend
from stepward.producers.releases import Releases
from stepward.producers.submission import Submission
from stepward.producers.tickets import Mapping, Row, open_tickets

_PAGE = 500


@dataclass(frozen=True, kw_only=True)
class StoredRuns:
    """The inputs of earlier live runs, with their callers. `flow` is by default the batch's own."""

    flow: str | None = None
    status: str | None = None
    reason: str | None = None
    release: str | None = None
    since: datetime | None = None
    until: datetime | None = None


Given = str | os.PathLike[str] | StoredRuns | Iterable[Any]
Item = Row | Submission | Job


@dataclass(frozen=True)
class Source:
    name: str
    # The same for every command that should carry on the same batch.
    identity: str
    description: str
    items: Iterable[Item]
    sources: dict[str, str] = field(default_factory=dict)
    key: str | None = None


def open_source(
    backend: Backend,
    interface: Interface,
    given: Given,
    mapping: Mapping | None,
    name: str | None,
    live: bool,
) -> Source:
    name = None if name is None else label(name, "name")

    def identity(*origin: object) -> str:
        named = ["name", name] if name else list(map(str, origin))
        return digest([backend.tenant or DEFAULT_TENANT, interface.flow, live, *named])

    if isinstance(given, str | os.PathLike):
        path = Path(given)
        tickets = open_tickets(path, interface.input, mapping)
        if live and not tickets.key_source:
            raise InvalidInput(
                f"A live batch needs a key for each ticket, and {path.name} has no id column. Give --key."
            )
        sources = tickets.sources | dict.fromkeys(tickets.constants, "(the same in every row)")
        shown, same = name or plain(path.name) or "", identity("file", path.parent.resolve(), path.name)
        return Source(shown, same, tickets.description, tickets, sources, tickets.key_source)
    if mapping not in (None, Mapping()):
        raise InvalidInput("--map, --set, --key, --rows, --html and --encoding are for files")
    if isinstance(given, StoredRuns):
        filters = _filters(backend, given, interface.flow)
        # Not the dates: "7d ago" is another time at each command.
        same = identity("runs", *(value for by, value in filters.items() if by not in ("since", "until")))
        jobs = _stored(backend, same, filters)
        return Source(name or f"runs of {filters['flow']}", same, "stored live runs, oldest first", jobs)
    if isinstance(given, dict | bytes) or not isinstance(given, Iterable):
        raise InvalidInput(f"Give a file's path, StoredRuns or a list of rows, not a {type(given).__name__}")
    items = (item if isinstance(item, Row | Submission) else Submission(item) for item in given)
    return Source(name or "rows", identity("rows", new_id("once")), "rows as given", items)


def _filters(backend: Backend, chosen: StoredRuns, default_flow: str) -> dict[str, Any]:
    validation.one_of(chosen.status, tuple(Status), "status")
    if any(at and at.tzinfo is None for at in (chosen.since, chosen.until)):
        raise InvalidInput("The dates that choose stored runs need a time zone")
    flow = label(chosen.flow or default_flow, "flow")
    return {
        "tenant": backend.tenant or DEFAULT_TENANT,
        "flow": flow,
        "status": chosen.status and str(chosen.status),
        "reason": plain(chosen.reason),
        "release": chosen.release and Releases(backend).resolve(flow, chosen.release),
        "since": chosen.since and chosen.since.timestamp(),
        "until": chosen.until and chosen.until.timestamp(),
    }


def _stored(backend: Backend, identity: str, filters: dict[str, Any]) -> Iterator[Job]:
    after = ""
    while True:
        with backend.database.read() as tx:
            ids = batches.stored_runs(tx, identity, after, _PAGE, **filters)
            jobs = runs.jobs(tx, ids)
        if not ids:
            break
        yield from (jobs[id] for id in ids if id in jobs)
        after = ids[-1]
    if not after:
        raise InvalidInput(
            f"No stored live run of {filters['flow']} matches, for the tenant {filters['tenant']}"
        )
