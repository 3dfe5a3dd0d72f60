"""Making a batch agree with a reading of its source. It can be cut off anywhere and done again.

A row is known by its key or, without one, by its input, never by its place. One that has a run keeps it.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Any

from stepward import logs
from stepward.errors import Conflict
from stepward.models.encoding import loads, new_id
from stepward.models.runs import Job, Request
from stepward.models.store import batches, brakes, runs
from stepward.models.store.database import Database, Row, Transaction
from stepward.models.store.spool import Entry
from stepward.producers.batches.reading import OnProgress, Reading

PAGE = 1000
_ANALYSE_AT = (PAGE, 10 * PAGE)
_NEW = batches.Known()
CHANGED = "the row has changed since its run, and a live batch runs a ticket once"


def find_earlier(candidates: Iterator[Row], release: str | None, named: bool) -> Row | None:
    """The batch that this command carries on, among those of its source, newest first.

    A deploy starts a rehearsal afresh only once its results have been seen, and a live batch never.
    """
    if (last := next(candidates, None)) is None:
        return None
    if last["mode"] == "live":
        if named and last["release"] != release:
            raise Conflict(
                f"These tickets are in the live batch {last['id']}, on another release. "
                "Leave out --release to carry it on, or give --new to run them all again."
            )
        return last
    if not named and not last["collected"] and last["stop"] != "cancelled":
        return last
    return next((each for each in chain([last], candidates) if each["release"] == release), None)


def overlaps(tx: Transaction, batch: Row, reading: Reading) -> bool:
    """Next week's export under the same name is another batch."""
    return not batches.has_rows(tx, batch["id"]) or any(
        batches.known(tx, batch["id"], [each.ident for each in page if each.digest])
        for page in reading.spool.pages(PAGE)
    )


def begin(tx: Transaction, batch: Row, content: str, rows: int) -> None:
    if batch["content"] != content:
        changes = {"reading": batch["reading"] + 1, "content": content, "rows": rows}
        batches.update(tx, batch["id"], **changes, loaded=False)


def load(database: Database, batch: Row, reading: Reading, on_progress: OnProgress | None) -> Counter[str]:
    """Returns the counts for `Accepted`."""
    counts: Counter[str] = Counter()
    position = 0
    shared = Request.model_validate(
        logs.current_origin() | {name: batch[name] for name in ("release", "tier")}
    )
    for page in reading.spool.pages(PAGE):
        # Built before the transaction, which on SQLite keeps every worker waiting.
        jobs = {entry.ident: _job(batch, entry, shared) for entry in page if entry.status is None}
        with database.write(by_index=True) as tx:
            _take_turn(tx, batch)
            counts.update(_load_page(tx, batch, page, jobs, position))
        position += len(page)
        if position in _ANALYSE_AT:
            with database.read() as tx:
                batches.analyse(tx)
        if on_progress:
            on_progress("loading", position, batch["rows"])
    after = None
    while True:
        with database.write(by_index=True) as tx:
            _take_turn(tx, batch)
            gone = batches.dropped(tx, batch, after, PAGE)
            if not gone:
                batches.update(tx, batch["id"], loaded=True)
                return counts
            withdrawn = brakes.withdraw(tx, [row["run_id"] for row in gone])
            emptied = [(row["ident"], None) for row in gone if row["run_id"] in withdrawn]
            batches.assign(tx, batch["id"], emptied)
        counts["withdrawn"] += len(withdrawn)
        after = gone[-1]


def _take_turn(tx: Transaction, batch: Row) -> None:
    batches.lock(tx, batch["source"])
    now = batches.get(tx, batch["id"])
    if now["stop"] == "cancelled":
        raise Conflict(f"The batch {batch['id']} was cancelled while it was loading")
    if now["reading"] != batch["reading"]:
        raise Conflict(f"Another command is loading other rows into the batch {batch['id']}")


def _load_page(
    tx: Transaction, batch: Row, page: list[Entry], jobs: dict[str, Job], position: int
) -> Counter[str]:
    known = batches.known(tx, batch["id"], [each.ident for each in page if each.digest])
    stale = [
        was.run_id
        for each in page
        if (was := known.get(each.ident)) and was.run_id and was.digest != each.digest
    ]
    withdrawn = brakes.withdraw(tx, stale)
    counts, rows, new, kept = Counter(changed=len(stale), withdrawn=len(withdrawn)), [], [], []
    for position, entry in enumerate(page, position + 1):  # noqa: B020
        row: dict[str, Any] = entry._asdict() | {"position": position, "job": None}
        run_id, digest, status = known.get(entry.ident, _NEW)
        same = digest == entry.digest
        if status == "erased":
            row |= {"status": status, "key": None, "subject": None, "digest": None, "note": None}
        elif run_id and run_id not in withdrawn and (same or batch["mode"] == "live"):
            row |= {"run_id": run_id, "digest": digest, "status": None, "note": None if same else CHANGED}
            kept.append(run_id)
        elif entry.status is None:
            new.append(jobs[entry.ident])
            row["run_id"] = new[-1].id
        rows.append(row)
    if new:
        runs.insert(tx, new, {})
        batches.update(tx, batch["id"], collected=False)
    if kept:
        batches.move_to_tier(tx, kept, batch["tier"])
    batches.put_rows(tx, batch, rows)
    return counts + Counter(added=len(new), kept=len(kept))


def _job(batch: Row, entry: Entry, shared: Request) -> Job:
    """The ticket's key goes to the ledger of writes. The run takes no key, so it uses up none."""
    input, subject, request = loads(entry.job or "")
    return Job(
        id=new_id("run"),
        tenant=batch["tenant"],
        flow=batch["flow"],
        input=input,
        request=Request(**dict(shared) | request) if request else shared,
        mode=batch["mode"],
        ticket=entry.key,
        subject=subject,
        batch_id=batch["id"],
    )
