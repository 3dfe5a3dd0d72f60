"""Release records, and the scores of eval runs."""

from stepward.models.tables.columns import Table, index, key, real, words


class Eval(Table, table=True):
    __tablename__ = "stepward_evals"
    __table_args__ = (index("evals_flow", "flow", "release"),)

    id: str = key()
    flow: str = words()
    release: str = words()
    data: str = words()
    created_at: float = real()


class Scores(Table, table=True):
    """They can quote the run's text, so they go when the run does."""

    __tablename__ = "stepward_scores"

    run_id: str = key()
    data: str = words()
