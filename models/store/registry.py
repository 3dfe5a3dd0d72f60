"""What workers publish: their flows, their releases and themselves."""

from collections import Counter
from datetime import datetime

from stepward.models.encoding import Value, dumps, loads
from stepward.models.release import Interface, Release
from stepward.models.store.database import Transaction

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
        SET interface = excluded.interface, release = excluded.release, published_at = excluded.published_at""",
        name=interface.flow,
        interface=interface.model_dump_json(),
        release=release.id,
    )


def interface(tx: Transaction, flow: str) -> Interface | None:
    data = tx.value("SELECT interface FROM stepward_flows WHERE name = :flow", flow=flow)
    return Interface.model_validate_json(data) if data else None


def flows(tx: Transaction) -> list[str]:
    return [name for (name,) in tx.tuples("SELECT name FROM stepward_flows ORDER BY name")]


def release(tx: Transaction, release_id: str) -> Release | None:
    data = tx.value("SELECT data FROM stepward_releases WHERE id = :id", id=release_id)
    return Release.model_validate_json(data) if data else None


def beat(tx: Transaction, worker_id: str, slots: int, busy: int, releases: dict[str, str]) -> None:
    tx.run(
        """INSERT INTO stepward_workers (id, slots, busy, releases, started_at, seen_at)
        VALUES (:id, :slots, :busy, :releases, :now, :now)
        ON CONFLICT (id) DO UPDATE SET busy = excluded.busy, seen_at = excluded.seen_at""",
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
