"""Taking wake-ups from Redis many at a time. Kombu takes one for each turn of Celery's loop.

This reaches into kombu's channel, so Celery's version is pinned and the tests run real workers.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from celery import bootsteps
from kombu.utils.json import loads

# More, and one worker could empty a queue while another stands idle.
_MOST = 32

log = logging.getLogger("stepward.worker")


@contextmanager
def _dropping_garbage() -> Iterator[None]:
    """Celery would take it as a reason to exit."""
    try:
        yield
    except (ValueError, KeyError, TypeError):
        log.warning("The broker held something that is not a message. It was dropped.")


class Bursts(bootsteps.StartStopStep):  # type: ignore[misc]
    requires = ("celery.worker.consumer.tasks:Tasks",)

    def start(self, consumer: Any) -> None:
        channel = consumer.task_consumer.channel
        read_one = getattr(channel, "handlers", {}).get("BRPOP")
        if read_one is None:
            return

        def read_many(**options: Any) -> bool:
            with _dropping_garbage():
                read_one(**options)
            queue = channel._queue_cycle.items[-1]  # The one just served.
            if room := min(_MOST, channel.qos.can_consume_max_estimate() or 0):
                for message in channel.client.rpop(queue, room) or ():
                    with _dropping_garbage():
                        channel.connection._deliver(loads(message), queue)
            return True

        channel.handlers["BRPOP"] = read_many
