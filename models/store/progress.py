"""How far runs have come, for those who follow them step by step."""

from collections.abc import Collection
from typing import NamedTuple

from stepward.models.steps import Step, decode
from stepward.models.store.database import Transaction


class Mark(NamedTuple):
    status: str
    steps: int

    def is_past(self, other: "Mark") -> bool:
        return self.status != other.status or self.steps > other.steps


def marks(tx: Transaction, ids: Collection[str]) -> dict[str, Mark]:
    """Of those that are still open."""
    sql = """SELECT id, status, (SELECT seq FROM stepward_work WHERE run_id = id)
        FROM stepward_runs WHERE id = ANY(:ids)"""
    return {id: Mark(status, steps) for id, status, steps in tx.tuples(sql, ids=ids) if steps is not None}


def steps_after(tx: Transaction, run_id: str, seen: int) -> list[Step]:
    sql = "SELECT kind, data FROM stepward_steps WHERE run_id = :id AND seq >= :seen ORDER BY seq"
    return [decode(kind, data) for kind, data in tx.tuples(sql, id=run_id, seen=seen)]


def count_steps(tx: Transaction, run_id: str) -> int:
    return int(tx.value("SELECT count(*) FROM stepward_steps WHERE run_id = :id", id=run_id))
