"""Batches and their rows."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from stepward.errors import NotFound
from stepward.models.runs import Request
from stepward.models.steps import Step, decode
from stepward.models.store import inbox
from stepward.models.store.database import Database, Row, Transaction
from stepward.models.store.dialect import where

_NEW = ("id", "tenant", "flow", "mode", "name", "source", "release", "fields")
_ROW = ("ident", "position", "number", "key", "subject", "digest", "run_id", "status", "note")
_PUT = f"""
    INSERT INTO stepward_batch_rows (batch_id, reading, {", ".join(_ROW)})
    SELECT :id, :reading, {", ".join(_ROW)} FROM ROWS(:rows, ident text, position bigint, number bigint,
        key text, subject text, digest text, run_id text, status text, note text) WHERE true
    ON CONFLICT (ident, batch_id) DO UPDATE
    SET {", ".join(f"{name} = excluded.{name}" for name in ("reading", *_ROW[1:]))}"""
ITS_ROWS = "position > 0 AND batch_id = :id"
_CURRENT = "w.position > 0 AND w.batch_id = :id AND w.reading = :reading"
# A run that retention has removed leaves its row without a status of its own.
_STATUS = "coalesce(r.status, w.status, 'erased')"
WITH_CHILDREN = "r.usd + (SELECT coalesce(sum(usd), 0) FROM stepward_runs c WHERE c.root_id = r.id)"
_RESULT = f"""w.ident, w.position, w.number AS row, w.key, r.id AS run_id, {_STATUS} AS status, w.note,
    r.reason, r.message, r.output, r.route, r.release, coalesce({WITH_CHILDREN}, 0) AS usd"""
_WITH_RUNS = "stepward_batch_rows w LEFT JOIN stepward_runs r ON r.id = w.run_id"


class Known(NamedTuple):
    run_id: str | None = None
    digest: str | None = None
    status: str | None = None


def read(database: Database) -> AbstractContextManager[Transaction]:
    """A batch grows faster than PostgreSQL's statistics follow, and a plan for few rows takes minutes."""
    return database.write(by_index=True) if database.postgres else database.read()


def lock(tx: Transaction, source: str) -> None:
    """Those who change a source's batches take turns. This does not hold up admission."""
    if tx.postgres:
        tx.run("SELECT pg_advisory_xact_lock(7379, hashtext(:source))", source=source)


def insert(tx: Transaction, **fields: Any) -> None:
    names, values = ", ".join(_NEW), ", ".join(f":{name}" for name in _NEW)
    tx.run(f"INSERT INTO stepward_batches ({names}, created_at) VALUES ({values}, :now)", **fields)


def update(tx: Transaction, batch_id: str, **fields: Any) -> None:
    changes = ", ".join(f"{name} = :{name}" for name in fields)
    tx.run(f"UPDATE stepward_batches SET {changes} WHERE id = :id", id=batch_id, **fields)


def search(tx: Transaction, limit: int, **filters: Any) -> list[Row]:
    """Newest first."""
    conditions = {name: f"{name} = :{name}" for name in ("id", "tenant", "flow", "source")}
    wanted = where(conditions | {"before": "id < :before"}, filters)
    return tx.all(
        f"SELECT * FROM stepward_batches WHERE {wanted} ORDER BY id DESC LIMIT :limit", limit=limit, **filters
    )


def get(tx: Transaction, batch_id: str) -> Row:
    if found := search(tx, 1, id=batch_id):
        return found[0]
    raise NotFound(f"The batch {batch_id} has been erased")


def unstopped(tx: Transaction, tenant: str | None) -> list[Row]:
    wanted = where({"tenant": "tenant = :tenant"}, {"tenant": tenant})
    return tx.all(f"SELECT * FROM stepward_batches WHERE stop IS NULL AND {wanted}", tenant=tenant)


def lock_free(tx: Transaction, ids: Collection[str]) -> dict[str, Row | None]:
    """Lock these batches without waiting. None stands for one that somebody is changing."""
    locked = tx.all("SELECT * FROM stepward_batches WHERE id = ANY(:ids) FOR UPDATE SKIP LOCKED", ids=ids)
    stored = tx.tuples("SELECT id FROM stepward_batches WHERE id = ANY(:ids)", ids=ids)
    return {id: None for (id,) in stored} | {row["id"]: row for row in locked}


def put_rows(tx: Transaction, batch: Row, rows: Sequence[Row]) -> None:
    tx.run(_PUT, id=batch["id"], reading=batch["reading"], rows=rows)


def known(tx: Transaction, batch_id: str, idents: Collection[str]) -> dict[str, Known]:
    """Each of these rows that the batch has ever had."""
    rows = tx.tuples(
        """SELECT ident, run_id, digest, status FROM stepward_batch_rows
        WHERE batch_id = :id AND ident = ANY(:idents)""",
        id=batch_id,
        idents=idents,
    )
    return {ident: Known(*rest) for ident, *rest in rows}


def move_to_tier(tx: Transaction, run_ids: Collection[str], tier: str | None) -> None:
    """Only runs that have not started: a run's time is counted by its tier."""
    sql = "SELECT id, request FROM stepward_runs WHERE id = ANY(:ids) AND status = 'queued' AND tokens = 0"
    waiting = {id: Request.model_validate_json(text) for id, text in tx.tuples(sql, ids=run_ids)}
    rows = [
        {"id": id, "request": was.model_copy(update={"tier": tier}).model_dump_json(exclude_defaults=True)}
        for id, was in waiting.items()
        if was.tier != tier
    ]
    if rows:
        inbox.lock(tx, [row["id"] for row in rows])
        tx.run(
            """UPDATE stepward_runs SET request = r.request FROM ROWS(:rows, id text, request text)
            WHERE stepward_runs.id = r.id AND status = 'queued'""",
            rows=rows,
        )


def has_rows(tx: Transaction, batch_id: str) -> bool:
    sql = f"SELECT 1 FROM stepward_batch_rows WHERE {ITS_ROWS} AND digest IS NOT NULL LIMIT 1"
    return bool(tx.value(sql, id=batch_id))


def dropped(tx: Transaction, batch: Row, after: Row | None, limit: int) -> list[Row]:
    """The rows that have a run and are no longer in the source, after the last of the page before."""
    return tx.all(
        f"""SELECT ident, run_id, reading, position FROM stepward_batch_rows
        WHERE {ITS_ROWS} AND reading < :newest AND (reading, position) > (:reading, :position)
        AND run_id IS NOT NULL ORDER BY reading, position LIMIT :limit""",
        **after or {"reading": 0, "position": 0},
        id=batch["id"],
        newest=batch["reading"],
        limit=limit,
    )


def analyse(tx: Transaction) -> None:
    """Have every connection plan again, since these tables have just grown."""
    if tx.postgres:
        tx.run("ANALYZE (SKIP_LOCKED) stepward_runs (id, tenant, batch_id, root_id), stepward_work (run_id)")


def assign(tx: Transaction, batch_id: str, runs: Sequence[tuple[str, str | None]]) -> None:
    """Give rows, by ident, another run or none."""
    tx.run(
        """UPDATE stepward_batch_rows SET run_id = r.run_id FROM ROWS(:rows, ident text, run_id text)
        WHERE batch_id = :id AND stepward_batch_rows.ident = r.ident""",
        id=batch_id,
        rows=[{"ident": ident, "run_id": run_id} for ident, run_id in runs],
    )


def tally(tx: Transaction, batch: Row) -> list[tuple[str, str | None, bool, int, float]]:
    """By status, reason and whether there is a run: how many rows, and what they and their children cost."""
    return tx.tuples(
        f"""SELECT {_STATUS}, r.reason, r.id IS NOT NULL, count(*),
            coalesce(sum(CASE WHEN r.status != 'queued' THEN {WITH_CHILDREN} END), 0)
        FROM {_WITH_RUNS} WHERE {_CURRENT} GROUP BY 1, 2, 3""",
        id=batch["id"],
        reading=batch["reading"],
    )


def spend(tx: Transaction, batch_id: str) -> float:
    return float(
        tx.value("SELECT coalesce(sum(usd), 0) FROM stepward_runs WHERE batch_id = :id", id=batch_id)
    )


def results(tx: Transaction, batch: Row, after: int, limit: int) -> list[Row]:
    """In input order, from the position after this one."""
    return tx.all(
        f"""SELECT {_RESULT}, r.ended_at FROM {_WITH_RUNS} WHERE {_CURRENT} AND w.position > :after
        ORDER BY w.position LIMIT :limit""",
        id=batch["id"],
        reading=batch["reading"],
        after=after,
        limit=limit,
    )


def results_of(tx: Transaction, batch: Row, idents: Collection[str]) -> list[Row]:
    return tx.all(
        f"""SELECT {_RESULT} FROM {_WITH_RUNS}
        WHERE w.batch_id = :id AND w.ident = ANY(:idents) AND w.reading = :reading""",
        id=batch["id"],
        reading=batch["reading"],
        idents=idents,
    )


def family_steps(
    tx: Transaction, roots: Collection[str], kinds: Sequence[str]
) -> list[tuple[str, str, Step]]:
    """The root, the run and the step, for each step of these kinds in these runs and their children."""
    rows = tx.tuples(
        f"""SELECT f.root_id, s.run_id, s.kind, s.data FROM (
            SELECT id, id AS root_id FROM stepward_runs WHERE id = ANY(:ids)
            UNION ALL SELECT id, root_id FROM stepward_runs WHERE root_id = ANY(:ids)) f
        JOIN stepward_steps s ON s.run_id = f.id WHERE s.kind IN ({", ".join(map(repr, kinds))})
        ORDER BY s.run_id, s.seq""",
        ids=roots,
    )
    return [(root_id, run_id, decode(kind, data)) for root_id, run_id, kind, data in rows]


def stored_runs(tx: Transaction, source: str, after: str, limit: int, **filters: Any) -> list[str]:
    """Live root runs, oldest first. A source never takes in the runs that its own batches made."""
    conditions = {name: f"{name} = :{name}" for name in ("tenant", "flow", "status", "reason", "release")}
    wanted = where(conditions | {"since": "created_at >= :since", "until": "created_at < :until"}, filters)
    rows = tx.tuples(
        f"""SELECT id FROM stepward_runs WHERE {wanted} AND id > :after AND mode = 'live' AND root_id IS NULL
        AND coalesce(batch_id, '') NOT IN (SELECT id FROM stepward_batches WHERE source = :source)
        ORDER BY id LIMIT :limit""",
        source=source,
        after=after,
        limit=limit,
        **filters,
    )
    return [run_id for (run_id,) in rows]
