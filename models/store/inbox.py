"""Mail: the only way for anyone but the lease holder to change a run."""

from collections.abc import Collection, Mapping, Sequence

from stepward.models.steps import Step, decode
from stepward.models.store.database import Transaction
from stepward.models.wakeups import Stream, Wakeup


def lock(tx: Transaction, ids: Collection[str]) -> list[str]:
    """Lock those of these runs that are open. Everyone locks these rows first, and in id order."""
    sql = "SELECT run_id FROM stepward_work WHERE run_id = ANY(:ids) ORDER BY run_id FOR UPDATE"
    return [run_id for (run_id,) in tx.tuples(sql, ids=ids)]


def post(tx: Transaction, mail: dict[str, Step], ancestors: Sequence[str] = ()) -> list[Wakeup]:
    """Give each open run its mail and make it due. Publish the wake-ups after the commit.

    The runs and their `ancestors` stop showing that they wait, so that `wait` waits for what follows.
    """
    ids = lock(tx, [*mail, *ancestors])
    rows = tx.tuples(
        "UPDATE stepward_work SET mail = mail + 1 WHERE run_id = ANY(:ids) RETURNING run_id, mail",
        ids=list(mail),
    )
    tx.run(
        """INSERT INTO stepward_inbox (run_id, seq, kind, data)
        SELECT id, seq, kind, data FROM ROWS(:rows, id text, seq bigint, kind text, data text)""",
        rows=[{"id": id, "seq": seq, "kind": mail[id].step, "data": mail[id].encode()} for id, seq in rows],
    )
    tx.run(
        """UPDATE stepward_runs SET status = 'queued', reason = NULL, message = NULL, question = NULL
        WHERE id = ANY(:ids) AND status IN ('in_review', 'awaiting_input')""",
        ids=ids,
    )
    woken = tx.tuples(
        """UPDATE stepward_work SET admitted = true, due_at = :now, published_at = :now, follows = NULL
        WHERE run_id = ANY(:ids) AND NOT admitted RETURNING run_id, stream""",
        ids=list(mail),
    )
    return [Wakeup(run_id, Stream.parse(stream), "resume") for run_id, stream in woken]


def unread(tx: Transaction, up_to: Mapping[str, int]) -> list[tuple[str, Step]]:
    sql = "SELECT run_id, seq, kind, data FROM stepward_inbox WHERE run_id = ANY(:ids) ORDER BY run_id, seq"
    rows = tx.tuples(sql, ids=list(up_to))
    return [(run_id, decode(kind, data)) for run_id, seq, kind, data in rows if seq <= up_to[run_id]]
