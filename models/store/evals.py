"""Release records, scores, and moving an eval's runs from its private database to the shared one."""

from collections.abc import Collection, Mapping, Sequence

from stepward.models.encoding import dumps, loads
from stepward.models.evals import EvalRecord, Score
from stepward.models.release import Release
from stepward.models.store.database import Row, Transaction
from stepward.models.store.dialect import where

# For each table, its columns with their types, and some of its rows.
Export = dict[str, tuple[dict[str, str], list[Row]]]

_RUN_TABLES = {"stepward_runs": "id", "stepward_steps": "run_id"}


def add(tx: Transaction, record: EvalRecord) -> None:
    tx.run(
        """INSERT INTO stepward_evals (id, flow, release, data, created_at)
        VALUES (:id, :flow, :release, :data, :now)""",
        id=record.id,
        flow=record.flow,
        release=record.release,
        data=record.model_dump_json(),
    )


def records(tx: Transaction, flow: str, release: str | None = None) -> list[EvalRecord]:
    """Newest first."""
    only = where({"release": "release = :release"}, {"release": release})
    sql = f"SELECT data FROM stepward_evals WHERE flow = :flow AND {only} ORDER BY created_at DESC, id DESC"
    return [EvalRecord.model_validate_json(data) for (data,) in tx.tuples(sql, flow=flow, release=release)]


def failing(tx: Transaction, flow: str, release: str) -> EvalRecord | None:
    """A failure that no later pass of the same set has cleared. An offline pass cannot clear a live one."""
    later: list[EvalRecord] = []
    for record in records(tx, flow, release):
        cleared = any(each.dataset == record.dataset and _covers(each, record) for each in later)
        if not record.passed and not cleared:
            return record
        later += [record] * record.passed
    return None


def _covers(later: EvalRecord, earlier: EvalRecord) -> bool:
    """Whether Gemini answered as much of the set this time."""
    return later.live or later.answered_by.get(later.model, 0) >= earlier.answered_by.get(earlier.model, 0)


def add_scores(tx: Transaction, by_run: Mapping[str, Sequence[Score]]) -> None:
    tx.run(
        "INSERT INTO stepward_scores (run_id, data) SELECT id, data FROM ROWS(:rows, id text, data text)",
        rows=[{"id": run_id, "data": dumps(each)} for run_id, each in by_run.items()],
    )


def scores(tx: Transaction, run_id: str) -> list[Score]:
    data = tx.value("SELECT data FROM stepward_scores WHERE run_id = :id", id=run_id)
    return [Score.model_validate(each) for each in loads(data or "[]")]


def waiting(tx: Transaction) -> dict[str, float | None]:
    """When each open run is due. None means that it waits for a person or for another run."""
    return dict(tx.tuples("SELECT run_id, due_at FROM stepward_work"))


def run_ids(tx: Transaction) -> list[str]:
    return [run_id for (run_id,) in tx.tuples("SELECT id FROM stepward_runs ORDER BY id")]


def spent(tx: Transaction, ids: Collection[str]) -> float:
    """By these runs and their children."""
    sql = "SELECT sum(usd) FROM stepward_runs WHERE coalesce(root_id, id) = ANY(:ids)"
    return float(tx.value(sql, ids=ids) or 0)


def releases_used(tx: Transaction) -> list[Release]:
    sql = "SELECT data FROM stepward_releases WHERE id IN (SELECT release FROM stepward_runs) ORDER BY id"
    return [Release.model_validate_json(data) for (data,) in tx.tuples(sql)]


def export(tx: Transaction, ids: Collection[str]) -> Export:
    """Ended runs with their steps, from SQLite. Their reviews and deliveries stay behind."""
    found = {}
    for table, column in _RUN_TABLES.items():
        columns = tx.tuples(f"SELECT name, type FROM pragma_table_info('{table}')")
        types = {name: kind.lower().replace("double", "float8") for name, kind in columns}
        found[table] = (types, tx.all(f"SELECT * FROM {table} WHERE {column} = ANY(:ids)", ids=ids))
    return found


def adopt(tx: Transaction, exported: Export) -> None:
    for table, (types, rows) in exported.items():
        names, typed = ", ".join(types), ", ".join(f"{name} {kind}" for name, kind in types.items())
        tx.run(f"INSERT INTO {table} ({names}) SELECT {names} FROM ROWS(:rows, {typed})", rows=rows)
