"""Keeping a claim alive, and taking back the ones whose worker or message is gone."""

from collections.abc import Collection, Mapping

from stepward.models.store.database import Transaction
from stepward.models.wakeups import Stream, Wakeup


def renew(tx: Transaction, fences: Mapping[str, int], lease: float) -> list[str]:
    """Return the runs whose lease was renewed. A locked row is being checkpointed, which renews it too."""
    rows = tx.tuples(
        """SELECT run_id, fence FROM stepward_work WHERE run_id = ANY(:ids) AND lease_until IS NOT NULL
        FOR UPDATE SKIP LOCKED""",
        ids=list(fences),
    )
    ids = [run_id for run_id, fence in rows if fences[run_id] == fence]
    tx.run(
        "UPDATE stepward_work SET lease_until = :now + :lease WHERE run_id = ANY(:ids)", ids=ids, lease=lease
    )
    return ids


def hold_subject(tx: Transaction, run_id: str, fence: int, subject: str) -> bool:
    """Become the one run that may check and write for this subject. It lasts through a write in doubt."""
    if tx.postgres:
        tx.run("SELECT pg_advisory_xact_lock(7378, hashtext(:subject))", subject=subject)
    return bool(
        tx.run(
            """UPDATE stepward_work SET holding = :subject WHERE run_id = :id AND fence = :fence
            AND NOT EXISTS (SELECT 1 FROM stepward_work o WHERE o.holding = :subject AND o.run_id != :id)""",
            id=run_id,
            fence=fence,
            subject=subject,
        )
    )


def overdue(tx: Transaction, unclaimed_for: float) -> list[tuple[str, Stream, float, bool]]:
    """Admitted runs whose lease has run out (True), or that nobody has claimed for a while (False)."""
    rows = tx.tuples(
        """SELECT run_id, stream, published_at, lease_until IS NOT NULL FROM stepward_work
        WHERE admitted AND coalesce(lease_until, published_at + :wait) < :now""",
        wait=unclaimed_for,
    )
    return [(run_id, Stream.parse(stream), at, bool(leased)) for run_id, stream, at, leased in rows]


def expire(tx: Transaction, ids: Collection[str]) -> list[Wakeup]:
    rows = tx.tuples(
        """UPDATE stepward_work
        SET lease_until = NULL, fence = fence + 1, crashes = crashes + 1, published_at = :now
        WHERE run_id = ANY(ARRAY(
            SELECT run_id FROM stepward_work WHERE run_id = ANY(:ids) AND lease_until < :now
            FOR UPDATE SKIP LOCKED))
        RETURNING run_id, stream""",
        ids=ids,
    )
    return [Wakeup(run_id, Stream.parse(stream), "recover") for run_id, stream in rows]


def release_followers(tx: Transaction) -> None:
    """Make due the runs that wait for one that went without knowing of them, or was erased."""
    tx.run(
        """UPDATE stepward_work SET follows = NULL, due_at = :now WHERE run_id = ANY(ARRAY(
            SELECT run_id FROM stepward_work w WHERE follows IS NOT NULL
            AND (SELECT 1 FROM stepward_work earlier WHERE earlier.run_id = w.follows) IS NULL
            FOR UPDATE SKIP LOCKED))"""
    )


def republish(tx: Transaction, ids: Collection[str], unclaimed_for: float) -> list[Wakeup]:
    rows = tx.tuples(
        """UPDATE stepward_work SET published_at = :now WHERE run_id = ANY(ARRAY(
            SELECT run_id FROM stepward_work
            WHERE run_id = ANY(:ids) AND admitted AND lease_until IS NULL AND published_at + :wait < :now
            FOR UPDATE SKIP LOCKED))
        RETURNING run_id, stream""",
        ids=ids,
        wait=unclaimed_for,
    )
    return [Wakeup(run_id, Stream.parse(stream), "recover") for run_id, stream in rows]
