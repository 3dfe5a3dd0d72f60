"""Storing runs, and reading them back."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from stepward.models.encoding import dumps, loads
from stepward.models.runs import Job, Outcome, Request
from stepward.models.steps import Step, decode
from stepward.models.store.database import Row, Transaction
from stepward.models.store.dialect import where
from stepward.models.wakeups import Stream, Wakeup

_JOB = "id, tenant, flow, mode, key, ticket, subject, batch_id, input, request"
_JOB_NAMES = _JOB.split(", ")
OUTCOME = """id, flow, tenant, status, reason, message, output, question, tools, flags, route, confidence,
    applied, release, model_calls, tool_calls, tokens, usd, mode, key, subject, parent_id, batch_id,
    created_at, ended_at"""

_NEW = """ROWS(:rows, id text, tenant text, flow text, mode text, key text, ticket text, subject text,
    batch_id text, input text, request text, parent_id text, root_id text, follows_id text)"""
# In key order, so that two producers with the same keys cannot deadlock.
_INSERT = f"""
    INSERT INTO stepward_runs ({_JOB}, parent_id, root_id, follows_id, created_at, status)
    SELECT {_JOB}, parent_id, root_id, follows_id, :now, 'queued' FROM {_NEW} WHERE true ORDER BY key
    ON CONFLICT DO NOTHING RETURNING id"""
_QUEUE = """
    INSERT INTO stepward_work (run_id, stream, admitted, follows, due_at, published_at)
    SELECT id, stream, admitted, follows, CASE WHEN follows IS NULL THEN :now END, :now
    FROM ROWS(:rows, id text, stream text, admitted boolean, follows text)"""


def insert(tx: Transaction, jobs: Sequence[Job], room: dict[Stream, int]) -> tuple[set[str], list[Wakeup]]:
    """Store the jobs whose key is new, and return their ids.

    As many as `room` allows are admitted, and it is counted down. Publish their wake-ups after the commit.
    """
    rows = [
        {name: getattr(job, name) for name in _JOB_NAMES}
        | {"input": dumps(job.input), "request": job.request.model_dump_json(exclude_defaults=True)}
        | ({"parent_id": job.ancestors[-1], "root_id": job.root_id} if job.ancestors else {})
        | ({"follows_id": job.request.earlier[-1]} if job.request.earlier else {})
        for job in jobs
    ]
    stored = {run_id for (run_id,) in tx.tuples(_INSERT, rows=rows)}
    work, wakeups = [], []
    for job in jobs:
        if job.id in stored:
            stream, follows = Stream.of(job), _still_open(tx, job.request.earlier)
            admitted = not follows and room.get(stream, 0) > 0
            if admitted:
                room[stream] -= 1
                wakeups.append(Wakeup(job.id, stream, "start"))
            work.append({"id": job.id, "stream": str(stream), "admitted": admitted, "follows": follows})
    if work:
        tx.run(_QUEUE, rows=work)
    return stored, wakeups


def _still_open(tx: Transaction, earlier: Sequence[str]) -> str | None:
    """The update takes the row's lock, so that the run either has ended or will see its follower."""
    if not earlier:
        return None
    sql = "UPDATE stepward_work SET followed = true WHERE run_id = :id RETURNING run_id"
    if tx.joined and tx.postgres:  # A worker would wait for the caller, so the sweeper starts this follower.
        sql = "SELECT run_id FROM stepward_work WHERE run_id = :id"
    return earlier[-1] if tx.value(sql, id=earlier[-1]) else None


def _job(row: Sequence[Any]) -> Job:
    fields = dict(zip(_JOB_NAMES, row, strict=True))
    fields |= {"input": loads(fields["input"]), "request": Request.model_validate_json(fields["request"])}
    return Job(**fields)


def jobs(tx: Transaction, ids: Collection[str]) -> dict[str, Job]:
    return {
        row[0]: _job(row)
        for row in tx.tuples(f"SELECT {_JOB} FROM stepward_runs WHERE id = ANY(:ids)", ids=ids)
    }


def by_key(tx: Transaction, wanted: Sequence[Job]) -> dict[str, Job]:
    """For each of these jobs' ids, the stored job that has its key."""
    found = tx.tuples(
        f"""SELECT r.id, {", ".join(f"s.{name}" for name in _JOB_NAMES)}
        FROM ROWS(:rows, id text, tenant text, flow text, key text)
        JOIN stepward_runs s ON s.key = r.key AND s.tenant = r.tenant AND s.flow = r.flow""",
        rows=[{"id": job.id, "tenant": job.tenant, "flow": job.flow, "key": job.key} for job in wanted],
    )
    return {row[0]: _job(row[1:]) for row in found}


def steps(tx: Transaction, ids: Collection[str]) -> defaultdict[str, list[Step]]:
    found = defaultdict(list)
    for run_id, kind, data in tx.tuples(
        "SELECT run_id, kind, data FROM stepward_steps WHERE run_id = ANY(:ids) ORDER BY run_id, seq", ids=ids
    ):
        found[run_id].append(decode(kind, data))
    return found


def conversations(tx: Transaction, ids: Collection[str]) -> dict[str, list[tuple[Job, list[Step]]]]:
    """Each run with its steps, after the earlier runs of its conversation that are still stored."""
    asked = jobs(tx, ids)
    earlier = [id for job in asked.values() for id in job.request.earlier]
    known = asked | (jobs(tx, earlier) if earlier else {})
    taken = steps(tx, list(known))
    return {
        job.id: [(known[id], taken[id]) for id in (*job.request.earlier, job.id) if id in known]
        for job in asked.values()
    }


def outcome_of(row: Row) -> Outcome:
    tools = loads(row["tools"] or "{}")
    decoded = {
        "output": loads(row["output"] or "null"),
        "flags": loads(row["flags"] or "[]"),
        "tools": [name for name, (successes, _) in tools.items() if successes],
    }
    return Outcome.model_validate(row | decoded)


def outcomes(tx: Transaction, ids: Collection[str]) -> dict[str, Outcome]:
    rows = tx.all(f"SELECT {OUTCOME} FROM stepward_runs WHERE id = ANY(:ids)", ids=ids)
    return {row["id"]: outcome_of(row) for row in rows}


def under_way(tx: Transaction, ids: Collection[str]) -> set[str]:
    """The others have ended, need a person, or are gone."""
    sql = "SELECT id FROM stepward_runs WHERE id = ANY(:ids) AND status IN ('queued', 'running')"
    return {id for (id,) in tx.tuples(sql, ids=ids)}


_FILTERS = {
    name: f"{name} = :{name}"
    for name in "tenant flow status reason route applied release mode key subject batch_id root_id".split()  # noqa: SIM905
} | {"before": "id < :before", "since": "created_at >= :since", "until": "created_at < :until"}
_FILTERS["text"] = r"(:text IN (id, key, subject) OR lower(input) LIKE lower(:pattern) ESCAPE '\')"


def search(tx: Transaction, limit: int, **filters: Any) -> list[Outcome]:
    """Newest first. `before` is the last id of the previous page."""
    if text := filters.get("text"):
        # The input is stored as JSON, so the text is spelt as JSON spells it.
        filters["pattern"] = "%" + re.sub(r"[\\%_]", r"\\\g<0>", dumps(text)[1:-1]) + "%"
    sql = (
        f"SELECT {OUTCOME} FROM stepward_runs WHERE {where(_FILTERS, filters)} ORDER BY id DESC LIMIT :limit"
    )
    return [outcome_of(row) for row in tx.all(sql, limit=limit, **filters)]


def with_descendants(tx: Transaction, job: Job) -> list[str]:
    rows = tx.tuples(
        "SELECT id, parent_id FROM stepward_runs WHERE root_id = :id ORDER BY id", id=job.root_id
    )
    family = [job.id]
    for member in family:
        family += [run_id for run_id, parent_id in rows if parent_id == member]
    return family
