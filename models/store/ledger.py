"""The ledger of writes, by tenant, flow, ticket and tool."""

from collections.abc import Sequence

from stepward.models.runs import Job
from stepward.models.store.database import Row, Transaction


def entry(job: Job, tool: str, key: str) -> Row:
    """A child's write is entered under the flow that the ticket was sent to."""
    where = {"tenant": job.tenant, "flow": job.root_flow, "ticket": job.ticket, "tool": tool}
    return where | {"key": key, "subject": job.subject, "root_id": job.root_id}


def record(tx: Transaction, written: Sequence[Row], unwritten: Sequence[str]) -> None:
    """A write is entered with its intent, and struck out only when it is known not to have happened."""
    if unwritten:
        tx.run("DELETE FROM stepward_writes WHERE key = ANY(:keys)", keys=unwritten)
    if written:
        tx.run(
            """INSERT INTO stepward_writes (key, tenant, flow, ticket, tool, subject, root_id, at)
            SELECT key, tenant, flow, ticket, tool, subject, root_id, :now FROM ROWS(:rows, key text,
                tenant text, flow text, ticket text, tool text, subject text, root_id text)
            WHERE true ON CONFLICT DO NOTHING""",
            rows=written,
        )


def written_by_another_run(tx: Transaction, job: Job, tool: str) -> bool:
    return job.ticket is not None and bool(
        tx.value(
            """SELECT 1 FROM stepward_writes WHERE ticket = :ticket AND tenant = :tenant AND flow = :flow
            AND tool = :tool AND root_id != :root_id LIMIT 1""",
            **entry(job, tool, ""),
        )
    )
