"""Counters over runs, so that statistics cost the same however many runs there have been.

A run is in exactly one place: open (it has a work row), untallied, or in the tallies. Ending a run only
notes its id, and `fold` adds it later, so that checkpoints never queue for a shared row.
A run counts in the hour in which it was submitted.
"""

import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from stepward.models.encoding import dumps, loads
from stepward.models.store.database import Transaction
from stepward.models.store.dialect import where
from stepward.models.store.reviews import FOR_REVIEWERS

HOUR = 3600
# Durations are counted in bins, each this much wider than the last, from a millisecond up.
BIN_RATIO = 1.05
_FOLDING = 61  # The fleet-wide lock.

# Names are "what" or "what:which", and every value can be added up.
Counts = defaultdict[str, float]
Key = tuple[str, str, int, str, str]  # Tenant, mode, hour, flow, release.

_ESCALATION = "kind IN ('escalation', 'unknown_write', 'repeat_write')"


def _bin(seconds: str) -> str:
    rounded = f"round(ln({seconds} * 1000) / {math.log(BIN_RATIO)})"
    return f"CASE WHEN {seconds} > 0.001 THEN CAST({rounded} AS integer) WHEN {seconds} <= 0.001 THEN 0 END"


_SETTLED = "s.status NOT IN ('queued', 'running')"
_OWN = "v.run_id = s.id"
_OUTRANKED = f"""SELECT 1 FROM stepward_reviews o WHERE o.root_id = v.root_id AND o.id <> v.id
    AND (o.run_id = s.id AND o.{_ESCALATION}, o.id) > ({_OWN} AND v.{_ESCALATION}, v.id)"""
# Finding the rows is most of the cost, so one pass counts both a run and its reviews. A run has a row for
# each review in its family, or one if there is none. Only the leading row counts the run itself, and that
# is one of its own escalations if it has any.
_COUNT = f"""
    SELECT tenant, mode, hour, flow, release,
        leads, status, reason, route, applied, tools, escalated, {_bin("seconds")},
        reviewed, escalation, action, edited, {_bin("waited")},
        count(*), sum(model_calls), sum(tool_calls), sum(tokens), sum(usd), sum(asked_at), min(asked_at),
        min(id), max(id), min(created_at), max(created_at)
    FROM (
        SELECT {{key}}, s.status, s.reason, s.route, s.applied, s.tools, s.model_calls, s.tool_calls,
            s.tokens, s.usd, s.id, s.created_at, v.id IS NULL OR NOT EXISTS ({_OUTRANKED}) AS leads,
            CASE WHEN s.status <> 'cancelled' THEN s.ended_at - s.created_at END AS seconds,
            {_OWN} AND {_ESCALATION} AS escalated,
            {_OWN} AND {FOR_REVIEWERS} AS reviewed, v.action, v.edited, v.created_at AS asked_at,
            CASE WHEN {_ESCALATION} AND {_SETTLED} THEN v.reason END AS escalation,
            v.decided_at - v.created_at AS waited
        FROM {{source}} LEFT JOIN stepward_reviews v ON v.root_id = coalesce(s.root_id, s.id)
        WHERE {{condition}}
    ) AS pairs GROUP BY {", ".join(map(str, range(1, 19)))}"""
_FILTERS = {name: f"s.{name} = :{name}" for name in ("tenant", "mode", "flow", "release")} | {
    "since": "s.created_at >= :since",
    "until": "s.created_at < :until",
}
# Open and untallied runs swing between none and many faster than the planner's statistics follow.
# A hash or merge join would read the whole history to find them, so joins go in the order written.
_BY_INDEX = (
    *(f"{name} = off" for name in ("jit", "enable_seqscan", "enable_hashjoin", "enable_mergejoin")),
    "join_collapse_limit = 1",
    "work_mem = '32MB'",
    "max_parallel_workers_per_gather = 0",
)
_BOUNDS = ("first_id", "last_id", "first_at", "last_at")
_NOT_TALLIED = "(SELECT run_id FROM stepward_work UNION ALL SELECT run_id FROM stepward_untallied)"
# CROSS JOIN holds SQLite to its order. PostgreSQL would start from the history for a period that looks short.
_ITS_RUN = "LATERAL (SELECT * FROM stepward_runs WHERE id = w.run_id OFFSET 0)"


@dataclass(slots=True)
class Tally:
    counts: Counts
    first_id: str
    last_id: str
    first_at: float
    last_at: float

    @property
    def bounds(self) -> tuple[str, str, float, float]:
        return self.first_id, self.last_id, self.first_at, self.last_at

    def widen(self, first_id: str, last_id: str, first_at: float, last_at: float) -> None:
        self.first_id, self.last_id = min(self.first_id, first_id), max(self.last_id, last_id)
        self.first_at, self.last_at = min(self.first_at, first_at), max(self.last_at, last_at)

    def add(self, other: "Tally") -> None:
        add(self.counts, other.counts)
        self.widen(*other.bounds)


def add(counts: Counts, more: dict[str, float]) -> None:
    for name, value in more.items():
        counts[name] += value


def seconds_in(bin: int) -> float:
    return float(BIN_RATIO**bin / 1000)


def note_ended(tx: Transaction, ids: Collection[str]) -> None:
    """Call this in the transaction that deletes these runs' work rows."""
    tx.run(
        "INSERT INTO stepward_untallied (run_id) SELECT id FROM ROWS(:rows, id text)",
        rows=[{"id": id} for id in ids],
    )


def _count(tx: Transaction, source: str, condition: str, hour: str, /, **values: Any) -> dict[Key, Tally]:
    """Count from the runs' own rows. `source` names them `s`."""
    key = f"s.tenant, s.mode, {hour} AS hour, s.flow, coalesce(s.release, '') AS release"
    found: dict[Key, Tally] = {}
    tools: defaultdict[tuple[Key, str], int] = defaultdict(int)
    for row in tx.tuples(_COUNT.format(key=key, source=source, condition=condition), **values):
        leads, status, reason, route, applied, used, escalated, took, reviewed = row[5:14]
        n, *spent, opened_sum, opened_first = row[18:-4]
        if (tally := found.get(row[:5])) is None:
            tally = found[row[:5]] = Tally(defaultdict(int), *row[-4:])
        tally.widen(*row[-4:])
        counts = tally.counts
        if reviewed:
            escalation, action, edited, wait = row[14:18]
            _count_reviews(counts, escalation, action, edited, wait, n, opened_sum, opened_first)
        if not leads:
            continue
        counts[f"status:{status}"] += n
        if route:
            counts[f"route:{route}"] += n
        if used:
            tools[row[:5], used] += n
        if status in ("queued", "running"):
            counts["tokens_open"] += int(spent[2])
            counts["usd_open"] += spent[3]
            continue
        counts["model_calls"] += int(spent[0])
        counts["tool_calls"] += int(spent[1])
        counts["tokens"] += int(spent[2])
        counts["usd"] += spent[3]
        if applied is not None:
            counts["applied" if applied else "not_applied"] += n
        if status in ("failed", "blocked"):
            counts[f"failure:{reason}"] += n
        elif status == "in_review" and took is not None:  # A rehearsal ends where it would have asked.
            counts[f"escalation:{reason}"] += n
            counts["escalated"] += n
        if escalated:
            counts["escalated"] += n
        elif escalated is None and took is not None:
            counts[f"latency:{took}"] += n
    for (of, used), n in tools.items():
        for name, (successes, failures) in loads(used).items():
            add(found[of].counts, {f"ok:{name}": successes * n, f"bad:{name}": failures * n})
    return found


def _count_reviews(
    counts: Counts,
    escalation: str | None,
    action: str | None,
    edited: bool,
    wait: int | None,
    n: int,
    opened_sum: float,
    opened_first: float,
) -> None:
    if escalation:
        counts[f"escalation:{escalation}"] += n
    if action is None:  # Only an open run has these, so they are never stored.
        add(counts, {f"open_since:{opened_first}": n, "opened_sum": opened_sum})
    elif action == "expire":
        counts["expired"] += n
    elif action != "withdraw":
        add(counts, {f"wait:{wait}": n, "edited": n * edited})


def _hour(tx: Transaction, hours: int) -> str:
    quotient = f"s.created_at / {hours * HOUR}"
    return f"CAST({f'floor({quotient})' if tx.postgres else quotient} AS integer) * {hours}"


def waiting(tx: Transaction) -> bool:
    return bool(tx.value("SELECT 1 FROM stepward_untallied LIMIT 1"))


def fold(tx: Transaction, limit: int) -> int:
    """Move ended runs into the tallies, and return how many."""
    if not tx.try_lock(_FOLDING):
        return 0
    return _fold(tx, "IN (SELECT run_id FROM stepward_untallied ORDER BY run_id LIMIT :limit)", limit=limit)


def before_removal(tx: Transaction, ids: Collection[str]) -> None:
    """Whether a removed run still counts must not depend on how far the folding had got."""
    if tx.value("SELECT 1 FROM stepward_untallied WHERE run_id = ANY(:ids) LIMIT 1", ids=ids):
        while not tx.try_lock(_FOLDING):
            time.sleep(0.01)
        _fold(tx, "= ANY(:ids)", ids=ids)


def _fold(tx: Transaction, which: str, /, **values: Any) -> int:
    taken = tx.tuples(f"DELETE FROM stepward_untallied WHERE run_id {which} RETURNING run_id", **values)
    counted = _count(tx, "stepward_runs s", "s.id = ANY(:ids)", _hour(tx, 1), ids=[id for (id,) in taken])
    changed: dict[tuple[Any, ...], Tally] = {}
    for (tenant, mode, hour, flow, release), tally in counted.items():
        for whose in (tenant, ""):
            for hours in (1, 24):
                key = (whose, mode, hours, hour - hour % hours, flow, release)
                changed.setdefault(key, Tally(defaultdict(int), *tally.bounds)).add(tally)
    if changed:
        _store(tx, changed)
    return len(taken)


def _store(tx: Transaction, changed: dict[tuple[Any, ...], Tally]) -> None:
    names = ("tenant", "mode", "hours", "hour", "flow", "release")
    key, typed = ", ".join(names), "tenant text, mode text, hours int, hour int, flow text, release text"
    rows = {each: dict(zip(names, each, strict=True)) for each in changed}
    for row in tx.tuples(
        f"""SELECT {key}, counts, {", ".join(_BOUNDS)}
        FROM ROWS(:rows, {typed}) JOIN stepward_tallies USING ({key})""",
        rows=list(rows.values()),
    ):
        changed[row[:6]].add(Tally(loads(row[6]), *row[7:]))
    for each, tally in changed.items():
        counts = dumps({name: value for name, value in tally.counts.items() if value})
        rows[each] |= dict(zip(_BOUNDS, tally.bounds, strict=True), counts=counts)
    tx.run(
        f"""INSERT INTO stepward_tallies ({key}, counts, {", ".join(_BOUNDS)})
        SELECT * FROM ROWS(:rows, {typed}, counts text, first_id text, last_id text, first_at float8,
            last_at float8)
        WHERE true ON CONFLICT ({key}) DO UPDATE
        SET {", ".join(f"{name} = excluded.{name}" for name in ("counts", *_BOUNDS))}""",
        rows=list(rows.values()),
    )


@contextmanager
def _snapshot(tx: Transaction) -> Iterator[None]:
    """Or a run that ends, or is folded, between two statements would be counted twice or not at all."""
    tx.run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY" if tx.postgres else "BEGIN")
    try:
        if tx.postgres:
            for setting in _BY_INDEX:
                tx.run(f"SET LOCAL {setting}")
        yield
    finally:
        tx.run("ROLLBACK")


def read(
    tx: Transaction, hours: int, since: float | None, until: float | None, **filters: str | None
) -> list[tuple[int, str, str, dict[str, float]]]:
    """Counts by hour, flow and release. None of them reaches across a multiple of `hours`, which is 1 or 24.

    Only open runs, and those of a tally that the period cuts in two, are counted from their own rows.
    """
    begin, end = since or 0, 1e12 if until is None else until
    first, last = math.ceil(begin / HOUR), math.floor(end / HOUR)
    first_day, last_day = first + -first % 24, last - last % 24
    spans = [(1, first, last)]
    if hours == 24 and first_day < last_day:
        spans = [(1, first, first_day), (24, first_day, last_day), (1, last_day, last)]
    values: dict[str, Any] = filters | {"since": since, "until": until}
    only, hour = where(_FILTERS, values), _hour(tx, hours)
    stored = filters | {"tenant": filters["tenant"] or ""}
    tallies = f"""FROM stepward_tallies s
        WHERE {where(_FILTERS, stored)} AND hours = :hours AND hour >= :first AND hour < :last"""
    found: list[tuple[int, str, str, dict[str, float]]] = []
    with _snapshot(tx):
        for size, start, stop in spans:
            sql = f"SELECT hour, flow, release, counts {tallies}"
            rows = tx.tuples(sql, hours=size, first=start, last=stop, **stored)
            found += [(at, flow, release, loads(counts)) for at, flow, release, counts in rows]
        source = f"{_NOT_TALLIED} w CROSS JOIN {_ITS_RUN if tx.postgres else 'stepward_runs'} s"
        counted = [_count(tx, source, f"s.id = w.run_id AND {only}", hour, **values)]
        for edge in {int(at // HOUR) for at in (since, until) if at and at % HOUR}:
            sql = f"SELECT flow, release, counts, {', '.join(_BOUNDS)} {tallies}"
            rows = tx.tuples(sql, hours=1, first=edge, last=edge + 1, **stored)
            rows = [row for row in rows if row[-1] >= begin and row[-2] < end]
            if all(begin <= row[-2] and row[-1] < end for row in rows):
                found += [(edge, flow, release, loads(counts)) for flow, release, counts, *_ in rows]
                continue
            ids = {"first_id": min(row[3] for row in rows), "last_id": max(row[4] for row in rows)}
            # As NOT EXISTS, PostgreSQL may walk all of that table's dead rows again for each run.
            condition = f"""s.id BETWEEN :first_id AND :last_id AND {only} AND {_hour(tx, 1)} = :edge
                AND s.ended_at IS NOT NULL
                AND (SELECT 1 FROM stepward_untallied u WHERE u.run_id = s.id) IS NULL"""
            counted.append(_count(tx, "stepward_runs s", condition, hour, edge=edge, **ids, **values))
    return found + [(*key[2:], tally.counts) for each in counted for key, tally in each.items()]
