"""Promotions, and the tallies that statistics are read from."""

from stepward.models.tables.columns import Table, key, position, real, words


class Pin(Table, table=True):
    """What new runs of a flow get in place of the release in the code."""

    __tablename__ = "stepward_pins"

    flow: str = key()
    release: str = words()
    canary: str | None = words()
    percent: float | None = real()


class Change(Table, table=True):
    __tablename__ = "stepward_changes"

    flow: str = key()
    seq: int = position()
    at: float = real()
    action: str = words()
    release: str = words()
    percent: float | None = real()
    baseline: str | None = words()
    actor: str | None = words()
    note: str | None = words()
    overrode_eval: bool


class Untallied(Table, table=True):
    """Runs that have ended and are not in the tallies yet."""

    __tablename__ = "stepward_untallied"

    run_id: str = key()


class Tally(Table, table=True):
    """Counters over the ended runs that were submitted in one hour or one day."""

    __tablename__ = "stepward_tallies"

    tenant: str = key()  # Empty for all tenants together.
    mode: str = key()
    hours: int = position()
    hour: int = position()  # The first, counted from the epoch.
    flow: str = key()
    release: str = key()  # Empty for runs that never started.
    # Where to find the runs, for a period that takes in only part of the hour.
    first_id: str = words()
    last_id: str = words()
    first_at: float = real()
    last_at: float = real()
    counts: str = words()
