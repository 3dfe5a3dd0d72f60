"""Running our statements inside a transaction that the caller owns."""

import time
from typing import Any

from sqlalchemy import Connection, text

from stepward.errors import ConfigurationError, InvalidInput
from stepward.models.store.database import Database, Row, Transaction, has_tables
from stepward.models.store.dialect import translate

_INSTANCE = "SELECT value FROM stepward_meta WHERE name = 'instance'"


class _SQLAlchemy(Transaction):
    def _execute(self, sql: str, parameters: Row) -> Any:
        statement = translate(sql, self.postgres)
        return self._cursor.execute(text(statement.named), statement.bind(parameters, time.time()))

    def all(self, sql: str, /, **parameters: Any) -> list[Row]:
        return [dict(row) for row in self._execute(sql, parameters).mappings()]


class _Django(Transaction):
    def _execute(self, sql: str, parameters: Row) -> Any:
        statement = translate(sql, self.postgres)
        self._cursor.execute(statement.pyformat, statement.bind(parameters, time.time()))
        return self._cursor


def join(database: Database, transaction: Any) -> Transaction:
    """Wrap a SQLAlchemy session or connection, or a Django connection, on Stepward's own database."""
    tx: Transaction
    if hasattr(transaction, "get_bind") and not hasattr(transaction, "run_sync"):
        transaction = transaction.connection()
    if isinstance(transaction, Connection):
        tx = _SQLAlchemy(transaction, transaction.dialect.name == "postgresql")
    elif hasattr(transaction, "in_atomic_block"):
        tx = _Django(transaction.cursor(), transaction.vendor == "postgresql")
    else:
        raise InvalidInput(
            "transaction= takes a SQLAlchemy Session or Connection, or django.db.connection, "
            f"not a {type(transaction).__name__}"
        )
    with database.read() as ours:
        instance = ours.value(_INSTANCE)
    if tx.postgres != database.postgres or not has_tables(tx) or tx.value(_INSTANCE) != instance:
        raise ConfigurationError(
            f"transaction= needs a connection to Stepward's own database ({database}). "
            "With two databases, submit after the commit, with a key."
        )
    return tx
