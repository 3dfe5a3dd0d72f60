"""A run that begins with another's steps."""

from collections.abc import Sequence

from stepward.models.steps import Step
from stepward.models.store.database import Transaction


def begin_with(tx: Transaction, run_id: str, steps: Sequence[Step]) -> None:
    """Call it in the transaction that inserts the run."""
    tx.run(
        """INSERT INTO stepward_steps (run_id, seq, kind, data)
        SELECT :id, seq, kind, data FROM ROWS(:rows, seq bigint, kind text, data text)""",
        id=run_id,
        rows=[{"seq": seq, "kind": step.step, "data": step.encode()} for seq, step in enumerate(steps)],
    )
    tx.run("UPDATE stepward_work SET seq = :seq WHERE run_id = :id", id=run_id, seq=len(steps))
