"""The schema. Queries are in `store/`; after a change here, run `make migration`.

Times are seconds since the epoch, by the database's clock. JSON is kept as text, since JSONB refuses NUL
and reorders keys. Names carry a prefix, so that the tables can share a database with an application's.
"""

from stepward.models.tables import access, batches, engine, evals, quotas, releases
from stepward.models.tables.columns import metadata

__all__ = ["access", "batches", "engine", "evals", "metadata", "quotas", "releases"]
