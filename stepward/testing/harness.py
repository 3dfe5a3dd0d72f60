"""The real engine in the test's own process, on a private database, with a clock to advance."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from pydantic import SecretStr

from stepward.errors import NotFound, StepwardError
from stepward.flow.flow import Flow
from stepward.flow.loading import by_name
from stepward.models.migrations import migrate
from stepward.models.reviews import Review
from stepward.models.runs import Outcome
from stepward.models.store.database import Database
from stepward.producers.backend import Backend
from stepward.producers.client import Client
from stepward.producers.run import Run
from stepward.producers.traces import Trace
from stepward.settings import Settings
from stepward.testing.gemini import OfflineGemini
from stepward.testing.script import Script
from stepward.workers.inline import InlineWorker

OutputT = TypeVar("OutputT")
_LIFESPAN: Any = object()


@cache
def _empty_database() -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "empty.db")
        migrate(Database(f"sqlite:///{path}"))
        return path.read_bytes()


class Harness(Generic[OutputT]):
    """Runs a flow against a script. Nothing moves between calls, so tests need no waiting.

    `deps` takes the place of the flow's lifespan. Other keywords are settings, such as `prices`, or the
    `database_url` of a PostgreSQL database that nothing else uses.
    """

    def __init__(
        self, flow: Flow[Any, OutputT], script: Script = (), deps: Any = _LIFESPAN, **settings: Any
    ) -> None:
        if not isinstance(flow, Flow):
            raise TypeError(f"A Harness takes a Flow, not a {type(flow).__name__}")
        self._exits = exits = ExitStack()
        self._close = weakref.finalize(self, exits.close)
        home = Path(tempfile.mkdtemp(prefix="stepward-"))
        exits.callback(shutil.rmtree, home, ignore_errors=True)
        (home / "stepward.db").write_bytes(_empty_database())
        private = {"home": home, "database_url": SecretStr(f"sqlite:///{home}/stepward.db")}
        # Built from the defaults, so that no test can reach a developer's own database, broker or webhook.
        self.settings = Settings.isolated(**private | settings)
        self.database = Database(self.settings.database)
        exits.callback(self.database.close)
        if "database_url" in settings:
            migrate(self.database)
        self.gemini = exits.enter_context(OfflineGemini(script))
        self._deps = deps
        self._workers: list[InlineWorker] = []
        exits.callback(_close_all, self._workers)
        self.deploy(flow)
        workers = self._workers
        embedded = self.settings.model_copy(update=private)  # No broker is used, whatever the database.
        self.client = Client.on(
            Backend(embedded, self.database, lambda wakeups: workers[-1].publish(wakeups))
        )
        self.reviews = self.client.reviews
        self.last: Run[OutputT] | None = None

    def deploy(self, flow: Flow[Any, OutputT]) -> None:
        """Replace the worker with one that has this code. Stored runs stay."""
        if self._workers:
            self.work()
        _close_all(self._workers)
        self.flow, flows = flow, by_name([flow])
        gemini = {"base_url": self.gemini.url, "api_key": "offline", "enterprise": False}
        deps = None if self._deps is _LIFESPAN else dict.fromkeys(flows, self._deps)
        self.worker = InlineWorker(flows, self.settings, self.database, gemini=gemini, deps=deps)
        self._workers.append(self.worker)

    def run(self, input: Any, **options: Any) -> Outcome[OutputT]:
        """Submit, with the options of `Client.submit`, and go on until the run ends or has to wait."""
        self.last = self.client.submit(self.flow, input, **options)
        return self.resume()

    def work(self) -> None:
        """Do everything that is due, for every run."""
        self.worker.work()

    def resume(self) -> Outcome[OutputT]:
        """Go on after a review or a reply, and return the outcome of the newest run."""
        self.work()
        return self._newest.outcome()

    def advance(self, duration: float | timedelta) -> Outcome[OutputT]:
        """Move the clock, and go on."""
        if self.database.postgres:
            raise RuntimeError("PostgreSQL's clock cannot be moved. Leave database_url out.")
        self.database.clock_offset += (
            duration.total_seconds() if isinstance(duration, timedelta) else duration
        )
        return self.resume()

    def reply(self, text: str, *, key: str | None = None) -> Outcome[OutputT]:
        self._newest.reply(text, key=key)
        return self.resume()

    def confirm(self, yes: bool = True) -> Outcome[OutputT]:
        self._newest.confirm(yes)
        return self.resume()

    def cancel(self) -> Outcome[OutputT]:
        self._newest.cancel()
        return self.resume()

    @property
    def review(self) -> Review:
        """The item that the newest run is waiting on."""
        for item in self.reviews.list(run_id=self._newest.id):
            return item
        outcome = self._newest.outcome()
        raise NotFound(f"The run has no open review: it is {outcome.status} ({outcome.reason})")

    def trace(self) -> Trace:
        return self._newest.trace()

    @property
    def _newest(self) -> Run[OutputT]:
        if self.last is None:
            raise RuntimeError("Call run() first")
        return self.last

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error:
                for note in self._troubles():
                    error.add_note(note)
        finally:
            self.close()

    def _troubles(self) -> Iterator[str]:
        """A run survives a bug in a tool or a script, which is the likeliest reason why a test has failed."""
        yield from (f"The offline Gemini refused a request: {why}" for why in self.gemini.rejections)
        with suppress(StepwardError):
            traces = [self.last.trace()] if self.last else []
            for trace in traces:
                traces += [self.client.run(child.id).trace() for child in trace.children]
                for step in trace.steps:
                    if raised := getattr(step, "traceback", None):
                        yield f"In the flow {trace.job.flow}, a tool or guard raised:\n{raised.rstrip()}"
                yield from (f"{each.target} failed: {each.error}" for each in trace.deliveries if each.error)


def _close_all(workers: list[InlineWorker]) -> None:
    while workers:
        workers.pop().close()
