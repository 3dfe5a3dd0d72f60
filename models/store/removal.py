"""Removing runs, for erasure and for retention. A run goes together with its children."""

from collections.abc import Collection

from stepward.models.encoding import first_id_at
from stepward.models.store import batches, tallies
from stepward.models.store.database import Transaction

_BY_RUN = ("steps", "inbox", "work", "deliveries", "scores", "untallied", "batch_flights")
_BATCH_ROWS_AT_ONCE = 2000
_DUTY = 2


def families(tx: Transaction, roots: Collection[str]) -> list[str]:
    children = tx.tuples("SELECT id FROM stepward_runs WHERE root_id = ANY(:ids)", ids=roots)
    return [*roots, *(run_id for (run_id,) in children)]


def remove(tx: Transaction, roots: Collection[str]) -> int:
    """Returns how many runs went. The ledger of writes stays."""
    ids = families(tx, roots)
    tallies.before_removal(tx, ids)
    reviews = tx.tuples("DELETE FROM stepward_reviews WHERE root_id = ANY(:ids) RETURNING id", ids=roots)
    tx.run("DELETE FROM stepward_acts WHERE review_id = ANY(:ids)", ids=[id for (id,) in reviews])
    for table in _BY_RUN:
        tx.run(f"DELETE FROM stepward_{table} WHERE run_id = ANY(:ids)", ids=ids)
    return tx.run("DELETE FROM stepward_runs WHERE id = ANY(:ids)", ids=ids)


def _about(subject: str | None) -> str:
    return "tenant = :tenant" if subject is None else "tenant = :tenant AND subject = :subject"


def roots_of(tx: Transaction, tenant: str, subject: str | None, before: str | None, limit: int) -> list[str]:
    """Newest first. A child can have a subject where its root has none."""
    root, which = ("id", "AND root_id IS NULL") if subject is None else ("coalesce(root_id, id)", "")
    rows = tx.tuples(
        f"""SELECT DISTINCT {root} AS root FROM stepward_runs WHERE {_about(subject)} {which}
        {f"AND {root} < :before" if before else ""} ORDER BY root DESC LIMIT :limit""",
        tenant=tenant,
        subject=subject,
        before=before,
        limit=limit,
    )
    return [run_id for (run_id,) in rows]


def tenants_with(tx: Transaction, subject: str) -> list[str]:
    rows = tx.tuples(
        """SELECT tenant FROM stepward_runs WHERE subject = :subject
        UNION SELECT tenant FROM stepward_writes WHERE subject = :subject
        UNION SELECT tenant FROM stepward_batches
            WHERE id IN (SELECT batch_id FROM stepward_batch_rows WHERE subject = :subject)
        ORDER BY tenant""",
        subject=subject,
    )
    return [tenant for (tenant,) in rows]


def forget(tx: Transaction, tenant: str, subject: str | None) -> None:
    """Remove what outlives runs, apart from that of the runs that are still stored."""
    tx.run(
        f"""DELETE FROM stepward_writes WHERE {_about(subject)}
        AND NOT EXISTS (SELECT 1 FROM stepward_runs r WHERE r.id = stepward_writes.root_id)""",
        tenant=tenant,
        subject=subject,
    )
    its = "position > 0 AND batch_id IN (SELECT id FROM stepward_batches WHERE tenant = :tenant)"
    if subject is not None:
        # The row's place stays, so that rows still add up and the same command does not bring it back.
        tx.run(
            f"""UPDATE stepward_batch_rows
            SET status = 'erased', key = NULL, subject = NULL, digest = NULL, run_id = NULL, note = NULL
            WHERE (subject = :subject OR (subject IS NULL AND run_id IS NOT NULL)) AND {its}
            AND NOT EXISTS (SELECT 1 FROM stepward_runs r WHERE r.id = stepward_batch_rows.run_id)""",
            tenant=tenant,
            subject=subject,
        )
    else:
        tx.run(f"DELETE FROM stepward_batch_rows WHERE {its}", tenant=tenant)
        tx.run("DELETE FROM stepward_batches WHERE tenant = :tenant", tenant=tenant)
        tx.run("DELETE FROM stepward_tallies WHERE tenant = :tenant", tenant=tenant)
        tokens = tx.tuples("DELETE FROM stepward_tokens WHERE tenant = :tenant RETURNING id", tenant=tenant)
        tx.run("DELETE FROM stepward_sessions WHERE token_id = ANY(:ids)", ids=[id for (id,) in tokens])


def expired(tx: Transaction, age: float, after: str, limit: int) -> list[str]:
    """Ended runs that nothing needs any more, oldest first. Empty while another worker is at it."""
    if not tx.try_lock(_DUTY):
        return []
    cutoff = tx.now() - age
    rows = tx.tuples(
        """SELECT id FROM stepward_runs r
        WHERE id > :after AND id < :newest AND root_id IS NULL AND ended_at < :cutoff
        AND NOT EXISTS (SELECT 1 FROM stepward_runs later WHERE later.follows_id = r.id)
        AND NOT EXISTS (SELECT 1 FROM stepward_deliveries d WHERE d.run_id = r.id AND d.due_at IS NOT NULL)
        AND NOT EXISTS (SELECT 1 FROM stepward_runs c JOIN stepward_deliveries d ON d.run_id = c.id
            WHERE c.root_id = r.id AND d.due_at IS NOT NULL)
        ORDER BY id LIMIT :limit""",
        after=after,
        newest=first_id_at("run", cutoff),
        cutoff=cutoff,
        limit=limit,
    )
    return [run_id for (run_id,) in rows]


def expire_batch(tx: Transaction, age: float) -> bool:
    """Remove some of an old batch whose runs have all gone. False when there is none."""
    empty = "NOT EXISTS (SELECT 1 FROM stepward_runs r WHERE r.batch_id = stepward_batches.id)"
    old = f"SELECT id, source FROM stepward_batches WHERE created_at < :now - :age AND {empty} LIMIT 1"
    if not tx.try_lock(_DUTY) or not (batch := tx.one(old, age=age)):
        return False
    batches.lock(tx, batch["source"])
    # From here on no command finds it, or goes on loading it.
    disown = f"UPDATE stepward_batches SET source = '', stop = 'cancelled' WHERE id = :id AND {empty}"
    if tx.run(disown, id=batch["id"]) and not tx.run(
        f"""DELETE FROM stepward_batch_rows WHERE batch_id = :id
        AND ident IN (SELECT ident FROM stepward_batch_rows WHERE {batches.ITS_ROWS} LIMIT :limit)""",
        id=batch["id"],
        limit=_BATCH_ROWS_AT_ONCE,
    ):
        tx.run("DELETE FROM stepward_batches WHERE id = :id", id=batch["id"])
    return True


def overwrite(tx: Transaction) -> None:
    """SQLite's log keeps old pages until it is emptied. Call it outside a transaction."""
    if not tx.postgres:
        tx.tuples("PRAGMA wal_checkpoint(TRUNCATE)")
