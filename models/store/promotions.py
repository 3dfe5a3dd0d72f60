"""Pins, and each flow's history of deploys and promotions."""

from stepward.models.promotions import Change, Pin
from stepward.models.store.database import Transaction
from stepward.models.store.dialect import where


def pins(tx: Transaction) -> dict[str, Pin]:
    return {row["flow"]: Pin(**row) for row in tx.all("SELECT * FROM stepward_pins")}


def history(tx: Transaction, flow: str | None) -> list[Change]:
    """Oldest first."""
    only = where({"flow": "flow = :flow"}, {"flow": flow})
    rows = tx.all(f"SELECT * FROM stepward_changes WHERE {only} ORDER BY flow, seq", flow=flow)
    return [Change.model_validate(row | {"by": row["actor"]}) for row in rows]


def lock(tx: Transaction, flow: str) -> None:
    tx.tuples("SELECT 1 FROM stepward_flows WHERE name = :flow FOR UPDATE", flow=flow)


def deployed(tx: Transaction, flow: str, release: str) -> None:
    """Note the release in the code, if it is news. The caller holds the flow's lock."""
    last = tx.value(
        """SELECT release FROM stepward_changes WHERE flow = :flow AND action = 'deploy'
        ORDER BY seq DESC LIMIT 1""",
        flow=flow,
    )
    if last != release:
        record(tx, Change(flow=flow, action="deploy", release=release))


def record(tx: Transaction, change: Change) -> Change:
    """Add to the history, and set the pin to match. The caller holds the flow's lock."""
    at = tx.value(
        """INSERT INTO stepward_changes
            (flow, seq, at, action, release, percent, baseline, actor, note, overrode_eval)
        VALUES (:flow, (SELECT coalesce(max(seq), 0) + 1 FROM stepward_changes WHERE flow = :flow), :now,
            :action, :release, :percent, :baseline, :by, :note, :overrode_eval) RETURNING at""",
        **change.model_dump(),
    )
    if change.action != "deploy":
        tx.run("DELETE FROM stepward_pins WHERE flow = :flow", flow=change.flow)
    if change.action in ("promote", "rollback"):
        tx.run(
            """INSERT INTO stepward_pins (flow, release, canary, percent)
            VALUES (:flow, :release, :canary, :percent)""",
            flow=change.flow,
            release=change.baseline or change.release,
            canary=change.baseline and change.release,
            percent=change.percent,
        )
    return Change.model_validate(change.model_dump() | {"at": at})
