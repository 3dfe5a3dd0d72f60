"""Holding back and withdrawing a batch's runs."""

from collections.abc import Collection

from stepward.models.runs import Status
from stepward.models.steps import Cancelling, Ended
from stepward.models.store import inbox, tallies
from stepward.models.store.database import Row, Transaction
from stepward.models.wakeups import Stream, Wakeup

WITHDRAWN_AT_ONCE = 2000
WAITING = "NOT admitted AND due_at IS NOT NULL"

# No worker has it, nothing is stored for it and nothing depends on it, so it can end without a worker.
_UNTOUCHED = f"{WAITING} AND seq = 0 AND lease_until IS NULL AND mail = 0 AND NOT followed"


def unindexed(condition: str) -> str:
    """Hide a condition from the planner, which may think that the index of the whole backlog is small."""
    return f"CASE WHEN {condition} THEN true ELSE false END"


def stream_of(batch: Row) -> Stream:
    """That of the batch's own runs. Their children queue under their own flows."""
    return Stream("batch", batch["flow"], batch["id"], batch["tenant"])


def in_play(tx: Transaction) -> dict[Stream, int]:
    counts = tx.tuples("SELECT stream, count(*) FROM stepward_work WHERE admitted GROUP BY stream")
    return {Stream.parse(stream): count for stream, count in counts}


def hold(tx: Transaction, batch_id: str) -> None:
    """Take the batch's runs out of play. A step in hand is finished and saved, and the next is not claimed.

    A run with unread mail goes on, as does one that is writing: live runs for its subject wait for it.
    """
    if streams := [str(stream) for stream in in_play(tx) if stream.batch_id == batch_id]:
        tx.run(
            """UPDATE stepward_work SET admitted = false WHERE run_id = ANY(ARRAY(
                SELECT run_id FROM stepward_work w
                WHERE admitted AND stream = ANY(:streams) AND holding IS NULL
                AND NOT EXISTS (SELECT 1 FROM stepward_inbox i WHERE i.run_id = w.run_id)
                ORDER BY run_id FOR UPDATE))""",
            streams=streams,
        )


def running(tx: Transaction, batch: Row) -> int:
    """How many of the batch's runs are in play, or are finishing a step since they were held."""
    held = "OR lease_until > :now" if batch["stop"] else ""  # No index has these.
    counts = tx.tuples(f"SELECT stream, count(*) FROM stepward_work WHERE admitted {held} GROUP BY stream")
    return sum(count for stream, count in counts if Stream.parse(stream).batch_id == batch["id"])


def busy(tx: Transaction, batch: Row) -> bool:
    """A quick look: whether one of the batch's own runs is in play or waits for its turn."""
    return any(
        tx.value(f"SELECT 1 FROM stepward_work WHERE {rows} LIMIT 1", stream=str(stream_of(batch)))
        for rows in ("admitted AND stream = :stream", f"{WAITING} AND stream = :stream ORDER BY due_at")
    )


def withdraw(tx: Transaction, ids: Collection[str]) -> set[str]:
    """Cancel those of these runs that have not started, and return them."""
    chosen = f"run_id = ANY(:ids) AND {unindexed(_UNTOUCHED)} ORDER BY run_id FOR UPDATE"
    return _end(tx, chosen, ids=ids) if ids else set()


def withdraw_some(tx: Transaction, batch: Row) -> int:
    """Cancel a few thousand of the runs that have not started, so that no transaction is long."""
    chosen = f"{_UNTOUCHED} AND stream = :stream ORDER BY due_at LIMIT :limit FOR UPDATE SKIP LOCKED"
    return len(_end(tx, chosen, stream=str(stream_of(batch)), limit=WITHDRAWN_AT_ONCE))


def _end(tx: Transaction, chosen: str, **parameters: object) -> set[str]:
    rows = tx.tuples(f"SELECT run_id FROM stepward_work WHERE {chosen}", **parameters)
    if ids := [run_id for (run_id,) in rows]:
        ended = Ended(status=Status.CANCELLED, reason="cancelled", at=tx.now())
        tx.run("DELETE FROM stepward_work WHERE run_id = ANY(:ids)", ids=ids)
        tallies.note_ended(tx, ids)
        tx.run(
            """UPDATE stepward_runs SET status = 'cancelled', reason = 'cancelled', ended_at = :at
            WHERE id = ANY(:ids)""",
            ids=ids,
            at=ended.at,
        )
        tx.run(
            """INSERT INTO stepward_steps (run_id, seq, kind, data)
            SELECT id, 0, :kind, :data FROM stepward_runs WHERE id = ANY(:ids)""",
            ids=ids,
            kind=ended.step,
            data=ended.encode(),
        )
    return set(ids)


def started(tx: Transaction, batch_id: str) -> list[str]:
    """The open runs, children included, that `withdraw_some` will not take."""
    rows = tx.tuples(
        f"""SELECT id FROM stepward_runs r WHERE batch_id = :id AND (
            SELECT r.root_id IS NOT NULL OR NOT ({_UNTOUCHED}) FROM stepward_work WHERE run_id = r.id)""",
        id=batch_id,
    )
    return [run_id for (run_id,) in rows]


def cancel_started(tx: Transaction, batch_id: str, by: str | None) -> list[Wakeup]:
    """Publish the wake-ups after the commit."""
    ids = inbox.lock(tx, started(tx, batch_id))
    # A child that was born before the lock was taken shows up only now.
    born = tx.tuples("SELECT id FROM stepward_runs WHERE root_id = ANY(:ids)", ids=ids)
    return inbox.post(tx, dict.fromkeys([*ids, *(run_id for (run_id,) in born)], Cancelling(by=by)))
