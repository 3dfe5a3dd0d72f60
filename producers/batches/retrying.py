"""New runs for the rows of a batch that went wrong."""

from stepward.errors import Conflict
from stepward.models.encoding import new_id
from stepward.models.runs import Job
from stepward.models.store import batches, runs
from stepward.models.store.database import Database, Row
from stepward.producers.batches import results

# A live run goes to a person for these. A rehearsal ends, and says nothing about the ticket.
_MISHAPS = ("tool_failed", "keeps_failing", "waited_too_long", "worker_crashes", "release_unfit")


def retry(database: Database, batch: Row, status: str | None, reason: str | None) -> int:
    def wanted(row: Row) -> bool:
        if status or reason:
            return status in (None, row["status"]) and reason in (None, row["reason"])
        if row["status"] == "cancelled":
            return bool(batch["stop"] == "cancelled")
        # "rejected" is a reviewer's no.
        return (row["status"] == "failed" and row["reason"] != "rejected") or row["reason"] in _MISHAPS

    count = 0
    for page in results.pages(database, batch):
        chosen = {row["ident"]: row["run_id"] for row in page if row["ended_at"] and wanted(row)}
        if not chosen:
            continue
        with database.write(by_index=True) as tx:
            batches.lock(tx, batch["source"])
            stop = batches.get(tx, batch["id"])["stop"]
            if stop == "cancelled" and (count or batch["stop"] != "cancelled"):
                raise Conflict(f"The batch {batch['id']} was cancelled during the retry")
            known = batches.known(tx, batch["id"], list(chosen))  # Another retry may have come first.
            old = runs.jobs(tx, [id for ident, id in chosen.items() if known[ident].run_id == id])
            new = {ident: _again(old[id], batch["tier"]) for ident, id in chosen.items() if id in old}
            runs.insert(tx, list(new.values()), {})
            batches.assign(tx, batch["id"], [(ident, job.id) for ident, job in new.items()])
            batches.update(tx, batch["id"], collected=False, **{"stop": None} if stop == "cancelled" else {})
        count += len(new)
    return count


def _again(job: Job, tier: str | None) -> Job:
    request = job.request.model_copy(update={"origin": job.id, "deadline": None, "tier": tier})
    return job.model_copy(update={"id": new_id("run"), "request": request})
