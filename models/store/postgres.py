"""A PostgreSQL connection that notices when its server is gone."""

import select
from contextlib import suppress
from typing import Any

import psycopg
from psycopg import errors
from sqlalchemy import URL

from stepward.errors import ConfigurationError

# A server turns read-only when it is demoted, or when its host sees the disk fill.
FAULTS: tuple[type[Exception], ...] = (
    psycopg.OperationalError,
    errors.IdleInTransactionSessionTimeout,
    errors.ReadOnlySqlTransaction,
)
_DEFAULTS: dict[str, Any] = {
    "connect_timeout": 3,
    "keepalives_idle": 10,
    "keepalives_interval": 2,
    "tcp_user_timeout": 10_000,
}
_PATIENCE = 2.0


class Connection(psycopg.Connection[Any]):
    options: dict[str, Any]

    @classmethod
    def open(cls, url: URL) -> "Connection":
        given = url.translate_connect_args(username="user", database="dbname")
        options: dict[str, Any] = {**_DEFAULTS, **given, **url.query}
        try:
            connection = cls.connect(autocommit=True, **options)
        except psycopg.ProgrammingError as error:
            raise ConfigurationError(f"STEPWARD_DATABASE_URL is not valid: {str(error).strip()}") from None
        connection.options = options
        return connection

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        """A frozen server's kernel still answers TCP. A slow query's server still takes connections."""
        patience = _PATIENCE
        while True:
            with suppress(errors._WaitTimeout):
                return super().wait(gen, interval, patience)
            patience = min(2 * patience, 30)
            try:
                psycopg.connect(**self.options).close()
            except errors.ConnectionTimeout:
                self.pgconn.finish()
                raise
            except psycopg.OperationalError:
                pass  # A refusal is an answer.

    def hung_up(self) -> bool:
        """An idle connection has something to read only when the server has closed it. That saves a ping."""
        if self.closed:
            return True
        poll = select.poll()
        poll.register(self.fileno(), select.POLLIN)
        return bool(poll.poll(0))
