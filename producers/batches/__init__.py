"""Many tickets at once. A batch lives in the database, so whoever started it may go away."""

import builtins
import math
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from stepward.errors import Conflict, InvalidInput, NotFound
from stepward.models.batches import Accepted, Batch, Change, Diff, Preview, Result, Write
from stepward.models.encoding import dumps, label, loads, new_id, plain
from stepward.models.runs import DEFAULT_TENANT, Status
from stepward.models.store import batches, brakes, caps, registry
from stepward.models.store.database import Row, Transaction
from stepward.models.store.spool import Spool
from stepward.producers import validation
from stepward.producers.backend import Backend
from stepward.producers.batches import loading, results, retrying
from stepward.producers.batches.reading import OnProgress, Reader, Reading
from stepward.producers.batches.sources import Given, Source, StoredRuns, open_source
from stepward.producers.releases import Releases
from stepward.producers.submission import Target
from stepward.producers.tickets import Mapping, write_rows

__all__ = [
    "Accepted",
    "Batch",
    "Batches",
    "Change",
    "Diff",
    "Mapping",
    "Preview",
    "Result",
    "StoredRuns",
    "Write",
]

_LOOK_EVERY = 0.1
# Counting a batch reads all its rows, so a watcher rests this many times as long as a count took.
_REST = 30
_EARLIER = 50


class Batches:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._database = backend.database

    def preview(
        self,
        flow: Any,
        source: Given,
        *,
        mapping: Mapping | None = None,
        live: bool = False,
        caller: Any = None,
    ) -> Preview:
        """Read the source as `create` would, and store nothing."""
        target = Target.of(self._backend, flow)
        opened = open_source(self._backend, target.interface, source, mapping, None, live)
        with closing(Spool()) as spool:
            return Reader(self._backend, target, live=live, caller=caller).read(opened, spool).preview

    def create(
        self,
        flow: Any,
        source: Given,
        *,
        mapping: Mapping | None = None,
        name: str | None = None,
        live: bool = False,
        limit: int | None = None,
        max_usd: float | None = None,
        flex: bool = False,
        release: str | None = None,
        caller: Any = None,
        new: bool = False,
        on_progress: OnProgress | None = None,
    ) -> Accepted:
        """Start a batch, or carry on the one that this source has already. It is a rehearsal unless `live`.

        `source` is a file's path, `StoredRuns`, or rows, each an input or a `Submission`. A bad row is
        rejected and the rest run. Rows have no identity of their own, so give a `name` to carry them on.
        """
        if limit is not None and (not isinstance(limit, int) or limit < 1):
            raise InvalidInput("The limit is not valid", {"limit": "must be 1 or more"})
        _check_cap(max_usd)
        target = Target.of(self._backend, flow)
        interface = target.interface
        named = None if release is None else Releases(self._backend).resolve(interface.flow, release)
        # A rehearsal tries one release. A live batch follows promotions, so that a rollback reaches it.
        chosen = named or (None if live else self._current_release(interface.flow))
        opened = open_source(self._backend, interface, source, mapping, name, live)
        with closing(Spool()) as spool:
            reading = Reader(self._backend, target, live=live, caller=caller).read(opened, spool, on_progress)
            if not reading.preview.valid:
                first = reading.preview.problems[0]
                raise InvalidInput(f"No row of {opened.name} can run. Row {first.row}: {first.reason}")
            if limit:
                spool.sample(limit)
            fields = {"flow": interface.flow, "mode": "live" if live else "rehearsal", "release": chosen}
            fields["fields"] = dumps(builtins.list(interface.output.get("properties", ())))
            batch, carried_on = self._find_or_make(opened, reading, fields, new=new, named=bool(named))
            with self._changing(batch["id"]) as (tx, batch):
                if batch["stop"] != "cancelled":
                    stop = None if batch["stop"] == "set_aside" else batch["stop"]
                    batches.update(tx, batch["id"], tier="flex" if flex else None, stop=stop)
                    loading.begin(tx, batch, f"{reading.content} {limit} {flex}", reading.preview.rows)
                    if max_usd not in (None, batch["max_usd"]):
                        caps.set_cap(tx, batch, max_usd)
                        if batch["stop"] == "capped":
                            batches.update(tx, batch["id"], stop=None)
                    batch = batches.get(tx, batch["id"])
            counts: Counter[str] = Counter()
            if not batch["loaded"] and batch["stop"] != "cancelled":
                counts = loading.load(self._database, batch, reading, on_progress)
            else:
                counts["kept"] = self.get(batch["id"]).runs
        return Accepted(
            id=batch["id"],
            carried_on=carried_on,
            read=reading.preview,
            newer_release=chosen if chosen != batch["release"] else None,
            **{name: counts[name] for name in ("added", "kept", "changed", "withdrawn")},
        )

    def _current_release(self, flow: str) -> str | None:
        try:
            serving = [each for each in Releases(self._backend).list(flow) if each.percent]
        except NotFound:  # Given as a contract, and no worker has published it yet.
            return None
        return max(serving, key=lambda each: each.percent).id if serving else None

    def _find_or_make(
        self, source: Source, reading: Reading, fields: Row, *, new: bool, named: bool
    ) -> tuple[Row, bool]:
        while True:
            # Comparing rows can take a while, so it is done outside the lock, and again if a batch is born.
            with batches.read(self._database) as tx:
                earlier = batches.search(tx, _EARLIER, source=source.identity)
                related = (each for each in earlier if not new and loading.overlaps(tx, each, reading))
                if found := loading.find_earlier(related, fields["release"], named):
                    return found, True
            with self._database.write() as tx:
                batches.lock(tx, source.identity)
                newest = batches.search(tx, 1, source=source.identity)
                if [each["id"] for each in newest] == [each["id"] for each in earlier[:1]]:
                    id, tenant = new_id("batch"), self._backend.tenant or DEFAULT_TENANT
                    batches.insert(
                        tx, id=id, tenant=tenant, name=source.name, source=source.identity, **fields
                    )
                    return batches.get(tx, id), False

    def get(self, id: str) -> Batch:
        """With its progress. Raises NotFound."""
        with batches.read(self._database) as tx:
            return results.progress(tx, self._row(tx, id))

    def list(
        self, *, flow: str | None = None, before: str | None = None, limit: int = 20
    ) -> builtins.list[Batch]:
        """Newest first. `before` is the last id of the page before."""
        validation.cursor(before, "batch", "before")
        filters = {"tenant": self._backend.tenant, "flow": plain(flow), "before": plain(before)}
        with batches.read(self._database) as tx:
            return [results.progress(tx, row) for row in batches.search(tx, max(0, limit), **filters)]

    def wait(
        self, id: str, timeout: float | None = None, on_progress: Callable[[Batch], None] | None = None
    ) -> Batch:
        """Return when the batch is at rest (finished, paused or cancelled), or the time is up."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            started = time.monotonic()
            batch = self.get(id)
            now = time.monotonic()
            if on_progress:
                on_progress(batch)
            if batch.at_rest or now >= deadline:
                self._note_collected(batch)
                return batch
            time.sleep(min(deadline - now, max(_LOOK_EVERY, now - started)))
            while time.monotonic() < min(deadline, now + _REST * (now - started)) and self._busy(id):
                time.sleep(_LOOK_EVERY)

    def _busy(self, id: str) -> bool:
        with batches.read(self._database) as tx:
            batch = self._row(tx, id)
            return not batch["stop"] and brakes.busy(tx, batch)

    def _note_collected(self, batch: Batch) -> None:
        if batch.state == "finished":
            with self._database.write() as tx:
                batches.update(tx, batch.id, collected=True)

    def pause(self, id: str) -> Batch:
        """No further step starts. Those in hand finish, and their runs go on from there after `resume`."""
        with self._changing(id) as (tx, batch):
            _refuse_cancelled(batch)
            batches.update(tx, id, stop="paused")
            brakes.hold(tx, id)
        return self.get(id)

    def set_aside(self, *, but: str | None = None) -> builtins.list[str]:
        """Pause the batches that have no worker until `create` or `resume` asks, and return their ids.

        A worker that is started for one batch would otherwise go on with those that somebody had stopped.
        """
        with self._database.write(by_index=True) as tx:
            served = {flow for worker in registry.workers(tx) for flow in worker.releases}
            found = (each for each in batches.unstopped(tx, self._backend.tenant) if each["id"] != but)
            ids = [each["id"] for each in found if each["flow"] not in served and brakes.busy(tx, each)]
            for id in ids:
                batches.update(tx, id, stop="set_aside")
                brakes.hold(tx, id)
        return ids

    def resume(self, id: str, *, max_usd: float | None = None, uncapped: bool = False) -> Batch:
        """`max_usd` sets another cap, and `uncapped` lifts it."""
        _check_cap(max_usd)
        if uncapped and max_usd is not None:
            raise InvalidInput("Give a cap or lift it, not both")
        with self._changing(id) as (tx, batch):
            _refuse_cancelled(batch)
            if batch["stop"] == "capped" and not uncapped and (max_usd or 0) <= batch["max_usd"]:
                raise Conflict(
                    f"The batch {id} has reached its cap of ${batch['max_usd']:g}. Give a higher one."
                )
            if batch["stop"] == "unpriced" and not uncapped:
                # Calls that were counted as free would hold the batch again at once.
                caps.set_cap(tx, batch | {"max_usd": None}, max_usd or batch["max_usd"])
            elif uncapped or max_usd is not None:
                caps.set_cap(tx, batch, max_usd)
            batches.update(tx, id, stop=None)
        return self.get(id)

    def cancel(self, id: str, *, by: str | None = None) -> Batch:
        """Runs that have not started end at once, and the others at their next safe point."""
        by = by and label(by, "by")
        with self._changing(id) as (tx, batch):
            if not batch["loaded"] or brakes.busy(tx, batch) or brakes.started(tx, id):
                batches.update(tx, id, stop="cancelled")
            wakeups = brakes.cancel_started(tx, id, by)
        self._backend.publish(wakeups)
        while True:
            with self._changing(id) as (tx, batch):
                if batch["stop"] != "cancelled" or not brakes.withdraw_some(tx, batch):
                    break
            time.sleep(0.01)  # SQLite has no queue for its lock, so leave workers a gap.
        return self.get(id)

    def retry(self, id: str, *, status: str | None = None, reason: str | None = None) -> int:
        """Give ended rows a new run, and return how many. A cancelled batch is opened again.

        By default these are the failures, and the rows that the batch's cancellation cut short.
        """
        validation.one_of(status, tuple(Status), "status")
        return retrying.retry(self._database, self._find(id), status, reason)

    def results(self, id: str) -> Iterator[Result]:
        """One for each input row, in input order, read a page at a time."""
        batch = self._find(id)
        pages = results.pages(self._database, batch)
        return (result for page in pages for result in results.of_rows(self._database, batch, page))

    def table(self, id: str) -> tuple[builtins.list[str], Iterator[dict[str, Any]]]:
        """The results as `export` writes them: the columns, and the rows as they are read."""
        with batches.read(self._database) as tx:
            batch = self._row(tx, id)
            release = batch["release"] and registry.release(tx, batch["release"])
            schema = release or registry.interface(tx, batch["flow"])
        fields = [*(schema.output.get("properties", ()) if schema else ()), *loads(batch["fields"])]
        layout = results.Layout(builtins.list(dict.fromkeys(fields)))
        return layout.columns, map(layout.flat, self.results(id))

    def export(self, id: str, path: str | os.PathLike[str]) -> int:
        """Write the results as .csv, .jsonl or .xlsx, and return the number of rows."""
        batch = self.get(id)
        if sum(batch.counts.values()) < batch.rows and batch.state != "cancelled":
            raise Conflict(f"The batch {id} is not fully loaded. If its command was cut off, run it again.")
        count = write_rows(path, *self.table(id))
        self._note_collected(batch)
        return count

    def diff(self, a: str, b: str, *, limit: int = 100) -> Diff:
        """Tickets are matched by key or, without one, by input. `changes` has the first `limit`."""
        return results.diff(self._database, self._find(a), self._find(b), limit)

    def export_diff(self, a: str, b: str, path: str | os.PathLike[str]) -> int:
        """Write every changed ticket with both its outcomes, and return how many there are."""
        pairs = results.pairs(self._database, self._find(a), self._find(b))
        return write_rows(path, results.CHANGE_COLUMNS, (results.flat_change(p) for p in pairs if p.changed))

    def _row(self, tx: Transaction, id: str) -> Row:
        found = batches.search(tx, 1, id=plain(id) or "", tenant=self._backend.tenant)
        if not found:
            raise NotFound(f"There is no batch {plain(id)}")
        return found[0]

    def _find(self, id: str) -> Row:
        with batches.read(self._database) as tx:
            return self._row(tx, id)

    @contextmanager
    def _changing(self, id: str) -> Iterator[tuple[Transaction, Row]]:
        with self._database.write(by_index=True) as tx:
            batches.lock(tx, self._row(tx, id)["source"])
            yield tx, batches.get(tx, id)


def _check_cap(max_usd: float | None) -> None:
    if max_usd is not None and not (isinstance(max_usd, int | float) and 0 < max_usd < math.inf):
        raise InvalidInput("The spend cap is not valid", {"max_usd": "must be more than 0 dollars"})


def _refuse_cancelled(batch: Row) -> None:
    if batch["stop"] == "cancelled":
        raise Conflict(f"The batch {batch['id']} is cancelled. `stepward batch retry` opens it again.")
