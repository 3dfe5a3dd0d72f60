"""Counters over runs, so that statistics cost the same however many runs there have been.

A run is in exactly one place: open (it has a work row), untallied, or in the tallies. Ending a run only
notes its id, and `fold` adds it later, so that checkpoints never queue for a shared row.
A run counts in the hour in which it was submitted.
"""

import math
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
_OF_RUN = "v.root_id = coalesce(s.root_id, s.id)"
_RUNS = f"""
    SELECT tenant, mode, hour, flow, release, status, reason, route, applied, tools, escalated,
        CASE WHEN status <> 'cancelled' THEN seconds END,
        count(*), sum(model_calls), sum(tool_calls), sum(tokens), sum(usd), min(id), max(id)
    FROM (
        SELECT {{key}}, s.status, s.reason, s.route, s.applied, s.tools, s.model_calls, s.tool_calls,
            s.tokens, s.usd, s.id, s.ended_at - s.created_at AS seconds,
            (SELECT max(CASE WHEN v.run_id = s.id AND {_ESCALATION} THEN 1 ELSE 0 END)
                FROM stepward_reviews v WHERE {_OF_RUN}) AS escalated
        FROM {{runs}}
    ) AS each_run GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12"""
_REVIEWS = f"""
    SELECT {{key}}, CASE WHEN {_ESCALATION} THEN v.reason END, v.action, v.edited,
        v.decided_at - v.created_at, count(*), sum(v.created_at), min(v.created_at)
    FROM {{runs}} AND {_OF_RUN} AND v.run_id = s.id AND {FOR_REVIEWERS} GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9"""
_FILTERS = {name: f"s.{name} = :{name}" for name in ("tenant", "mode", "flow", "release")} | {
    "since": "s.created_at >= :since",
    "until": "s.created_at < :until",
}
_NOT_TALLIED = "(SELECT run_id FROM stepward_work UNION ALL SELECT run_id FROM stepward_untallied)"


@dataclass(slots=True)
class Tally:
    counts: Counts
    first_id: str
    last_id: str

    def add(self, other: "Tally") -> None:
        add(self.counts, other.counts)
        self.first_id, self.last_id = min(self.first_id, other.first_id), max(self.last_id, other.last_id)


def add(counts: Counts, more: dict[str, float]) -> None:
    for name, value in more.items():
        counts[name] += value


def _bin(seconds: float) -> int:
    return round(math.log(max(seconds * 1000, 1), BIN_RATIO))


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
    for row in tx.tuples(_RUNS.format(key=key, runs=f"{source} WHERE {condition}"), **values):
        status, reason, route, applied, used, escalated, seconds, n, *spent, first_id, last_id = row[5:]
        if (tally := found.get(row[:5])) is None:
            tally = found[row[:5]] = Tally(defaultdict(int), first_id, last_id)
        tally.first_id, tally.last_id = min(tally.first_id, first_id), max(tally.last_id, last_id)
        counts = tally.counts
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
        elif status == "in_review" and seconds is not None:  # A rehearsal ends where it would have asked.
            counts[f"escalation:{reason}"] += n
            counts["escalated"] += n
        if escalated:
            counts["escalated"] += n
        elif escalated is None and seconds is not None:
            counts[f"latency:{_bin(seconds)}"] += n
    for (of, used), n in tools.items():
        for name, (successes, failures) in loads(used).items():
            add(found[of].counts, {f"ok:{name}": successes * n, f"bad:{name}": failures * n})
    runs = f"{source} CROSS JOIN stepward_reviews v WHERE {condition}"
    for row in tx.tuples(_REVIEWS.format(key=key, runs=runs), **values):
        _count_reviews(found[row[:5]].counts, *row[5:])
    return found


def _count_reviews(
    counts: Counts,
    escalation: str | None,
    action: str | None,
    edited: bool,
    wait: float,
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
        add(counts, {f"wait:{_bin(wait)}": n, "edited": n * edited})


def _hour(tx: Transaction, hours: int) -> str:
    quotient = f"s.created_at / {hours * HOUR}"
    return f"CAST({f'floor({quotient})' if tx.postgres else quotient} AS integer) * {hours}"


def waiting(tx: Transaction) -> bool:
    return bool(tx.value("SELECT 1 FROM stepward_untallied LIMIT 1"))


def fold(tx: Transaction, limit: int) -> int:
    """Move ended runs into the tallies, and return how many."""
    if not tx.try_lock(_FOLDING):
        return 0
    taken = tx.tuples(
        """DELETE FROM stepward_untallied
        WHERE run_id IN (SELECT run_id FROM stepward_untallied ORDER BY run_id LIMIT :limit)
        RETURNING run_id""",
        limit=limit,
    )
    counted = _count(tx, "stepward_runs s", "s.id = ANY(:ids)", _hour(tx, 1), ids=[id for (id,) in taken])
    changed: dict[tuple[Any, ...], Tally] = {}
    for (tenant, mode, hour, flow, release), tally in counted.items():
        for whose in (tenant, ""):
            for hours in (1, 24):
                key = (whose, mode, hours, hour - hour % hours, flow, release)
                changed.setdefault(key, Tally(defaultdict(int), tally.first_id, tally.last_id)).add(tally)
    if changed:
        _store(tx, changed)
    return len(taken)


def _store(tx: Transaction, changed: dict[tuple[Any, ...], Tally]) -> None:
    names = ("tenant", "mode", "hours", "hour", "flow", "release")
    key, typed = ", ".join(names), "tenant text, mode text, hours int, hour int, flow text, release text"
    rows = {each: dict(zip(names, each, strict=True)) for each in changed}
    for *of, first_id, last_id, counts in tx.tuples(
        f"""SELECT {key}, first_id, last_id, counts
        FROM ROWS(:rows, {typed}) JOIN stepward_tallies USING ({key})""",
        rows=list(rows.values()),
    ):
        changed[tuple(of)].add(Tally(loads(counts), first_id, last_id))
    for each, tally in changed.items():
        counts = dumps({name: value for name, value in tally.counts.items() if value})
        rows[each] |= {"first_id": tally.first_id, "last_id": tally.last_id, "counts": counts}
    tx.run(
        f"""INSERT INTO stepward_tallies ({key}, first_id, last_id, counts)
        SELECT * FROM ROWS(:rows, {typed}, first_id text, last_id text, counts text) WHERE true
        ON CONFLICT ({key}) DO UPDATE
        SET first_id = excluded.first_id, last_id = excluded.last_id, counts = excluded.counts""",
        rows=list(rows.values()),
    )


@contextmanager
def _snapshot(tx: Transaction) -> Iterator[None]:
    """Or a run that ends, or is folded, between two statements would be counted twice or not at all."""
    tx.run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY" if tx.postgres else "BEGIN")
    try:
        if tx.postgres:
            tx.run("SET LOCAL jit = off")
        yield
    finally:
        tx.run("ROLLBACK")


def read(
    tx: Transaction, hours: int, since: float | None, until: float | None, **filters: str | None
) -> list[tuple[int, str, str, dict[str, float]]]:
    """Counts by hour, flow and release. None of them reaches across a multiple of `hours`, which is 1 or 24.

    Whole days and hours come from the tallies, and the rest from the runs themselves.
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
        # CROSS JOIN holds SQLite to this order.
        source = f"{_NOT_TALLIED} w CROSS JOIN stepward_runs s"
        counted = [_count(tx, source, f"s.id = w.run_id AND {only}", hour, **values)]
        for edge in {int(at // HOUR) for at in (since, until) if at and at % HOUR}:
            sql = f"SELECT min(first_id) AS first_id, max(last_id) AS last_id {tallies}"
            (ids,) = tx.all(sql, hours=1, first=edge, last=edge + 1, **stored)
            condition = f"""s.id BETWEEN :first_id AND :last_id AND {only} AND {_hour(tx, 1)} = :edge
                AND s.ended_at IS NOT NULL
                AND NOT EXISTS (SELECT 1 FROM stepward_untallied u WHERE u.run_id = s.id)"""
            if ids["first_id"]:
                counted.append(_count(tx, "stepward_runs s", condition, hour, edge=edge, **ids, **values))
    return found + [(*key[2:], tally.counts) for each in counted for key, tally in each.items()]
