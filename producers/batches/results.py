"""Reading a batch back: its progress, its rows with their outcomes, and how two batches differ."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from stepward.models.batches import Aspect, Batch, Change, Diff, Result, Write
from stepward.models.encoding import loads
from stepward.models.reviews import Kind
from stepward.models.steps import Asked, Called, Intent, Proposed
from stepward.models.store import batches, brakes
from stepward.models.store.database import Database, Row, Transaction

PAGE = 500
OPEN = ("queued", "running")
_BEFORE, _AFTER = ("row", "key", "run_id", "status", "reason"), ("route", "proposed_writes", "cost_usd")
_LAST = ("release", "message")
_ASPECTS: dict[Aspect, Callable[[Result], object]] = {
    "status": lambda result: (result.status, result.reason),
    "route": lambda result: result.route,
    "writes": lambda result: [(write.tool, write.arguments) for write in result.writes],
    "answer": lambda result: result.output,
}


def progress(tx: Transaction, batch: Row) -> Batch:
    # Read first: a step that ends between the two looks must not make a batch seem at rest with old counts.
    running = brakes.running(tx, batch)
    counts: Counter[str] = Counter()
    reasons: Counter[str] = Counter()
    runs = done = 0
    measured, measured_usd = 0, 0.0
    for status, reason, has_run, rows, usd in batches.tally(tx, batch):
        counts[status] += rows
        runs += rows * has_run
        if has_run and status not in OPEN:
            done += rows
            reasons.update({reason: rows} if reason else {})
            if status != "cancelled":
                measured, measured_usd = measured + rows, measured_usd + usd
    finished = batch["loaded"] and done == runs
    state = "running" if batch["loaded"] else "loading"
    if finished and batch["stop"] != "cancelled":
        state = "finished"
    elif batch["stop"]:
        state = batch["stop"]
    valid = batch["rows"] - counts["rejected"] - counts["duplicate"]
    return Batch.model_validate(
        batch
        | {"state": state, "counts": dict(counts.most_common()), "reasons": dict(reasons.most_common())}
        | {"runs": runs, "done": done, "running": 0 if finished else running}
        | {"usd": round(batches.spend(tx, batch["id"]), 9)}
        | {"projected_usd": round(measured_usd / measured * valid, 9) if measured else None}
    )


def pages(database: Database, batch: Row) -> Iterator[list[Row]]:
    """No connection is held between pages, however slowly they are used."""
    after = 0
    while True:
        with batches.read(database) as tx:
            page = batches.results(tx, batch, after, PAGE)
        if not page:
            return
        yield page
        after = page[-1]["position"]


def of_rows(database: Database, batch: Row, rows: Sequence[Row]) -> list[Result]:
    with batches.read(database) as tx:
        writes = _writes(tx, [row["run_id"] for row in rows if row["run_id"]], batch["mode"] == "live")
    return [
        Result.model_validate(
            row
            | {"output": loads(row["output"] or "null"), "writes": writes.get(row["run_id"], ())}
            | {"reason": row["reason"] if row["run_id"] else row["note"], "usd": round(row["usd"], 9)}
            | ({"message": row["note"]} if row["run_id"] and row["note"] else {})
        )
        for row in rows
    ]


def _writes(tx: Transaction, roots: list[str], live: bool) -> dict[str, list[Write]]:
    found: dict[str, dict[tuple[str, int], Write]] = defaultdict(dict)
    kinds = (Asked, Intent, Called) if live else (Proposed,)
    for root_id, run_id, step in batches.family_steps(tx, roots, [kind.step for kind in kinds]):
        assert isinstance(step, Proposed | Asked | Intent | Called)
        if step.call is None:
            continue
        calls, call = found[root_id], (run_id, step.call)
        earlier = calls.get(call)
        approval = bool(earlier and earlier.needs_approval)
        if isinstance(step, Proposed):
            calls[call] = Write(tool=step.tool, arguments=step.arguments, needs_approval=step.needs_approval)
        elif isinstance(step, Intent):
            calls[call] = Write(
                tool=step.tool, arguments=step.arguments, needs_approval=approval, applied=None
            )
        elif isinstance(step, Called):
            if earlier and earlier.applied is None:
                calls[call] = earlier.model_copy(update={"applied": step.error is None})
        elif step.tool and step.kind in (Kind.APPROVAL, Kind.REPEAT_WRITE, Kind.CONFIRM):
            approval |= step.kind is not Kind.CONFIRM
            calls[call] = Write(tool=step.tool, arguments=step.arguments or {}, needs_approval=approval)
    return {root_id: list(calls.values()) for root_id, calls in found.items()}


class Layout:
    """Results as a flat table. An output field that has the name of one of our columns gets a prefix."""

    def __init__(self, fields: Sequence[str]) -> None:
        ours = {*_BEFORE, *_AFTER, *_LAST}
        self._fields = {name: f"output.{name}" if name in ours else name for name in fields}
        self.columns = [*_BEFORE, *(self._fields.values() or ["output"]), *_AFTER, *_LAST]

    def flat(self, result: Result) -> dict[str, Any]:
        row = {name: getattr(result, name) for name in (*_BEFORE, "route", *_LAST)}
        row["proposed_writes"] = [write.model_dump() for write in result.writes] or None
        row["cost_usd"] = result.usd
        if not self._fields:
            row["output"] = result.output
        elif isinstance(result.output, dict):
            row |= {column: result.output.get(name) for name, column in self._fields.items()}
        return row


def _has_outcome(row: Row) -> bool:
    return bool(row["run_id"]) and row["status"] not in (*OPEN, "cancelled")


def pairs(database: Database, a: Row, b: Row) -> Iterator[Change]:
    """Every ticket that has an outcome in both, changed or not, in the order of `a`."""
    for page in pages(database, a):
        ours = {row["ident"]: row for row in page if _has_outcome(row)}
        with batches.read(database) as tx:
            theirs = {row["ident"]: row for row in batches.results_of(tx, b, list(ours)) if _has_outcome(row)}
        both = [ident for ident in ours if ident in theirs]
        olds = of_rows(database, a, [ours[ident] for ident in both])
        for old, new in zip(olds, of_rows(database, b, [theirs[ident] for ident in both]), strict=True):
            changed = tuple(name for name, look in _ASPECTS.items() if look(old) != look(new))
            yield Change(changed=changed, a=old, b=new)


def diff(database: Database, a: Row, b: Row, limit: int) -> Diff:
    aspects = dict.fromkeys(_ASPECTS, 0)
    compared = changed = 0
    usd_a = usd_b = 0.0
    changes: list[Change] = []
    for pair in pairs(database, a, b):
        compared, changed = compared + 1, changed + bool(pair.changed)
        usd_a, usd_b = usd_a + pair.a.usd, usd_b + pair.b.usd
        for name in pair.changed:
            aspects[name] += 1
        if pair.changed and len(changes) < limit:
            changes.append(pair)
    with batches.read(database) as tx:
        in_a, in_b = (
            each.done - each.counts.get("cancelled", 0) for each in (progress(tx, a), progress(tx, b))
        )
    return Diff(
        a=a["id"],
        b=b["id"],
        compared=compared,
        only_a=in_a - compared,
        only_b=in_b - compared,
        changed=changed,
        by_aspect=aspects,
        usd_a=round(usd_a, 9),
        usd_b=round(usd_b, 9),
        changes=changes,
    )


_SIDES = ("run_id", "status", "reason", "route", "writes", "output", "usd")
CHANGE_COLUMNS = ["row", "key", "changed", *(f"{name}_{side}" for name in _SIDES for side in "ab")]


def flat_change(change: Change) -> dict[str, Any]:
    sides = {"a": change.a.model_dump(), "b": change.b.model_dump()}
    row = {"row": change.a.row, "key": change.a.key, "changed": ", ".join(change.changed)}
    return row | {f"{name}_{side}": fields[name] for name in _SIDES for side, fields in sides.items()}
