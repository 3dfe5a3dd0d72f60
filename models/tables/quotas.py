"""What the fleet shares about Gemini's limits."""

from stepward.models.tables.columns import Table, flag, key, real, words


class Pause(Table, table=True):
    """Why one worker is not calling a model."""

    __tablename__ = "stepward_pauses"

    worker: str = key()
    model: str = key()
    reason: str = words()
    message: str = words()
    since: float = real()
    until: float = real()
    shared: bool = flag()
    seen_at: float = real()


class Bucket(Table, table=True):
    """What is left of a limit for workers to draw."""

    __tablename__ = "stepward_buckets"

    name: str = key()
    level: float = real()
    filled_at: float = real()


class Spend(Table, table=True):
    __tablename__ = "stepward_spend"

    day: str = key()  # In UTC.
    usd: float = real()
