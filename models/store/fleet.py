"""How much work is open, and how much has gone wrong."""

from collections import Counter

from stepward.models.encoding import loads
from stepward.models.store.database import Transaction
from stepward.models.store.dialect import where
from stepward.models.wakeups import Stream

# Since when a run could have had a step. It is in the future while the run is leased or backing off.
_READY = "CASE WHEN admitted THEN coalesce(lease_until, published_at) ELSE due_at END"
_OPEN = f"""
    SELECT stream, count(*) FILTER (WHERE ready <= :now), count(*) FILTER (WHERE ready > :now AND admitted),
        count(*) FILTER (WHERE ready IS NULL OR ready > :now AND NOT admitted), :now - min(ready)
    FROM (SELECT stream, admitted, {_READY} AS ready FROM stepward_work) w GROUP BY stream"""


def open_runs(tx: Transaction) -> list[tuple[Stream, int, int, int, float]]:
    """For each stream: runs waiting for a worker, running and parked, and the longest wait in seconds."""
    return [
        (Stream.parse(stream), waiting, running, parked, age if waiting else 0)
        for stream, waiting, running, parked, age in tx.tuples(_OPEN)
    ]


def stalled_runs(tx: Transaction) -> Counter[tuple[Stream, str, str]]:
    """How many open runs last found something missing, by stream, what it was, and the reason."""
    found: Counter[tuple[Stream, str, str]] = Counter()
    # As a join, PostgreSQL reads every step ever taken. A run that waits for a person has no due time.
    for stream, data in tx.tuples(
        """SELECT w.stream, (SELECT s.data FROM stepward_steps s
            WHERE s.run_id = w.run_id AND s.seq = w.seq - 1 AND s.kind = 'stalled')
        FROM stepward_work w WHERE (w.admitted OR w.due_at IS NOT NULL) AND w.seq > 0"""
    ):
        if data:
            step = loads(data)
            found[Stream.parse(stream), step["source"], step["reason"]] += 1
    return found


def failing_deliveries(tx: Transaction, tenant: str | None) -> list[tuple[str, str, int, int]]:
    """For each flow and target: how many are being retried, and how many were given up."""
    return tx.tuples(
        f"""SELECT flow, target, count(due_at), count(*) - count(due_at) FROM stepward_deliveries
        WHERE delivered_at IS NULL AND error IS NOT NULL
        AND {where({"tenant": "tenant = :tenant"}, {"tenant": tenant})}
        GROUP BY flow, target ORDER BY flow, target""",
        tenant=tenant,
    )
