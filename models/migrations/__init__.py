"""Creating the database and bringing it up to date."""

from pathlib import Path
from uuid import uuid4

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection, create_engine, exc, text
from sqlalchemy.pool import NullPool

from stepward.errors import DatabaseUnavailable
from stepward.models.store.database import Database

VERSION_TABLE = "stepward_version"


def configuration(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return config


def migrate(database: Database) -> None:
    """Safe to run from several processes at once."""
    if not database.postgres:
        path = Path(database.url.database or "")
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not path.exists():
                path.touch(mode=0o600)
        except OSError as error:
            raise _failed(database, error.strerror) from error
    options = {"connect_timeout": 3} if database.postgres else {"timeout": 30, "isolation_level": None}
    engine = create_engine(database.url, poolclass=NullPool, connect_args=options)
    try:
        with engine.connect() as connection:
            if database.postgres:
                connection.execute(text("SELECT pg_advisory_xact_lock(7377, 0)"))
            else:
                connection.execute(text("BEGIN IMMEDIATE"))
            command.upgrade(configuration(connection), "head")
            connection.execute(
                text("INSERT INTO stepward_meta VALUES ('instance', :id) ON CONFLICT DO NOTHING"),
                {"id": uuid4().hex},
            )
            connection.commit()
            if not database.postgres:
                connection.execute(text("PRAGMA journal_mode = WAL"))
    except exc.DBAPIError as error:
        raise _failed(database, error.orig) from error
    except CommandError as error:
        raise _failed(database, f"it is newer than this Stepward. {error}") from error


def _failed(database: Database, cause: object) -> DatabaseUnavailable:
    first_line = str(cause).strip().partition("\n")[0]
    return DatabaseUnavailable(f"The database at {database} cannot be migrated: {first_line}")
