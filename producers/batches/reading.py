"""Reading a source to its end before anything is stored, so that a damaged file starts no run."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from stepward.errors import InvalidInput, NotFound
from stepward.models.batches import MappedRow, Preview, Problem
from stepward.models.encoding import MAX_LABEL, clean, dumps, loads, plain
from stepward.models.runs import Job
from stepward.models.store.spool import Entry, Spool
from stepward.producers.backend import Backend
from stepward.producers.batches.sources import Item, Source
from stepward.producers.submission import MAX_METADATA, Submission, Target, make_job
from stepward.producers.tickets import Row

# Called with "reading" or "loading", the rows so far, and their total once it is known.
OnProgress = Callable[[str, int, int | None], None]

_SHOWN, _PROBLEMS = 5, 20
_REPORT_EVERY = 1000
# What makes a run differ. A trace id, say, does not.
_CARRIED = {"caller", "metadata", "earlier", "origin", "deadline"}


@dataclass(frozen=True)
class Reading:
    spool: Spool
    preview: Preview
    content: str  # A hash of all the rows.


class Reader:
    def __init__(self, backend: Backend, target: Target, *, live: bool, caller: Any) -> None:
        self._backend = backend
        self._target = target
        self._live = live
        self._caller = None if caller is None else clean(caller, "caller", limit=MAX_METADATA)
        self._content = hashlib.blake2b(digest_size=16)
        # The first reasons in full. Those that are stored quote nothing, since no erasure could find them.
        self._quoting: dict[int, str] = {}

    def read(self, source: Source, spool: Spool, on_progress: OnProgress | None = None) -> Reading:
        spool.fill(self._entries(source, on_progress))
        counts = spool.counts()
        if not counts:
            raise InvalidInput(f"There are no tickets in {source.name}")
        preview = Preview(
            name=source.name,
            description=source.description,
            sources=source.sources,
            key=source.key,
            rows=sum(counts.values()),
            valid=counts.get(None, 0),
            rejected=counts.get("rejected", 0),
            duplicates=counts.get("duplicate", 0),
            first=[
                MappedRow(row=each.number, key=each.key, input=loads(each.job or "")[0])
                for each in spool.first(_SHOWN, valid=True)
            ],
            problems=[
                Problem.model_validate(
                    {"row": each.number, "key": each.key, "status": each.status}
                    | {"reason": self._quoting.get(each.number, each.note)}
                )
                for each in spool.first(_PROBLEMS, valid=False)
            ],
        )
        return Reading(spool, preview, self._content.hexdigest())

    def _entries(self, source: Source, on_progress: OnProgress | None) -> Iterator[Entry]:
        for position, item in enumerate(source.items, 1):
            entry = self._entry(position, item)
            self._content.update(
                f"{entry.number} {entry.ident} {entry.digest} {entry.key!r} {entry.note!r}".encode()
            )
            yield entry
            if on_progress and position % _REPORT_EVERY == 0:
                on_progress("reading", position, None)

    def _entry(self, position: int, item: Item) -> Entry:
        number = item.number if isinstance(item, Row) else position
        if isinstance(item, Row) and item.reason:
            if len(self._quoting) < _PROBLEMS and not self._target.interface.redaction.fields:
                self._quoting[number] = self._redacted(item.reason)
            return self._rejected(position, number, item.key, item.unquoted or item.reason)
        try:
            job = self._job(item)
            if self._live and job.key is None:
                raise InvalidInput("a live batch needs a key for each ticket")
        except (InvalidInput, NotFound) as error:
            return self._rejected(position, number, item.key, str(error))
        given = job.request.model_fields_set & _CARRIED
        request = {name: value for name in sorted(given) if (value := getattr(job.request, name)) is not None}
        text = dumps([job.input, job.subject, request])
        # A deadline in seconds is another time at each reading.
        digest = _hash(
            dumps([job.input, job.subject, request | {"deadline": 0}]) if "deadline" in request else text
        )
        ident = _hash(f"key {job.key}" if job.key else f"input {dumps(job.input)}")
        return Entry(number, job.key, ident, digest, text, job.subject)

    def _job(self, item: Item) -> Job:
        request: dict[str, Any] = {}
        if isinstance(item, Row):
            item = Submission(item.input, key=item.key, caller=self._caller)
        elif isinstance(item, Job):
            # The ledger has no writes of a run that had no key, so live, its id cannot stand in for one.
            key = item.ticket or (None if self._live else item.id)
            request = {"origin": item.id, "earlier": item.request.earlier}
            was = item.request
            item = Submission(
                item.input, key=key, caller=was.caller, subject=item.subject, metadata=was.metadata
            )
        if item.caller is None and self._caller is not None:
            item = replace(item, caller=self._caller)
        return make_job(self._backend, self._target, item, **request)

    def _rejected(self, position: int, number: int, key: object, reason: str) -> Entry:
        shown = None if key is None else plain(str(key)[:MAX_LABEL])
        return Entry(number, shown, f"!{position}", status="rejected", note=self._redacted(reason))

    def _redacted(self, reason: str) -> str:
        return (plain(self._target.interface.redaction.text(reason)) or "")[:2000]


def _hash(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()
