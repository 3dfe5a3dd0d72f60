"""The outbox of hooks and webhooks."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

from stepward.models.encoding import Value, loads
from stepward.models.reviews import Review
from stepward.models.runs import Outcome
from stepward.models.store.database import Row, Transaction
from stepward.models.store.dialect import where


class Delivery(Value):
    id: str  # The stable key that the receiver is given.
    run_id: str
    tenant: str
    flow: str
    target: str
    outcome: Outcome
    review: Review | None = None
    created_at: datetime
    due_at: datetime | None = None
    attempts: int
    error: str | None = None
    delivered_at: datetime | None = None


# One run's deliveries to one target go in order, so that a question never arrives after the answer.
_DUE = """
    SELECT id FROM stepward_deliveries d
    WHERE due_at <= :now AND flow = ANY(:flows) AND target = ANY(:targets) AND NOT EXISTS (
        SELECT 1 FROM stepward_deliveries e WHERE e.run_id = d.run_id AND e.target = d.target
        AND e.due_at IS NOT NULL AND (e.created_at, e.seq) < (d.created_at, d.seq))
    ORDER BY due_at LIMIT :limit"""

# The worker that writes the payload does not know when the run was submitted.
_COLUMNS = """*,
    (SELECT r.created_at FROM stepward_runs r WHERE r.id = stepward_deliveries.run_id) AS run_created_at"""
_FILTERS = {name: f"{name} = :{name}" for name in ("id", "tenant", "flow", "target", "run_id")} | {
    "failed": "error IS NOT NULL",
    "before": "id < :before",
}


def _delivery(row: Row) -> Delivery:
    payload = loads(row["payload"])
    payload["outcome"]["created_at"] = row["run_created_at"]
    return Delivery.model_validate(row | payload)


def record(tx: Transaction, rows: Sequence[Row]) -> None:
    if rows:
        tx.run(
            """INSERT INTO stepward_deliveries
                (id, run_id, seq, tenant, flow, target, payload, created_at, due_at)
            SELECT id, run_id, seq, tenant, flow, target, payload, :now, :now
            FROM ROWS(:rows, id text, run_id text, seq bigint, tenant text, flow text, target text,
                payload text)""",
            rows=rows,
        )


def any_due(tx: Transaction, flows: Collection[str], targets: Collection[str]) -> bool:
    return bool(tx.value(_DUE, flows=flows, targets=targets, limit=1))


def take(
    tx: Transaction, flows: Collection[str], targets: Collection[str], limit: int, lease: float
) -> list[Delivery]:
    """If the worker dies, they fall due again when the lease is over."""
    rows = tx.all(
        f"""UPDATE stepward_deliveries SET due_at = :now + :lease, attempts = attempts + 1
        WHERE id IN ({_DUE} FOR UPDATE OF d SKIP LOCKED) RETURNING {_COLUMNS}""",
        flows=flows,
        targets=targets,
        limit=limit,
        lease=lease,
    )
    return [_delivery(row) for row in rows]


def succeed(tx: Transaction, ids: Collection[str]) -> None:
    tx.run(
        """UPDATE stepward_deliveries SET due_at = NULL, error = NULL, delivered_at = :now
        WHERE id = ANY(:ids)""",
        ids=ids,
    )


def fail(tx: Transaction, delivery_id: str, error: str, retry_in: float | None) -> None:
    tx.run(
        """UPDATE stepward_deliveries SET due_at = :now + CAST(:retry_in AS float8), error = :error
        WHERE id = :id AND delivered_at IS NULL""",
        id=delivery_id,
        error=error,
        retry_in=retry_in,
    )


def of_run(tx: Transaction, run_id: str) -> list[Delivery]:
    sql = f"SELECT {_COLUMNS} FROM stepward_deliveries WHERE run_id = :id ORDER BY created_at, seq"
    return [_delivery(row) for row in tx.all(sql, id=run_id)]


def search(tx: Transaction, limit: int, **filters: Any) -> list[Delivery]:
    sql = f"""SELECT {_COLUMNS} FROM stepward_deliveries WHERE {where(_FILTERS, filters)}
        ORDER BY id DESC LIMIT :limit"""
    return [_delivery(row) for row in tx.all(sql, limit=limit, **filters)]


def resend(tx: Transaction, **filters: Any) -> int:
    """Make failed deliveries due, with a full set of attempts. Returns how many."""
    sql = f"""UPDATE stepward_deliveries SET due_at = :now, attempts = 0
        WHERE error IS NOT NULL AND {where(_FILTERS, filters)}"""
    return tx.run(sql, **filters)
