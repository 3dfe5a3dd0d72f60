"""What workers tell each other about Gemini: pauses, what is left of each limit, and the day's spend."""

from collections.abc import Collection
from datetime import UTC, datetime

from stepward.models.encoding import Value
from stepward.models.store.database import Transaction
from stepward.models.store.registry import SILENCE

EVERY_MODEL = "*"

# What is true of a worker's own key or network ends with that worker.
_IN_FORCE = f"seen_at > :now - {SILENCE} OR (shared AND until > :now)"


class Pause(Value):
    """Calls to a model are held back. The message holds no secret and no customer's text."""

    model: str
    reason: str
    message: str
    since: datetime
    until: datetime  # When it should end or, if nobody knows, when it is next looked into.
    # True when Gemini itself is busy or down. That holds for every worker, and passes without an operator.
    shared: bool = False


def paused(tx: Transaction) -> list[Pause]:
    """One for each model and reason, however many workers report it."""
    rows = tx.all(
        f"""SELECT model, reason, shared, max(message) AS message, min(since) AS since, max(until) AS until
        FROM stepward_pauses WHERE {_IN_FORCE} GROUP BY model, reason, shared ORDER BY model, reason"""
    )
    return [Pause.model_validate(row) for row in rows]


def report(tx: Transaction, worker: str, pauses: Collection[Pause]) -> None:
    """Replace this worker's pauses. Those of workers that are long gone go too."""
    tx.run(
        """DELETE FROM stepward_pauses WHERE worker IN (
            SELECT worker FROM stepward_pauses WHERE worker = :worker OR seen_at < :now - 7200
            FOR UPDATE SKIP LOCKED)""",
        worker=worker,
    )
    for pause in pauses:
        tx.run(
            """INSERT INTO stepward_pauses (worker, model, reason, message, since, until, shared, seen_at)
            VALUES (:worker, :model, :reason, :message, :since, :until, :shared, :now)""",
            worker=worker,
            **pause.model_dump() | {"since": pause.since.timestamp(), "until": pause.until.timestamp()},
        )


def draw(tx: Transaction, name: str, wanted: int, *, size: int, rate: float) -> tuple[int, float]:
    """Take from a bucket that fills at `rate` a second. Returns what was taken and what is left."""
    level, elapsed = tx.tuples(
        """INSERT INTO stepward_buckets (name, level, filled_at) VALUES (:name, :size, :now)
        ON CONFLICT (name) DO UPDATE SET name = excluded.name RETURNING level, :now - filled_at""",
        name=name,
        size=size,
    )[0]
    level = min(size, level + elapsed * rate)
    taken = max(0, min(wanted, int(level)))
    tx.run(
        "UPDATE stepward_buckets SET level = :level, filled_at = filled_at + :elapsed WHERE name = :name",
        name=name,
        level=level - taken,
        elapsed=elapsed,
    )
    return taken, level - taken


def spend(tx: Transaction, at: float, usd: float) -> None:
    tx.run(
        """INSERT INTO stepward_spend (day, usd) VALUES (:day, :usd)
        ON CONFLICT (day) DO UPDATE SET usd = stepward_spend.usd + excluded.usd""",
        day=_day(at),
        usd=usd,
    )


def spent(tx: Transaction, at: float) -> float:
    """The fleet's dollars on the day of this moment, in UTC."""
    return float(tx.value("SELECT usd FROM stepward_spend WHERE day = :day", day=_day(at)) or 0)


def _day(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).date().isoformat()
