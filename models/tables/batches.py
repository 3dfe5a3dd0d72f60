"""Batches. A ticket's text is in its run alone."""

from stepward.models.tables.columns import Table, count, flag, index, key, real, words


class Batch(Table, table=True):
    __tablename__ = "stepward_batches"
    __table_args__ = (index("batches_source", "source"),)

    id: str = key()
    tenant: str = words()
    flow: str = words()
    mode: str = words()
    name: str = words()
    source: str = words()  # A hash of what makes two commands the same.
    release: str | None = words()
    tier: str | None = words()
    fields: str = words()  # JSON: the output's field names.
    stop: str | None = words()  # Why admission holds its runs back.
    created_at: float = real()
    collected: bool = flag()  # Somebody has seen it finish.

    # Each different content of the source is a reading, and the rows of the newest one count.
    reading: int = count()
    content: str | None = words()
    rows: int = count()
    loaded: bool = flag()

    # Admission keeps these for a batch with a cap. They cover the runs that are no longer in flight.
    max_usd: float | None = real()
    spent: float = real("0")
    dearest: float = real("0")
    priced: int = count()


class BatchRow(Table, table=True):
    """One that has left the source stays, so that its run is found if it comes back."""

    __tablename__ = "stepward_batch_rows"
    # A planner takes a new batch for empty, so a look-up by ident must find no index that starts with the
    # batch. Hence the order of the key, and this condition, which every row meets.
    __table_args__ = (index("batch_rows_order", "batch_id", "reading", "position", where="position > 0"),)

    ident: str = key()  # A hash of the key or, without one, of the input.
    batch_id: str = key()
    reading: int = count()
    position: int = count()
    number: int = count()
    key: str | None = words()
    subject: str | None = words()  # So that erasure finds a row that has no run.
    digest: str | None = words()  # Of what its run was given.
    run_id: str | None = words()
    status: str | None = words()  # Only without a run: rejected, duplicate, skipped or erased.
    note: str | None = words()  # Redacted, and with nothing quoted from the row.


class BatchFlight(Table, table=True):
    """A capped batch's runs that have been let start, and whose spend is not final."""

    __tablename__ = "stepward_batch_flights"

    batch_id: str = key()
    run_id: str = key()
