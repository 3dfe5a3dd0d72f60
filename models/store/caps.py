"""A batch's spend cap. The work of keeping it grows with the runs in flight, not with the batch.

Each run in flight is counted as the dearest so far, or at what it has spent if that is more.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass

from stepward.models.batches import Stop
from stepward.models.store import batches, brakes
from stepward.models.store.database import Row, Transaction

_FLIGHTS = f"""
    SELECT f.run_id, {batches.WITH_CHILDREN}, r.id IS NULL OR r.ended_at IS NOT NULL,
        r.status IN ('queued', 'running'), r.tokens
    FROM stepward_batch_flights f LEFT JOIN stepward_runs r ON r.id = f.run_id WHERE f.batch_id = :id"""


@dataclass(frozen=True, slots=True)
class Allowance:
    starts: int
    in_flight: int
    flying: list[str]  # With those that wait for a person.
    stop: Stop | None = None


def allowance(tx: Transaction, batch: Row) -> Allowance:
    """How many more runs may start. The caller holds the lock on the batch's row."""
    ended, parked, active, unpriced = dict[str, float](), list[float](), list[float](), False
    flights = tx.tuples(_FLIGHTS, id=batch["id"])
    for run_id, usd, is_ended, is_active, tokens in flights:
        unpriced |= bool(tokens) and not usd
        if is_ended:
            ended[run_id] = usd or 0
        else:
            (active if is_active else parked).append(usd)
    spent = batch["spent"] + sum(ended.values())
    dearest = max([batch["dearest"], *ended.values()])
    priced = batch["priced"] + sum(usd > 0 for usd in ended.values())
    if ended:
        batches.update(tx, batch["id"], spent=spent, dearest=dearest, priced=priced)
        sql = "DELETE FROM stepward_batch_flights WHERE batch_id = :id AND run_id = ANY(:ids)"
        tx.run(sql, id=batch["id"], ids=list(ended))

    flying = [run_id for run_id, *_ in flights if run_id not in ended]
    left = batch["max_usd"] - spent - sum(parked) - sum(active)
    if unpriced or left <= 0:
        return Allowance(0, len(active), flying, "unpriced" if unpriced else "capped")
    dearest = max([dearest, *parked, *active])
    # Until costs are known, few runs are at risk: one at first, then twice as many as have been seen.
    starts = max(1, 2 * (priced + sum(usd > 0 for usd in parked))) - len(active)
    if dearest:
        affordable = math.floor((left - sum(dearest - usd for usd in active)) / dearest)
        starts = min(starts, affordable)
    return Allowance(max(0, starts), len(active), flying)


def take_off(tx: Transaction, batch_id: str, ids: Collection[str]) -> None:
    tx.run(
        """INSERT INTO stepward_batch_flights (batch_id, run_id)
        SELECT :id, id FROM stepward_runs WHERE id = ANY(:ids) AND root_id IS NULL ON CONFLICT DO NOTHING""",
        id=batch_id,
        ids=ids,
    )


def set_cap(tx: Transaction, batch: Row, max_usd: float | None) -> None:
    """None lifts the cap. A batch that had none has its spend counted here, once."""
    batch_id = batch["id"]
    batches.update(tx, batch_id, max_usd=max_usd)  # Takes the lock that keeps admission out.
    if batch["max_usd"] is not None and max_usd is not None:
        return
    tx.run("DELETE FROM stepward_batch_flights WHERE batch_id = :id", id=batch_id)
    if max_usd is not None:
        take_off(tx, batch_id, brakes.started(tx, batch_id))
        totals = tx.one(
            f"""SELECT coalesce(sum(usd), 0) AS spent, coalesce(max(usd), 0) AS dearest, count(*) AS priced
            FROM (SELECT {batches.WITH_CHILDREN} AS usd FROM stepward_runs r
                WHERE batch_id = :id AND root_id IS NULL
                AND id NOT IN (SELECT run_id FROM stepward_batch_flights WHERE batch_id = :id)) t
            WHERE usd > 0""",
            id=batch_id,
        )
        batches.update(tx, batch_id, **totals or {})
