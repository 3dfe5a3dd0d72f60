"""What workers publish: their flows, their releases and themselves."""

from collections import Counter, defaultdict
from collections.abc import Collection
from datetime import UTC, datetime

from stepward.models.encoding import Value, dumps, loads
from stepward.models.release import Interface, Release
from stepward.models.store import promotions
from stepward.models.store.database import Transaction
from stepward.models.store.dialect import where

# A worker that has not been heard from for this long is not counted.
SILENCE = 10


class Worker(Value):
    id: str
    slots: int
    busy: int
    releases: dict[str, str]
    started_at: datetime
    seen_at: datetime


def store_release(tx: Transaction, release: Release) -> None:
    tx.run(
        """INSERT INTO stepward_releases (id, flow, data, created_at) VALUES (:id, :flow, :data, :now)
        ON CONFLICT DO NOTHING""",
        id=release.id,
        flow=release.flow,
        data=release.model_dump_json(),
    )


def publish(tx: Transaction, interface: Interface, release: Release) -> None:
    store_release(tx, release)
    tx.run(
        """INSERT INTO stepward_flows (name, interface, release, published_at)
        VALUES (:name, :interface, :release, :now) ON CONFLICT (name) DO UPDATE
        SET interface = excluded.interface, release = excluded.release,
            published_at = excluded.published_at""",
        name=interface.flow,
        interface=interface.model_dump_json(),
        release=release.id,
    )
    promotions.deployed(tx, interface.flow, release.id)


def interface(tx: Transaction, flow: str) -> Interface | None:
    data = tx.value("SELECT interface FROM stepward_flows WHERE name = :flow", flow=flow)
    return Interface.model_validate_json(data) if data else None


def flows(tx: Transaction) -> list[str]:
    return [name for (name,) in tx.tuples("SELECT name FROM stepward_flows ORDER BY name")]


def release(tx: Transaction, release_id: str) -> Release | None:
    data = tx.value("SELECT data FROM stepward_releases WHERE id = :id", id=release_id)
    return Release.model_validate_json(data) if data else None


def flows_with_releases(tx: Transaction) -> list[str]:
    return [name for (name,) in tx.tuples("SELECT DISTINCT flow FROM stepward_releases ORDER BY flow")]


def releases(tx: Transaction, flow: str | None) -> list[tuple[Release, datetime]]:
    """By flow and newest first, each with the time at which it was first stored."""
    only = where({"flow": "flow = :flow"}, {"flow": flow})
    sql = f"SELECT data, created_at FROM stepward_releases WHERE {only} ORDER BY flow, created_at DESC"
    return [
        (Release.model_validate_json(data), datetime.fromtimestamp(at, UTC))
        for data, at in tx.tuples(sql, flow=flow)
    ]


def releases_by_id(tx: Transaction, ids: Collection[str]) -> dict[str, Release]:
    rows = tx.tuples("SELECT id, data FROM stepward_releases WHERE id = ANY(:ids)", ids=list(ids))
    return {id: Release.model_validate_json(data) for id, data in rows}


def versions(tx: Transaction, ids: Collection[str]) -> list[tuple[str, str, str | None]]:
    """The flow, id and version label of each, by flow and newest first."""
    sql = "SELECT flow, id, data FROM stepward_releases WHERE id = ANY(:ids) ORDER BY flow, created_at DESC"
    return [(flow, id, loads(data).get("version")) for flow, id, data in tx.tuples(sql, ids=list(ids))]


def in_code(tx: Transaction, flow: str) -> dict[str, float]:
    """The releases in the workers' code, with their percentages of the slots, the newest worker's first.

    With no worker alive, it is the release of the last to start.
    """
    alive = [worker for worker in workers(tx) if flow in worker.releases]
    shares: defaultdict[str, float] = defaultdict(float)
    for worker in sorted(alive, key=lambda worker: worker.started_at, reverse=True):
        shares[worker.releases[flow]] += worker.slots
    if not shares:
        sql = "SELECT release FROM stepward_flows WHERE name = :flow"
        return {id: 100 for (id,) in tx.tuples(sql, flow=flow)}
    return {id: 100 * slots / sum(shares.values()) for id, slots in shares.items()}


def still_deployed(tx: Transaction, flow: str) -> str | None:
    """The worker that started last may have had old code, and be gone by now. This is what remains.

    None while that worker may have yet to send its first heartbeat.
    """
    sql = f"SELECT 1 FROM stepward_flows WHERE name = :flow AND published_at < :now - {SILENCE}"
    return next(iter(in_code(tx, flow))) if tx.value(sql, flow=flow) else None


def open_runs(tx: Transaction, tenant: str | None) -> dict[tuple[str, str | None], dict[str, str]]:
    """Their ids and inputs, by flow and by the release that they are on or have asked for."""
    found = defaultdict[tuple[str, str | None], dict[str, str]](dict)
    # A run's row learns of its release only when its first step is over.
    for id, input, flow, release_id, fallback in tx.tuples(
        f"""SELECT r.id, r.input, r.flow, r.release, CASE WHEN r.release IS NULL THEN coalesce(
            (SELECT data FROM stepward_steps WHERE run_id = r.id AND seq = 0), r.request) END
        FROM stepward_work w CROSS JOIN stepward_runs r
        WHERE r.id = w.run_id AND {where({"tenant": "r.tenant = :tenant"}, {"tenant": tenant})}
        ORDER BY w.run_id""",
        tenant=tenant,
    ):
        found[flow, release_id or loads(fallback).get("release")][id] = input
    return dict(found)


def beat(tx: Transaction, worker_id: str, slots: int, busy: int, releases: dict[str, str]) -> None:
    """A container that is restarted can come back under the same id, with other code."""
    tx.run(
        """INSERT INTO stepward_workers (id, slots, busy, releases, started_at, seen_at)
        VALUES (:id, :slots, :busy, :releases, :now, :now)
        ON CONFLICT (id) DO UPDATE SET slots = excluded.slots, busy = excluded.busy,
            releases = excluded.releases, seen_at = excluded.seen_at,
            started_at = CASE WHEN stepward_workers.releases = excluded.releases
                THEN stepward_workers.started_at ELSE excluded.started_at END""",
        id=worker_id,
        slots=slots,
        busy=busy,
        releases=dumps(releases),
    )


def leave(tx: Transaction, worker_id: str) -> None:
    """Workers that died without leaving go too."""
    tx.run("DELETE FROM stepward_workers WHERE id = :id OR seen_at < :now - 3600", id=worker_id)


def workers(tx: Transaction) -> list[Worker]:
    rows = tx.all(f"SELECT * FROM stepward_workers WHERE seen_at > :now - {SILENCE} ORDER BY id")
    return [Worker.model_validate(row | {"releases": loads(row["releases"])}) for row in rows]


def slots(tx: Transaction) -> Counter[str]:
    """How many steps of each flow the fleet can run at once."""
    total: Counter[str] = Counter()
    for worker in workers(tx):
        total.update(dict.fromkeys(worker.releases, worker.slots))
    return total
