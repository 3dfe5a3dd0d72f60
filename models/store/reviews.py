"""The review queue, customers' open questions, and the audit trail."""

from collections.abc import Sequence
from typing import Any

from stepward.models.encoding import dumps, loads, new_id, plain
from stepward.models.reviews import Act, Review
from stepward.models.runs import Job
from stepward.models.steps import Decided
from stepward.models.store import inbox, runs
from stepward.models.store.database import Row, Transaction
from stepward.models.store.dialect import where
from stepward.models.wakeups import Wakeup

SYSTEM = "stepward"
FOR_REVIEWERS = "kind NOT IN ('question', 'confirm')"

_NEW = "id run_id root_id tenant flow kind reason message queue tool arguments draft".split()  # noqa: SIM905
_FREE = "(claimed_until IS NULL OR claimed_until <= :now OR claimed_by = :by)"
# Once its run is being cancelled, only the truth about a write still matters.
_CURRENT = """(expires_at IS NULL OR expires_at > :now) AND (kind = 'unknown_write' OR NOT EXISTS (
    SELECT 1 FROM stepward_inbox i WHERE i.run_id = stepward_reviews.run_id AND i.kind = 'cancelling'))"""
_FILTERS = {name: f"{name} = :{name}" for name in ("tenant", "queue", "flow", "kind", "reason")} | {
    "after": "id > :after",
    "free_for": f"{_FREE.replace(':by', ':free_for')} AND {_CURRENT}",
    # A run's items include those of its children.
    "run_id": """root_id = (SELECT coalesce(root_id, id) FROM stepward_runs WHERE id = :run_id)
        AND :run_id IN (root_id, run_id)""",
}


def _review(row: Row) -> Review:
    row |= {name: loads(row[name] or "null") for name in ("arguments", "draft")}
    if row["claimed_until"] and row["claimed_until"] <= row["now"]:
        row["claimed_by"] = row["claimed_until"] = None
    return Review.model_validate(row)


def open_items(tx: Transaction, items: Sequence[Row]) -> None:
    if not items:
        return
    rows = [
        item
        | {name: plain(item[name]) for name in ("reason", "message")}
        | {name: None if item[name] is None else dumps(item[name]) for name in ("arguments", "draft")}
        for item in items
    ]
    tx.run(
        f"""INSERT INTO stepward_reviews ({", ".join(_NEW)}, expires_at, created_at)
        SELECT {", ".join(_NEW)}, expires_at, :now
        FROM ROWS(:rows, {" text, ".join(_NEW)} text, expires_at float8)""",
        rows=rows,
    )


def get(tx: Transaction, review_id: str) -> Review | None:
    row = tx.one("SELECT *, :now AS now FROM stepward_reviews WHERE id = :id", id=review_id)
    return _review(row) if row else None


def search(tx: Transaction, limit: int, *, decided: bool = False, **filters: Any) -> list[Review]:
    """Reviewers' open items, or their decided ones. The oldest run comes first."""
    sql = f"""SELECT *, :now AS now FROM stepward_reviews
        WHERE action IS {"NOT NULL" if decided else "NULL"} AND {FOR_REVIEWERS} AND {where(_FILTERS, filters)}
        ORDER BY id LIMIT :limit"""
    return [_review(row) for row in tx.all(sql, limit=limit, **filters)]


def questions(tx: Transaction, job: Job) -> list[tuple[Review, str | None]]:
    """Everything that the customer has been asked, with the key of each answer."""
    sql = f"SELECT *, :now AS now FROM stepward_reviews WHERE root_id = :id AND NOT {FOR_REVIEWERS}"
    return [(_review(row), row["answer_key"]) for row in tx.all(sql, id=job.root_id)]


def claim(tx: Transaction, review_id: str, by: str, seconds: float) -> bool:
    """With no seconds, the claim is given up."""
    changed = tx.run(
        f"""UPDATE stepward_reviews SET claimed_by = :by, claimed_until = :now + :seconds
        WHERE id = :id AND action IS NULL AND {_FREE} AND {_CURRENT}""",
        id=review_id,
        by=by,
        seconds=seconds,
    )
    if changed:
        _log(tx, review_id, by, "claim" if seconds else "release", {})
    return bool(changed)


def decide(tx: Transaction, review: Review, decided: Decided, key: str | None = None) -> list[Wakeup] | None:
    """Close the item and tell its run. None means that it is decided, claimed, expired or gone."""
    if not (job := runs.jobs(tx, [review.run_id]).get(review.run_id)):
        return None
    inbox.lock(tx, [job.id, *job.ancestors])
    allowed = "true" if decided.action == "expire" else f"{_FREE} AND {_CURRENT}"
    if not tx.run(
        f"""UPDATE stepward_reviews
        SET action = :action, edited = :edited, decided_by = :by, decided_at = :now, answer_key = :key
        WHERE id = :id AND action IS NULL AND {allowed}""",
        id=review.id,
        action=decided.action,
        by=decided.by,
        key=key,
        edited=decided.arguments not in (None, review.arguments)
        or decided.output not in (None, review.draft),
    ):
        return None
    detail = decided.model_dump(include={"text", "arguments", "output"}, exclude_defaults=True)
    _log(tx, review.id, decided.by, decided.action, detail)
    return inbox.post(tx, {job.id: decided}, job.ancestors)


def expired(tx: Transaction, limit: int) -> list[Review]:
    sql = """SELECT *, :now AS now FROM stepward_reviews
        WHERE action IS NULL AND expires_at IS NOT NULL AND expires_at <= :now
        ORDER BY expires_at LIMIT :limit"""
    return [_review(row) for row in tx.all(sql, limit=limit)]


def withdraw(tx: Transaction, job: Job) -> None:
    for (review_id,) in tx.tuples(
        """UPDATE stepward_reviews SET action = 'withdraw', decided_by = :by, decided_at = :now
        WHERE root_id = :root_id AND run_id = :id AND action IS NULL RETURNING id""",
        id=job.id,
        root_id=job.root_id,
        by=SYSTEM,
    ):
        _log(tx, review_id, SYSTEM, "withdraw", {})


def _log(tx: Transaction, review_id: str, by: str, action: str, detail: Row) -> None:
    tx.run(
        """INSERT INTO stepward_acts (review_id, id, at, actor, action, detail)
        VALUES (:review_id, :id, :now, :by, :action, :detail)""",
        review_id=review_id,
        id=new_id("act"),
        by=by,
        action=action,
        detail=dumps(detail),
    )


def audit(tx: Transaction, review_id: str) -> list[Act]:
    sql = "SELECT at, actor, action, detail FROM stepward_acts WHERE review_id = :id ORDER BY at, id"
    return [
        Act(at=at, by=by, action=a, detail=loads(detail))
        for at, by, a, detail in tx.tuples(sql, id=review_id)
    ]
