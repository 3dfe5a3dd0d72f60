"""Claims and checkpoints, many runs to a transaction.

A claim is a lease with a fencing number. A checkpoint changes nothing unless that number is still current,
and it is safe to send again, since a connection can drop during COMMIT.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from stepward.models.runs import Job, Status
from stepward.models.steps import Returned, Step
from stepward.models.store import deliveries, inbox, ledger, reviews, runs, tallies
from stepward.models.store.database import Row, Transaction
from stepward.models.wakeups import Stream, Wakeup

Saved = Literal["saved", "fenced", "mail"]


@dataclass(slots=True)
class Claim:
    job: Job
    stream: Stream
    fence: int
    crashes: int
    mail_seen: int
    published_at: float
    now: float
    steps: list[Step] = field(default_factory=list)
    mail: list[Step] = field(default_factory=list)
    earlier: list[tuple[Job, list[Step]]] = field(default_factory=list)


@dataclass(slots=True)
class Consequences:
    """What is stored in the same commit as the steps that cause it."""

    reviews: list[Row] = field(default_factory=list)
    deliveries: list[Row] = field(default_factory=list)
    written: list[Row] = field(default_factory=list)
    unwritten: list[str] = field(default_factory=list)
    children: list[Job] = field(default_factory=list)
    returned: Returned | None = None


@dataclass(slots=True)
class Checkpoint:
    claim: Claim
    seq: int  # Of the first step.
    steps: Sequence[Step]
    then: Literal["hold", "ready", "wait", "end"]
    due_at: float | None = None
    summary: Row | None = None
    keep_subject: bool = False
    # For a step that must not be taken if a cancellation has come in.
    unless_mail: bool = False
    consequences: Consequences = field(default_factory=Consequences)


@dataclass(slots=True)
class Committed:
    claims: list[Claim | None]
    saved: list[Saved]
    wakeups: list[Wakeup]


_LOCK = """
    SELECT run_id, stream, admitted, due_at, published_at, lease_until, fence, crashes, seq, mail, holding,
        followed, :now AS now
    FROM stepward_work WHERE run_id = ANY(:ids) ORDER BY run_id FOR UPDATE"""
_CHANGING = ("admitted", "due_at", "published_at", "lease_until", "fence", "crashes", "seq", "holding")
# The rows exist and are locked. As a join, this would read the whole backlog whenever the planner last saw
# the table empty; an upsert always goes by the key.
_WORK = f"""
    INSERT INTO stepward_work (run_id, stream, {", ".join(_CHANGING)})
    SELECT * FROM ROWS(:rows, run_id text, stream text, admitted boolean, due_at float8, published_at float8,
        lease_until float8, fence bigint, crashes bigint, seq bigint, holding text)
    WHERE true ON CONFLICT (run_id) DO UPDATE
    SET {", ".join(f"{name} = excluded.{name}" for name in _CHANGING)}"""
_STEPS = """
    INSERT INTO stepward_steps (run_id, seq, kind, data)
    SELECT id, seq, kind, data FROM ROWS(:rows, id text, seq bigint, kind text, data text)"""
_SUMMARY = """status text, reason text, message text, question text, output text, release text, route text,
    confidence float8, applied boolean, tools text, flags text, model_calls bigint, tool_calls bigint,
    tokens bigint, usd float8, ended_at float8"""
_SUMMARISE = f"""
    UPDATE stepward_runs SET {", ".join("{0} = r.{0}".format(c.split()[0]) for c in _SUMMARY.split(","))}
    FROM ROWS(:rows, id text, {_SUMMARY}) WHERE stepward_runs.id = r.id"""
_SHOW = """
    UPDATE stepward_runs SET status = :status, reason = :reason, message = :message, question = :question
    WHERE id = ANY(:ids) AND ended_at IS NULL"""


def commit(
    tx: Transaction, claims: Sequence[str], checkpoints: Sequence[Checkpoint], lease: float
) -> Committed:
    ids = [*claims, *(id for each in checkpoints for id in (each.claim.job.id, *each.claim.job.ancestors))]
    group = _Group(tx, {row["run_id"]: row for row in tx.all(_LOCK, ids=ids)}, lease)
    saved = [group.save(checkpoint) for checkpoint in checkpoints]
    taken = [group.take(run_id) for run_id in claims]
    group.write()
    return Committed(_load(tx, taken), saved, group.wakeups)


class _Group:
    """Decides on the locked rows, then writes each kind of change in one statement."""

    def __init__(self, tx: Transaction, rows: dict[str, Row], lease: float) -> None:
        self.tx = tx
        self.rows = rows
        self.lease = lease
        self.changed: dict[str, Row] = {}
        self.ended: list[Row] = []
        self.accepted: list[Checkpoint] = []
        self.summaries: list[Row] = []
        self.wakeups: list[Wakeup] = []

    def take(self, run_id: str) -> Row | None:
        row = self.rows.get(run_id)
        if row is None or not row["admitted"] or row["lease_until"] is not None:
            return None
        row["fence"] += 1
        row["lease_until"] = row["now"] + self.lease
        self.changed[run_id] = row
        return row

    def save(self, checkpoint: Checkpoint) -> Saved:
        claim, then, summary = checkpoint.claim, checkpoint.then, checkpoint.summary
        row = self.rows.get(claim.job.id)
        if row is None or row["fence"] != claim.fence:
            return "fenced"
        if row["seq"] != checkpoint.seq or row["lease_until"] is None:
            # By an earlier attempt, whose COMMIT went unanswered. The caller counts its lease from this one.
            if row["lease_until"] is not None:
                row["lease_until"] = row["now"] + self.lease
                self.changed[claim.job.id] = row
            return "saved"
        if row["mail"] > claim.mail_seen:
            if checkpoint.unless_mail:
                return "mail"
            if then == "wait":
                then = "ready"
                summary = summary and summary | _shown(Status.QUEUED)
        if summary:
            self.summaries.append(summary)
        self.accepted.append(checkpoint)
        if then == "end":
            self.ended.append(self.rows.pop(claim.job.id))
            return "saved"
        if checkpoint.steps:
            row["seq"] += len(checkpoint.steps)
            if not (then == "hold" and checkpoint.keep_subject):  # Starting a write again is no progress.
                row["crashes"] = 0
        if not checkpoint.keep_subject:
            row["holding"] = None
        row["lease_until"] = row["now"] + self.lease if then == "hold" else None
        if then == "ready":
            row["published_at"] = row["now"]
            self.wakeups.append(Wakeup(claim.job.id, claim.stream, "turn"))
        elif then == "wait":
            row["admitted"], row["due_at"] = False, checkpoint.due_at
        self.changed[claim.job.id] = row
        return "saved"

    def write(self) -> None:
        tx = self.tx
        steps = [
            {"id": each.claim.job.id, "seq": seq, "kind": step.step, "data": step.encode()}
            for each in self.accepted
            for seq, step in enumerate(each.steps, each.seq)
        ]
        if steps:
            tx.run(_STEPS, rows=steps)
        if self.changed:
            tx.run(_WORK, rows=list(self.changed.values()))
        if self.summaries:
            tx.run(_SUMMARISE, rows=self.summaries)
        if self.ended:
            self._end()
        for checkpoint in self.accepted:
            self._follow_up(checkpoint)
        all_of: dict[str, list[Any]] = {
            name: [item for each in self.accepted for item in getattr(each.consequences, name)]
            for name in ("reviews", "deliveries", "written", "unwritten")
        }
        reviews.open_items(tx, all_of["reviews"])
        deliveries.record(tx, all_of["deliveries"])
        ledger.record(tx, all_of["written"], all_of["unwritten"])

    def _end(self) -> None:
        tx = self.tx
        ids = [row["run_id"] for row in self.ended]
        tx.run("DELETE FROM stepward_work WHERE run_id = ANY(:ids)", ids=ids)
        tallies.note_ended(tx, ids)
        if ids := [row["run_id"] for row in self.ended if row["mail"]]:
            tx.run("DELETE FROM stepward_inbox WHERE run_id = ANY(:ids)", ids=ids)
        if ids := [row["run_id"] for row in self.ended if row["followed"]]:
            tx.run(
                "UPDATE stepward_work SET follows = NULL, due_at = :now WHERE follows = ANY(:ids)", ids=ids
            )

    def _follow_up(self, checkpoint: Checkpoint) -> None:
        tx, claim, caused = self.tx, checkpoint.claim, checkpoint.consequences
        job, status = claim.job, checkpoint.summary and checkpoint.summary["status"]
        if claim.mail and (checkpoint.steps or checkpoint.summary):
            tx.run(
                "DELETE FROM stepward_inbox WHERE run_id = :id AND seq <= :n", id=job.id, n=claim.mail_seen
            )
        if status == Status.CANCELLED:
            reviews.withdraw(tx, job)
        if caused.children:
            self.wakeups += runs.insert(tx, caused.children, {Stream.of(c): 1 for c in caused.children})[1]
        if caused.returned:
            self.wakeups += inbox.post(tx, {job.ancestors[-1]: caused.returned})
        elif job.ancestors and status and Status(status).settled and not self.rows[job.id]["admitted"]:
            assert checkpoint.summary
            tx.run(
                _SHOW, ids=job.ancestors, **{name: checkpoint.summary[name] for name in _shown(Status.QUEUED)}
            )


def _shown(status: Status) -> Row:
    return {"status": status.value, "reason": None, "message": None, "question": None}


def _load(tx: Transaction, taken: list[Row | None]) -> list[Claim | None]:
    rows = {row["run_id"]: row for row in taken if row}
    if not rows:
        return [None] * len(taken)
    if ids := [id for id, row in rows.items() if not row["seq"] or row["mail"]]:
        tx.run(
            "UPDATE stepward_runs SET status = 'running' WHERE id = ANY(:ids) AND status = 'queued'", ids=ids
        )
    claims = {}
    for id, (*earlier, (job, steps)) in runs.conversations(tx, list(rows)).items():
        row = rows[id]
        counts = (row["fence"], row["crashes"], row["mail"], row["published_at"], row["now"])
        claims[id] = Claim(job, Stream.parse(row["stream"]), *counts, steps, earlier=earlier)
    # A child's end in this very commit posts mail that the claim has not counted. That is for the next one.
    if counted := {id: row["mail"] for id, row in rows.items() if row["mail"]}:
        for run_id, mail in inbox.unread(tx, counted):
            claims[run_id].mail.append(mail)
    return [claims[row["run_id"]] if row else None for row in taken]
