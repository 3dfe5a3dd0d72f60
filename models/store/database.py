"""Connections and transactions, on PostgreSQL and SQLite alike."""

import math
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from sqlalchemy import exc, make_url
from sqlalchemy.pool import QueuePool

from stepward.errors import ConfigurationError, DatabaseUnavailable
from stepward.models.store import forks
from stepward.models.store.dialect import translate

Row = dict[str, Any]

REVISION = "0001"

# A process that freezes inside a transaction must not keep its row locks.
_BEGIN = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '5s'"
# The work table swings between empty and huge faster than its statistics follow.
_BY_INDEX = "".join(f"; SET LOCAL {name} = off" for name in ("enable_seqscan", "enable_hashjoin", "jit"))
_BY_INDEX += "; SET LOCAL enable_mergejoin = off; SET LOCAL enable_bitmapscan = off"


class Transaction:
    """Runs SQL as `dialect` describes it."""

    # Whether it is a caller's, who may keep it open, and its locks held, for any time.
    joined = False

    def __init__(self, cursor: Any, postgres: bool, clock_offset: float = 0) -> None:
        self._cursor = cursor
        self.postgres = postgres
        self._clock_offset = clock_offset

    def _execute(self, sql: str, parameters: Row) -> Any:
        statement = translate(sql, self.postgres)
        self._cursor.execute(
            statement.pyformat if self.postgres else statement.named,
            statement.bind(parameters, time.time() + self._clock_offset),
        )
        return self._cursor

    def run(self, sql: str, /, **parameters: Any) -> int:
        """Return the number of rows changed."""
        return int(self._execute(sql, parameters).rowcount)

    def all(self, sql: str, /, **parameters: Any) -> list[Row]:
        cursor = self._execute(sql, parameters)
        rows = cursor.fetchall()
        names = [column[0] for column in cursor.description] if rows else []
        return [dict(zip(names, row, strict=True)) for row in rows]

    def tuples(self, sql: str, /, **parameters: Any) -> list[tuple[Any, ...]]:
        return list(self._execute(sql, parameters).fetchall())

    def one(self, sql: str, /, **parameters: Any) -> Row | None:
        return next(iter(self.all(sql, **parameters)), None)

    def value(self, sql: str, /, **parameters: Any) -> Any:
        rows = self.tuples(sql, **parameters)
        return rows[0][0] if rows else None

    def now(self) -> float:
        return float(self.value("SELECT :now"))

    def try_lock(self, duty: int) -> bool:
        """Take a fleet-wide lock until the transaction ends. SQLite has only one writer anyway."""
        return not self.postgres or bool(self.value("SELECT pg_try_advisory_xact_lock(7377, :n)", n=duty))


class Database:
    """A pool that is safe across threads and forks. It creates nothing: only `migrate` does."""

    def __init__(self, url: str, *, connections: int = 10) -> None:
        try:
            self.url = make_url(url)
        except (exc.ArgumentError, ValueError):
            raise ConfigurationError("STEPWARD_DATABASE_URL is not a database URL") from None
        backend = self.url.get_backend_name()
        if backend not in ("postgresql", "postgres", "sqlite"):
            raise ConfigurationError(f"STEPWARD_DATABASE_URL must name PostgreSQL or SQLite, not {backend}")
        self.postgres = backend != "sqlite"
        self.url = self.url.set(drivername="postgresql" if self.postgres else "sqlite")
        if not self.postgres and self.url.database in (None, "", ":memory:"):
            raise ConfigurationError("A SQLite database must be a file, so that workers can open it too")
        # Lets a test move SQLite's clock.
        self.clock_offset = 0.0
        self._connections = connections
        self._errors: tuple[type[Exception], ...] = (sqlite3.OperationalError, exc.TimeoutError)
        self._inherited: list[QueuePool] = []
        self._checked = False
        self._open()

    def __str__(self) -> str:
        return self.url.set(query={}).render_as_string(hide_password=True)

    def _open(self) -> None:
        self._pid = os.getpid()
        self._pool = QueuePool(self._connect, self._connections, 0, timeout=10, use_lifo=True)
        if not self.postgres:
            forks.pools.add(self._pool)
        # SQLite's own busy handler polls; a lock hands over at once.
        self._writer = nullcontext() if self.postgres else threading.Lock()

    def _connect(self) -> Any:
        if self.postgres:
            from stepward.models.store import postgres

            self._errors = (*postgres.FAULTS, exc.TimeoutError)
            return postgres.Connection.open(self.url)
        path = Path(self.url.database or "").resolve()
        if not path.exists():
            raise self._not_created()
        connection = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
        try:
            connection.execute("PRAGMA synchronous = FULL")
        except sqlite3.DatabaseError as error:
            raise DatabaseUnavailable(f"The database at {self} cannot be opened: {error}") from None
        connection.execute("PRAGMA secure_delete = ON")
        connection.create_function("ln", 1, math.log, deterministic=True)  # Not every build has it.
        return connection

    def _not_created(self) -> DatabaseUnavailable:
        return DatabaseUnavailable(
            f"There is no Stepward database at {self}. Set STEPWARD_DATABASE_URL or STEPWARD_HOME as the "
            "workers have it, or create one with `stepward migrate`."
        )

    def _checkout(self) -> Any:
        if self._pid != os.getpid():
            self._inherited.append(self._pool)  # Closing these would end the parent's sessions.
            self._open()
        if not self.postgres:
            with forks.gate:
                return self._pool.connect()
        while True:
            connection: Any = self._pool.connect()
            if not connection.driver_connection.hung_up():
                return connection
            connection.invalidate()

    def _check(self, tx: Transaction) -> None:
        if not has_tables(tx):
            raise self._not_created()
        found = tx.value("SELECT version_num FROM stepward_version")
        if found != REVISION:
            raise DatabaseUnavailable(
                f"The database at {self} has schema {found}, and this Stepward needs {REVISION}. "
                "Run `stepward migrate` with the newer of the two."
            )
        self._checked = True

    @contextmanager
    def _session(self, begin: str | None) -> Iterator[Transaction]:
        connection = None
        try:
            connection = self._checkout()
            cursor = connection.driver_connection.cursor()
            tx = Transaction(cursor, self.postgres, self.clock_offset)
            if not self._checked:
                self._check(tx)
            if begin is None:
                yield tx
            else:
                with self._writer:
                    cursor.execute(begin)
                    try:
                        yield tx
                    except BaseException:
                        if not self.postgres:
                            connection.rollback()  # Before the next writer gets the lock.
                        raise
                    connection.commit()
        except self._errors as error:
            if _is_the_statements_fault(error):
                raise
            if connection:
                connection.invalidate()
            cause = str(error).strip().partition("\n")[0]
            raise DatabaseUnavailable(f"The database at {self} cannot be reached: {cause}") from error
        finally:
            if connection:
                connection.close()

    def read(self) -> AbstractContextManager[Transaction]:
        """Each statement stands alone."""
        return self._session(None)

    def write(self, *, by_index: bool = False) -> AbstractContextManager[Transaction]:
        """One transaction. Keep it short, and make no slow call inside it."""
        if not self.postgres:
            return self._session("BEGIN IMMEDIATE")
        return self._session(_BEGIN + _BY_INDEX if by_index else _BEGIN)

    def close(self) -> None:
        if self._pid == os.getpid():
            self._pool.dispose()


def _is_the_statements_fault(error: Exception) -> bool:
    """No retry mends these. PostgreSQL's class 54 is "program limit exceeded"."""
    if isinstance(error, sqlite3.Error):
        return error.sqlite_errorcode == sqlite3.SQLITE_ERROR
    return str(getattr(error, "sqlstate", "")).startswith("54")


def has_tables(tx: Transaction) -> bool:
    if tx.postgres:
        return bool(tx.value("SELECT to_regclass('stepward_version') IS NOT NULL"))
    return bool(tx.value("SELECT count(*) FROM sqlite_master WHERE name = 'stepward_version'"))
