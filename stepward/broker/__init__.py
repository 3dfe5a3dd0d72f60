"""The broker carries wake-ups: ids alone, and disposable. Publishing is bounded, and may fail."""

import logging
import os
import random
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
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
_REDIAL = 0.25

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
        self._outage: threading.Event | None = None

    def _connect(self) -> Any:
        import kombu

        address = self.address
        connection = kombu.Connection(
            address.url, transport=address.transport, transport_options=address.options
        )
        channel, tags = connection.ensure_connection(max_retries=0).channel(), random.Random()
        # Kombu's own tags cost a system call each, and with it a wait for the GIL.
        channel._next_delivery_tag = lambda: f"{tags.getrandbits(96):x}"
        return kombu.Producer(channel, auto_declare=False)

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        """One caller waits for a broker that has gone away. The next ones do not, until it is back."""
        if self._pid != os.getpid():
            self._reset()
        with self._lock:
            if self._outage:
                raise BrokerUnavailable("it failed, and has not answered since")
            try:
                self._producer = self._producer or self._connect()
                yield self._producer
            except Exception as error:
                self._producer, self._outage = None, threading.Event()
                arguments = (weakref.ref(self), self._outage)
                threading.Thread(
                    target=_reconnect, args=arguments, name="stepward-redial", daemon=True
                ).start()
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
            if self._outage:
                self._outage.set()
            self._producer = self._outage = None


def _reconnect(owner: weakref.ref[Broker], closed: threading.Event) -> None:
    while not closed.wait(_REDIAL) and (broker := owner()):
        with suppress(Exception):
            producer = broker._connect()
            with broker._lock:
                broker._producer, broker._outage = producer, None
            return
        del broker  # So that one that nobody uses any more is let go.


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
