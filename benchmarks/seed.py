"""Fill a database with a history, quickly: `python -m benchmarks.seed --runs 100000 --reviews 1000`.

A few runs of each kind go through the real engine, and their rows are copied under new ids. So the copies can
be read, traced and counted, and a worker on `benchmarks.seed` carries on the open ones.
"""

import argparse
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import cache, partial

from pydantic import BaseModel, PositiveInt

from stepward import Approval, Context, Contract, Flow, read, write
from stepward.models.migrations import migrate
from stepward.models.store import registry, tallies
from stepward.models.store.database import Database
from stepward.settings import Settings
from stepward.testing import Harness, answer, call
from stepward.workers.sweeper.tally import tally

_AT_ONCE = 2000


class Ticket(BaseModel):
    account_id: str
    message: str


class Reply(BaseModel):
    text: str


@read
def get_invoice(ctx: Context[Ticket]) -> dict:
    """Return the account's newest invoice."""
    if "cannot find" in ctx.input.message:
        raise LookupError("The ledger has no such account")
    return {"id": "in_20417", "cents": 9800, "status": "paid", "lines": ["Team plan, 2 seats"] * 2}


@write(after=[get_invoice], approval=Approval(queue="finance"))
def refund(cents: PositiveInt) -> dict:
    """Refund part of the newest invoice."""
    return {"id": "re_88213", "cents": cents}


flow = Flow(
    Contract("support", input=Ticket, output=Reply),
    prompt="Help the customer with their bill.",
    tools=[get_invoice, refund],
    version="v2",
)
_VERSIONS = (flow.replace(prompt="Help the customer.", version="v1"), flow)

_DONE = answer(
    text="I have looked at your newest invoice: it is for two seats on the Team plan, and is paid."
)
_LOOK, _REFUND = call("get_invoice"), call("refund", cents=4900)
_STUCK = call("escalate", reason="The customer asks about a contract that I cannot see.")
# The message, the model's replies, what a reviewer does, and how common it is among ended or open runs.
_KINDS = [
    ("Why is this month's invoice higher than the last? We added nobody.", [_LOOK, _DONE], None, 70),
    ("When is my next payment due, and can I pay by transfer?", [_DONE], None, 15),
    ("I was charged twice for the Team plan. Please refund one.", [_LOOK, _REFUND, _DONE], "approve", 7),
    ("One seat was never used, so I would like some money back.", [_LOOK, _REFUND, _DONE], "edit", 2),
    ("Our contract says 20% off. Why is it not on the invoice?", [_LOOK, _STUCK], "resolve", 4),
    ("I cannot find my invoice anywhere.", [_LOOK, _LOOK], "resolve", 2),
    ("You billed us after we cancelled. Refund it, please.", [_LOOK, _REFUND], "wait", 60),
    ("Our reseller agreement has other prices than these.", [_LOOK, _STUCK], "wait", 40),
]
_TABLES = {"runs": "id", "steps": "run_id", "reviews": "run_id", "work": "run_id"}


@dataclass
class _Model:
    id: str
    weight: int
    rows: dict[str, list[dict]]


@cache
def _models() -> tuple[list[_Model], dict[str, dict[str, str]]]:
    """Real runs' rows, and each table's column types."""
    models = []
    for version in _VERSIONS:
        with Harness(version, [reply for _, replies, _, _ in _KINDS for reply in replies]) as harness:
            for message, _, action, weight in _KINDS:
                run = harness.run({"account_id": "acct_1", "message": message})
                if action not in (None, "wait"):
                    (item,) = harness.reviews.list(run_id=run.id)
                    if action == "resolve":
                        harness.reviews.resolve(item.id, by="reviewer", output={"text": "It is corrected."})
                    else:
                        edit = {"cents": 2450} if action == "edit" else None
                        harness.reviews.approve(item.id, by="reviewer", arguments=edit)
                    harness.resume()
                with harness.database.read() as tx:
                    rows = {
                        table: tx.all(f"SELECT * FROM stepward_{table} WHERE {column} = :id", id=run.id)
                        for table, column in _TABLES.items()
                    }
                    sql = (
                        "SELECT name, replace(lower(type), 'double', 'float8') FROM pragma_table_info(:table)"
                    )
                    types = {table: dict(tx.tuples(sql, table=f"stepward_{table}")) for table in _TABLES}
                models.append(_Model(run.id, weight, rows))
    return models, types


def seed(where: str | Database, runs: int, reviews: int = 0, *, days: float = 30, tenants: int = 1) -> None:
    """Store `runs` ended runs and `reviews` runs in review, spread over the last `days`.

    `where` is a database or its URL. The first tenant is "default", and the others "tenant-1" and so on.
    """
    (models, types), now = _models(), time.time()
    names = ["default", *(f"tenant-{n}" for n in range(1, tenants))]

    def store(count: int, still_open: bool, start: int) -> None:
        chance = random.Random(f"{count} {still_open} {start}")
        kinds = [model for model in models if bool(model.rows["work"]) == still_open]
        copies = {model.id: [] for model in kinds}
        drawn = chance.choices(kinds, [model.weight for model in kinds], k=min(_AT_ONCE, count - start))
        for n, model in enumerate(drawn, start):
            at = now - 60 - days * 86400 * (1 - n / count)
            tail = f"{int(at * 1e6):013x}{chance.getrandbits(48):012x}"
            took = min(chance.lognormvariate(5 if model.rows["reviews"] else 1.2, 0.6), now - at)
            copies[model.id].append({"tail": tail, "at": at, "took": took, "whose": chance.choice(names)})
        with database.write(by_index=True) as tx:
            if tx.postgres:
                tx.run("SET LOCAL synchronous_commit = off")
            for model in kinds:
                _copy(tx, model, types, copies[model.id])
            if not still_open:
                tallies.note_ended(tx, [f"run_{c['tail']}" for each in copies.values() for c in each])
        while tally(database):
            pass

    opened = closing(Database(where)) if isinstance(where, str) else nullcontext(where)
    with opened as database, ThreadPoolExecutor(3 if database.postgres else 1) as pool:
        migrate(database)
        with database.write() as tx:
            for version in _VERSIONS:
                registry.publish(tx, version.interface(), version.release(""))
        for count, still_open in ((runs, False), (reviews, True)):
            list(pool.map(partial(store, count, still_open), range(0, count, _AT_ONCE)))
        while tally(database):
            pass
        if database.postgres:
            with database.read() as tx:
                tx.run("ANALYZE")


def _copy(tx, model: _Model, types: dict[str, dict[str, str]], copies: list[dict]) -> None:
    """The database multiplies the rows, which is several times quicker than sending each."""
    run, review = "'run_' || c.tail", "'rev_' || c.tail"
    old_review = next((row["id"] for row in model.rows["reviews"]), "rev_none")
    changed = {
        "runs": {"id": run, "key": "'ticket-' || c.tail", "ticket": "'ticket-' || c.tail"},
        "steps": {"data": f"replace(r.data, '{old_review}', {review})"},
        "reviews": {"id": review, "root_id": run},
        "work": {"stream": "replace(r.stream, 'default', c.whose)"},
    }
    common = {"run_id": run, "tenant": "c.whose", "created_at": "c.at"}
    common |= {
        name: f"r.{name} * 0 + c.at + c.took" for name in ("ended_at", "decided_at")
    }  # Null stays null.
    for table, rows in model.rows.items():
        if rows and copies:
            columns = types[table]
            values = ", ".join((common | changed[table]).get(name, f"r.{name}") for name in columns)
            tx.run(
                f"""INSERT INTO stepward_{table} ({", ".join(columns)})
                WITH c AS MATERIALIZED (
                        SELECT * FROM ROWS(:copies, tail text, at float8, took float8, whose text)),
                    m AS MATERIALIZED (SELECT * FROM ROWS(:rows, {", ".join(map(" ".join, columns.items()))}))
                SELECT {values} FROM c CROSS JOIN m r""",
                copies=copies,
                rows=[
                    row | {n: bool(v) for n, v in row.items() if columns[n] == "boolean" and v is not None}
                    for row in rows
                ],
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Fill the database that the STEPWARD_ settings name.")
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--reviews", type=int, default=1000)
    parser.add_argument("--days", type=float, default=30)
    parser.add_argument("--tenants", type=int, default=1)
    seed(Settings.load().database, **vars(parser.parse_args()))
