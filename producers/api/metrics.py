"""Prometheus metrics. They come from the database, so every server gives the whole fleet's."""

import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stepward.models.runs import Mode, Status
from stepward.models.store import registry
from stepward.models.wakeups import LANES
from stepward.producers.client import Client
from stepward.producers.fleet import Backlog

# An answer is reused for this many times as long as it took, which bounds what any scraper can cost.
REST = 20

_ENDS = (Status.COMPLETED, Status.BLOCKED, Status.FAILED, Status.CANCELLED)

Row = tuple[Sequence[str], float]


class Metrics(Collector):
    def __init__(self, client: Client) -> None:
        self._client = client
        self._lock = threading.Lock()
        self._text, self._fresh_until = b"", 0.0

    def text(self) -> bytes:
        with self._lock:
            if (started := time.monotonic()) >= self._fresh_until:
                self._text = generate_latest(self)
                self._fresh_until = started + min(REST * (time.monotonic() - started), 60)
            return self._text

    def collect(self) -> Iterator[Metric]:
        yield from self._fleet()
        yield from self._runs()

    def _fleet(self) -> Iterator[Metric]:
        fleet = self._client.fleet
        with self._client.backend.database.read() as tx:
            flows = registry.flows(tx)
        # A series that is zero can be alerted on, and one that is absent cannot.
        idle = {"waiting": 0, "running": 0, "parked": 0, "oldest_seconds": 0}
        backlog = {(flow, lane): Backlog(flow=flow, lane=lane, **idle) for flow in flows for lane in LANES}
        backlog |= {(each.flow, each.lane): each for each in fleet.backlog()}
        yield _gauge(
            "backlog_runs",
            "Open runs: waiting for a worker, running, or parked for a person, a child or a retry.",
            "flow lane state",
            (
                ((*of, state), getattr(each, state))
                for of, each in backlog.items()
                for state in ("waiting", "running", "parked")
            ),
        )
        yield _gauge(
            "backlog_age_seconds",
            "The longest wait for a worker.",
            "flow lane",
            ((of, each.oldest_seconds) for of, each in backlog.items()),
        )
        workers, paused = fleet.workers(), fleet.paused()
        yield _gauge("workers", "Workers alive.", "", [((), len(workers))])
        yield _gauge(
            "worker_slots", "Steps that they can take at once.", "", [((), sum(w.slots for w in workers))]
        )
        yield _gauge("worker_slots_busy", "Steps in hand.", "", [((), sum(w.busy for w in workers))])
        yield _gauge(
            "model_paused",
            "1 for a model that no worker is calling just now.",
            "model reason",
            (((each.model, each.reason), 1) for each in paused),
        )
        yield _gauge(
            "deliveries_failing",
            "Webhooks and hooks whose last attempt failed.",
            "flow target state",
            (
                ((each.flow, each.target, state), getattr(each, state))
                for each in fleet.undelivered()
                for state in ("retrying", "given_up")
            ),
        )

    def _runs(self) -> Iterator[Metric]:
        reports = {mode: self._client.stats.report(mode=mode).flows for mode in get_args(Mode)}
        every = [((each.flow or "", mode), each) for mode, flows in reports.items() for each in flows]
        live = [((each.flow or "",), each) for each in reports["live"]]
        yield _counter(
            "runs",
            "Runs that have ended.",
            "flow mode status",
            (((*of, status), each.outcomes.get(status, 0)) for of, each in every for status in _ENDS),
        )
        yield _counter(
            "escalations", "Live runs handed to a person.", "flow", ((of, n.escalated) for of, n in live)
        )
        yield _counter(
            "spend_usd", "Dollars spent on models.", "flow mode", ((of, round(n.usd, 8)) for of, n in every)
        )
        yield _counter("tokens", "Tokens used.", "flow mode", ((of, n.tokens) for of, n in every))
        yield _gauge("reviews_open", "Open review items.", "flow", ((of, n.reviews.open) for of, n in live))
        yield _gauge(
            "review_age_seconds",
            "The age of the oldest open item.",
            "flow",
            ((of, n.reviews.oldest_age or 0) for of, n in live),
        )


def _gauge(name: str, help: str, labels: str, rows: Iterable[Row]) -> Metric:
    return _filled(GaugeMetricFamily(f"stepward_{name}", help, labels=labels.split()), rows)


def _counter(name: str, help: str, labels: str, rows: Iterable[Row]) -> Metric:
    return _filled(CounterMetricFamily(f"stepward_{name}", help, labels=labels.split()), rows)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, rows: Iterable[Row]) -> Metric:
    for labels, value in rows:
        family.add_metric(labels, value)
    return family
