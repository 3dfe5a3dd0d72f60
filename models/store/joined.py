"""Running our statements inside a transaction that the caller owns."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, text

from stepward.errors import ConfigurationError, InvalidInput, StepwardError
from stepward.models.store.database import Database, Row, Transaction, has_tables
from stepward.models.store.dialect import translate

_INSTANCE = "SELECT value FROM stepward_meta WHERE name = 'instance'"
_instances: WeakKeyDictionary[Database, str] = WeakKeyDictionary()


class _SQLAlchemy(Transaction):
    joined = True

    def _execute(self, sql: str, parameters: Row) -> Any:
        statement = translate(sql, self.postgres)
        return self._cursor.execute(text(statement.named), statement.bind(parameters, time.time()))

    def all(self, sql: str, /, **parameters: Any) -> list[Row]:
        return [dict(row) for row in self._execute(sql, parameters).mappings()]


class _Django(Transaction):
    joined = True

    def _execute(self, sql: str, parameters: Row) -> Any:
        statement = translate(sql, self.postgres)
        self._cursor.execute(statement.pyformat, statement.bind(parameters, time.time()))
        return self._cursor


@contextmanager
def within(database: Database, transaction: Any) -> Iterator[Transaction]:
    """Join the caller's transaction. If the block fails, the caller can go on without its changes."""
    tx = _join(database, transaction)
    tx.run("SAVEPOINT stepward")
    try:
        yield tx
    except StepwardError:
        tx.run("ROLLBACK TO SAVEPOINT stepward")
        raise
    tx.run("RELEASE SAVEPOINT stepward")


def unscoped(transaction: Any) -> Any:
    """The session that a `scoped_session` stands for, in this thread or task."""
    return transaction() if hasattr(transaction, "session_factory") else transaction


def _join(database: Database, transaction: Any) -> Transaction:
    """Wrap a SQLAlchemy session or connection, or a Django connection, on Stepward's own database."""
    tx: Transaction
    transaction = unscoped(transaction)
    if hasattr(transaction, "run_sync"):
        raise InvalidInput("With an async session or connection, use AsyncClient")
    if hasattr(transaction, "get_bind"):
        transaction = transaction.connection()
    if isinstance(transaction, Connection):
        vendor, driver = transaction.dialect.name, transaction.connection.dbapi_connection
        atomic = driver is not None and not _autocommits(transaction, driver)
        tx = _SQLAlchemy(transaction, vendor == "postgresql")
    elif hasattr(transaction, "in_atomic_block"):
        vendor, atomic = transaction.vendor, not transaction.get_autocommit()
        tx = _Django(transaction.cursor(), vendor == "postgresql")
    else:
        raise InvalidInput(
            "transaction= takes a SQLAlchemy Session or Connection, or django.db.connection, "
            f"not a {type(transaction).__name__}"
        )
    if vendor != database.url.drivername or not _is_ours(database, tx):
        raise ConfigurationError(
            f"transaction= needs a connection to Stepward's own database ({database}). "
            "With two databases, submit after the commit, with a key."
        )
    if not atomic:
        raise InvalidInput(
            "transaction= was given a connection in autocommit mode, where nothing can be rolled back. "
            "Open a transaction first (in Django, `with transaction.atomic():`), or leave the option out."
        )
    if not tx.postgres and not _driver(transaction).in_transaction:
        # sqlite3 begins only at the first change, and a savepoint outside a transaction commits by itself.
        tx.run("BEGIN IMMEDIATE")
    return tx


def _driver(connection: Any) -> Any:
    inner: Any = connection.connection
    return inner.driver_connection if isinstance(connection, Connection) else inner


def _autocommits(connection: Connection, driver: Any) -> bool:
    if connection.dialect.name == "postgresql":
        return bool(driver.autocommit)
    # On SQLite, an application may turn the driver's transactions off in order to begin its own.
    sqlite = connection.dialect.name == "sqlite"
    return sqlite and driver.isolation_level is None and not _driver(connection).in_transaction


def _is_ours(database: Database, tx: Transaction) -> bool:
    if database not in _instances:
        with database.read() as ours:
            _instances[database] = ours.value(_INSTANCE)
    if tx.postgres:
        return has_tables(tx) and bool(tx.value(_INSTANCE) == _instances[database])
    # This reads no table: a SQLite transaction that has read cannot wait for its turn to write.
    theirs = Path(tx.tuples("PRAGMA database_list")[0][2])
    return theirs.is_file() and theirs.samefile(database.url.database or "")
