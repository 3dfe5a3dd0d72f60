"""What lists for people need, beside the rows themselves."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

from stepward.models.encoding import Value, loads
from stepward.models.store.database import Transaction
from stepward.models.store.dialect import where
from stepward.models.store.reviews import FOR_REVIEWERS

_FILTERS = {"tenant": "tenant = :tenant"}


class Queue(Value):
    name: str
    open: int
    oldest: datetime


def queues(tx: Transaction, **filters: Any) -> list[Queue]:
    sql = f"""SELECT queue AS name, count(*) AS open, min(created_at) AS oldest FROM stepward_reviews
        WHERE action IS NULL AND {FOR_REVIEWERS} AND {where(_FILTERS, filters)}
        GROUP BY queue ORDER BY queue"""
    return [Queue.model_validate(row) for row in tx.all(sql, **filters)]


def last_decided(tx: Transaction, limit: int, **filters: Any) -> list[str]:
    sql = f"""SELECT id FROM stepward_reviews
        WHERE action IS NOT NULL AND {FOR_REVIEWERS} AND {where(_FILTERS, filters)}
        ORDER BY decided_at DESC LIMIT :limit"""
    return [id for (id,) in tx.tuples(sql, limit=limit, **filters)]


def inputs(tx: Transaction, ids: Collection[str], **filters: Any) -> dict[str, Any]:
    sql = f"SELECT id, input FROM stepward_runs WHERE id = ANY(:ids) AND {where(_FILTERS, filters)}"
    return {id: loads(input) for id, input in tx.tuples(sql, ids=ids, **filters)}


def followers(tx: Transaction, run_id: str) -> list[tuple[str, Any]]:
    """The ids and inputs of the runs that carry this one's conversation on, oldest first."""
    sql = """WITH RECURSIVE later (id, input) AS (
            SELECT id, input FROM stepward_runs WHERE follows_id = :id
            UNION ALL SELECT r.id, r.input FROM stepward_runs r JOIN later ON r.follows_id = later.id)
        SELECT id, input FROM later ORDER BY id"""
    return [(id, loads(input)) for id, input in tx.tuples(sql, id=run_id)]
