"""Runs, and what the engine keeps beside them."""

from stepward.models.tables.columns import Table, count, flag, index, key, position, real, words


class Meta(Table, table=True):
    __tablename__ = "stepward_meta"

    name: str = key()
    value: str = words()


class Run(Table, table=True):
    __tablename__ = "stepward_runs"
    __table_args__ = (
        index("runs_key", "key", "tenant", "flow", where="key IS NOT NULL", unique=True),
        index("runs_tenant", "tenant", "id"),
        index("runs_subject", "subject", where="subject IS NOT NULL"),
        index("runs_root", "root_id", where="root_id IS NOT NULL"),
        index("runs_follows", "follows_id", where="follows_id IS NOT NULL"),
        index("runs_batch", "batch_id", where="batch_id IS NOT NULL"),
    )

    id: str = key()
    tenant: str = words()
    flow: str = words()
    mode: str = words()
    key: str | None = words()
    ticket: str | None = words()
    subject: str | None = words()
    batch_id: str | None = words()
    parent_id: str | None = words()
    root_id: str | None = words()  # Null on the root itself.
    follows_id: str | None = words()
    input: str = words()
    request: str = words()
    created_at: float = real()

    # The rest sums up the steps, for lists and statistics.
    status: str = words()
    reason: str | None = words()
    message: str | None = words()
    output: str | None = words()
    question: str | None = words()
    release: str | None = words()
    route: str | None = words()
    confidence: float | None = real()
    applied: bool | None
    tools: str | None = words()  # JSON: {tool: [successes, failures]}.
    flags: str | None = words()
    model_calls: int = count()
    tool_calls: int = count()
    tokens: int = count()
    usd: float = real("0")
    ended_at: float | None = real()


class Work(Table, table=True):
    """One narrow row for each open run, so that the hot path never meets the ended ones.

    A run is parked (no `due_at`), waiting (`due_at`), ready (`admitted`) or leased (`lease_until` too).
    Going from one step to the next changes no indexed column.
    """

    __tablename__ = "stepward_work"
    __table_args__ = (
        index("work_waiting", "stream", "due_at", where="NOT admitted AND due_at IS NOT NULL"),
        index("work_admitted", "stream", where="admitted"),
        index("work_holding", "holding", where="holding IS NOT NULL", unique=True),
        index("work_follows", "follows", where="follows IS NOT NULL"),
    )

    run_id: str = key()
    stream: str = words()
    admitted: bool = flag()
    due_at: float | None = real()
    published_at: float | None = real()
    lease_until: float | None = real()
    fence: int = count()
    crashes: int = count()
    seq: int = count()  # How many steps are stored.
    mail: int = count()  # How much mail was ever posted.
    holding: str | None = words()  # The subject on which this run alone may write.
    follows: str | None = words()
    followed: bool = flag()


class Step(Table, table=True):
    __tablename__ = "stepward_steps"

    run_id: str = key()
    seq: int = position()
    kind: str = words()
    data: str = words()


class Mail(Table, table=True):
    __tablename__ = "stepward_inbox"

    run_id: str = key()
    seq: int = position()
    kind: str = words()
    data: str = words()


class Review(Table, table=True):
    __tablename__ = "stepward_reviews"
    __table_args__ = (
        index("reviews_root", "root_id"),
        index("reviews_open", "id", where="action IS NULL"),
        index("reviews_expiring", "expires_at", where="action IS NULL AND expires_at IS NOT NULL"),
    )

    id: str = key()
    run_id: str = words()
    root_id: str = words()
    tenant: str = words()
    flow: str = words()
    kind: str = words()
    reason: str = words()
    message: str = words()
    queue: str = words()
    tool: str | None = words()
    arguments: str | None = words()
    draft: str | None = words()
    created_at: float = real()
    expires_at: float | None = real()
    claimed_by: str | None = words()
    claimed_until: float | None = real()
    action: str | None = words()
    edited: bool = flag()
    decided_by: str | None = words()
    decided_at: float | None = real()
    answer_key: str | None = words()


class Act(Table, table=True):
    """The audit trail of reviews."""

    __tablename__ = "stepward_acts"

    review_id: str = key()
    id: str = key()
    at: float = real()
    actor: str = words()
    action: str = words()
    detail: str = words()


class Write(Table, table=True):
    """The ledger: each write that was, or may have been, applied for a ticket. It outlives its run."""

    __tablename__ = "stepward_writes"
    __table_args__ = (
        index("writes_ticket", "ticket", "tenant", "flow", "tool"),
        index("writes_subject", "subject", where="subject IS NOT NULL"),
    )

    key: str = key()
    tenant: str = words()
    flow: str = words()
    ticket: str = words()
    tool: str = words()
    subject: str | None = words()
    root_id: str = words()
    at: float = real()


class Delivery(Table, table=True):
    """A hook to call or a webhook to send, recorded in the commit that caused it."""

    __tablename__ = "stepward_deliveries"
    __table_args__ = (
        index("deliveries_due", "due_at", where="due_at IS NOT NULL"),
        index("deliveries_run", "run_id"),
        index("deliveries_failed", "id", where="error IS NOT NULL"),
    )

    id: str = key()
    run_id: str = words()
    seq: int = count()  # Orders the deliveries of one run.
    tenant: str = words()
    flow: str = words()
    target: str = words()
    payload: str = words()
    created_at: float = real()
    due_at: float | None = real()  # Null once it is delivered or given up.
    attempts: int = count()
    error: str | None = words()
    delivered_at: float | None = real()


class Flow(Table, table=True):
    __tablename__ = "stepward_flows"

    name: str = key()
    interface: str = words()
    release: str = words()  # That of the worker that started last.
    published_at: float = real()


class Release(Table, table=True):
    __tablename__ = "stepward_releases"

    id: str = key()
    flow: str = words()
    data: str = words()
    created_at: float = real()


class Worker(Table, table=True):
    __tablename__ = "stepward_workers"

    id: str = key()
    slots: int = count()
    busy: int = count()
    releases: str = words()  # JSON: {flow: the release in this worker's code}.
    started_at: float = real()
    seen_at: float = real()
