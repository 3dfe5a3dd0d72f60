"""The broker carries wake-ups: ids alone, and disposable. Publishing is bounded, and may fail."""

import logging
import os
import random
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pydantic_core import from_json

from stepward.broker import embedded
from stepward.errors import ConfigurationError
from stepward.settings import Settings

if TYPE_CHECKING:
    from stepward.models.wakeups import Wakeup

TASK = "stepward.step"
FILE_TRANSPORT = "stepward.broker.files:Transport"
# After a failure, callers are not made to wait for the broker again so soon.
_REST = 1.0

log = logging.getLogger("stepward.broker")


class BrokerUnavailable(Exception):
    pass


@dataclass(frozen=True, repr=False)
class Address:
    url: str
    options: dict[str, Any]
    transport: str | None = None

    @classmethod
    def of(cls, settings: Settings) -> "Address":
        if settings.broker_url:
            url = settings.broker_url.get_secret_value()
        elif not settings.database.startswith("sqlite"):
            raise ConfigurationError(
                "With PostgreSQL, set STEPWARD_BROKER_URL too, as in redis://host:6379/0"
            )
        elif embedded.uses_redis(settings):
            url = embedded.redis_url(settings)
        else:
            folder = embedded.folder(settings) / "messages"
            options = {
                "control_folder": str(folder / ".control"),
                "folder": str(folder),
                "polling_interval": 0.02,
            }
            return cls("filesystem://", options, FILE_TRANSPORT)
        parts = urlsplit(url)
        if parts.scheme not in ("redis", "rediss", "redis+socket"):
            raise ConfigurationError(
                "STEPWARD_BROKER_URL must start with redis://, rediss:// or redis+socket://"
            )
        if parts.scheme == "rediss" and "ssl_cert_reqs" not in parts.query:
            url += f"{'&' if parts.query else '?'}ssl_cert_reqs=required"  # Kombu's default checks nothing.
        return cls(
            url,
            {
                "global_keyprefix": settings.broker_prefix,
                # Leases do the redelivering. Kombu's own costs two round trips, and crashes when Redis dies.
                "ack_emulation": False,
                "priority_steps": [0],
                "socket_timeout": 1,
                "socket_connect_timeout": 1,
                "max_retries": 0,
            },
        )


class Broker:
    """One connection, safe across threads and forks."""

    def __init__(self, settings: Settings) -> None:
        self.address = Address.of(settings)
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._producer: Any = None
        self._failed_at = -_REST

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        import kombu

        if self._pid != os.getpid():
            self._reset()
        with self._lock:
            if time.monotonic() - self._failed_at < _REST:
                raise BrokerUnavailable("it failed a moment ago")
            try:
                if self._producer is None:
                    address = self.address
                    connection = kombu.Connection(
                        address.url, transport=address.transport, transport_options=address.options
                    )
                    channel, tags = connection.channel(), random.Random()
                    # Kombu's own tags cost a system call each, and with it a wait for the GIL.
                    channel._next_delivery_tag = lambda: f"{tags.getrandbits(96):x}"
                    self._producer = kombu.Producer(channel, auto_declare=False)
                yield self._producer
            except Exception as error:
                self._producer, self._failed_at = None, time.monotonic()
                raise BrokerUnavailable(f"{type(error).__name__}: {error}") from error

    def publish(self, wakeups: Sequence["Wakeup"]) -> None:
        """If this fails, the sweeper finds the runs within seconds of the broker's return."""
        if not wakeups:
            return
        try:
            with self._connected() as producer, producer.batch():
                for wakeup in wakeups:
                    _send(producer, wakeup)
        except BrokerUnavailable as error:
            if error.__cause__:
                log.warning("The broker cannot be reached, so runs will start late (%s)", error)

    def depth(self, queue: str) -> int:
        """Raises BrokerUnavailable."""
        with self._connected() as producer:
            return int(producer.channel.queue_declare(queue).message_count)

    def close(self) -> None:
        with self._lock:
            if self._producer and self._pid == os.getpid():
                self._producer.channel.connection.client.collect()
            self._producer = None


def _send(producer: Any, wakeup: "Wakeup") -> None:
    """Celery's message protocol 2, without importing Celery into every web process."""
    task_id = f"{wakeup.run_id}-{time.time_ns() // 1000 % 16**9:09x}"
    headers = {
        "lang": "py",
        "task": TASK,
        "id": task_id,
        "shadow": f"{wakeup.stream.flow}.{wakeup.kind}",
        "argsrepr": f"('{wakeup.run_id}',)",
        "kwargsrepr": "{}",
    }
    producer.publish(
        f'[["{wakeup.run_id}"],{{}},{{}}]'.encode(),
        routing_key=wakeup.stream.queue,
        headers=headers,
        content_type="application/json",
        content_encoding="utf-8",
    )


def run_id_of(body: str | bytes) -> str:
    """A message that is not ours names no run, and so does nothing."""
    try:
        return str(from_json(body)[0][0]).replace("\0", "")
    except (ValueError, LookupError, TypeError):
        return ""
