"""The real engine on a private database, where a case stands in for the tools and the people.

Nothing here can reach the shared database, the broker, a hook or a webhook, and there is no live performer.
"""

import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any, Self

from stepward.controller.effects import CallModel
from stepward.errors import Conflict, InvalidInput
from stepward.evals.answerers import Answerer
from stepward.evals.cases import Answer
from stepward.evals.performer import CasePerformer
from stepward.evals.trial import Play
from stepward.flow.flow import Flow
from stepward.flow.loading import by_name
from stepward.models.migrations import migrate
from stepward.models.release import Release
from stepward.models.runs import Job, Status
from stepward.models.steps import Asked, Called, Ended, Replied, Stalled, Step
from stepward.models.store import evals, inbox, registry, runs
from stepward.models.store.checkpoints import Checkpoint
from stepward.models.store.database import Database
from stepward.models.wakeups import Stream
from stepward.producers.backend import Backend
from stepward.producers.client import Client
from stepward.settings import Settings
from stepward.workers.active import ActiveRun
from stepward.workers.inline import InlineWorker
from stepward.workers.outages import LASTING

LIFESPAN: Any = object()
PATIENCE = 120.0
_SHARED_SETTINGS = ("router_model", "model_timeout", "prices", "limits", "daily_usd")


class Sandbox:
    def __init__(
        self,
        flow: Flow[Any, Any],
        settings: Settings,
        *,
        concurrency: int,
        deps: Any = LIFESPAN,
        patience: float = PATIENCE,
    ) -> None:
        self._flows = by_name([flow])
        self._deps = None if deps is LIFESPAN else dict.fromkeys(self._flows, deps)
        self._patience = patience
        self._home = Path(tempfile.mkdtemp(prefix="stepward-eval-"))
        shared = {name: getattr(settings, name) for name in _SHARED_SETTINGS}
        # No other worker can take a run over, so a lease that lapsed on a busy machine would only do harm.
        self._settings = Settings.isolated(
            home=self._home, concurrency=concurrency, lease_seconds=3600, **shared
        )
        self.database = Database(self._settings.database)
        migrate(self.database)
        self.backend = Backend(self._settings, self.database)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.backend.close()
        shutil.rmtree(self._home, ignore_errors=True)

    def store(self, release: Release) -> None:
        with self.database.write() as tx:
            registry.store_release(tx, release)

    def play(
        self,
        plays: Sequence[Play],
        answerer: Answerer,
        *,
        typed: bool = True,
        on_end: Callable[[], object] | None = None,
    ) -> None:
        """Take every run of these plays to an end."""
        settings = self._settings
        if answerer.label:  # Gemini's quotas and bill do not bind a script.
            settings = settings.model_copy(update={"limits": {}, "daily_usd": None})
        with ExitStack() as exits:
            gemini = answerer.connect(exits)
            worker = InlineWorker(self._flows, settings, self.database, gemini=gemini, deps=self._deps)
            exits.callback(worker.close)
            self.backend.publish = worker.publish
            _Director(worker, self.backend, plays, answerer, typed, self._patience, on_end).direct()


class _Director:
    """Gives each waiting run what it waits for: an answer, simulated time, real time or an end."""

    def __init__(
        self,
        worker: InlineWorker,
        backend: Backend,
        plays: Sequence[Play],
        answerer: Answerer,
        typed: bool,
        patience: float,
        on_end: Callable[[], object] | None,
    ) -> None:
        self._worker = worker
        self._client = Client.on(backend)
        self._backend = backend
        self._plays = {job.id: play for play in plays for job in play.jobs}
        self._answerer = answerer
        self._patience = patience
        self._on_end = on_end
        self._waiting: dict[str, ActiveRun] = {}
        self._progress_at = time.monotonic()
        self._model_stall: Stalled | None = None  # Since the model last answered.

        engine = worker.engine
        performer = CasePerformer(engine.user, self._plays, typed=typed)
        engine.performers = {"eval": performer, "rehearsal": performer}
        engine.observers.append(self._saved)
        self._send = engine.gateway.call
        engine.gateway.call = self._call_model  # type: ignore[method-assign]

    def _play(self, job: Job) -> Play:
        return self._plays[job.root_id]

    def _hopeless(self, stall: Stalled, wait: float = 0) -> bool:
        return stall.reason in LASTING or time.monotonic() + wait - self._progress_at > self._patience

    async def _call_model(self, run: ActiveRun, effect: CallModel) -> Replied | Stalled:
        # Each of the cases that have yet to start would otherwise wait out a timeout of its own.
        if self._model_stall and self._hopeless(self._model_stall):
            return self._model_stall.model_copy(update={"retry_in": self._patience + 1, "attempted": False})
        step = await self._answerer.answer(
            self._play(run.state.job), effect, partial(self._send, run, effect)
        )
        self._model_stall = step if isinstance(step, Stalled) else None
        return step

    def _saved(self, run: ActiveRun, checkpoint: Checkpoint) -> None:
        job = run.state.job
        if any(isinstance(step, Replied | Called) for step in checkpoint.steps):
            self._progress_at = time.monotonic()
        if checkpoint.then == "wait":
            self._waiting[job.id] = run
        else:
            self._waiting.pop(job.id, None)
        if checkpoint.then == "end" and self._on_end and job.id == self._play(job).jobs[-1].id:
            self._on_end()

    def direct(self) -> None:
        database = self._backend.database
        # A turn waits for the one before only if that is stored already.
        for turn in zip_longest(*(play.jobs for play in dict.fromkeys(self._plays.values()))):
            jobs = [job for job in turn if job]
            with database.write() as tx:
                wakeups = runs.insert(tx, jobs, dict(Counter(map(Stream.of, jobs))))[1]
            self._worker.publish(wakeups)
        while True:
            self._worker.work(deliver=False)
            with database.read() as tx:
                due, now = evals.waiting(tx), tx.now()
            if not due:
                return
            parked = [self._waiting[id] for id in due if id in self._waiting]
            if asking := [(run, run.state.asked) for run in parked if run.state.asked]:
                for run, asked in asking:
                    self._answer(run.state.job, asked)
            else:
                self._pass_time({id: at - now for id, at in due.items() if at is not None})

    def _real_stall(self, run_id: str) -> Stalled | None:
        run = self._waiting.get(run_id)
        if run is None or not run.state.stalls:
            return None
        stall = run.state.stalls[-1]
        return None if (run_id, stall.call) in self._play(run.state.job).faulted else stall

    def _pass_time(self, waits: dict[str, float]) -> None:
        """The clock jumps only once nothing real is being waited for."""
        real = {id: stall for id in waits if (stall := self._real_stall(id))}
        if not real:
            self._backend.database.clock_offset += max(0, min(waits.values())) + 1
        elif hopeless := [id for id, stall in real.items() if self._hopeless(stall, max(0, waits[id]))]:
            for run_id in hopeless:
                self._give_up(self._waiting[run_id].state.job, real[run_id].message or real[run_id].reason)
        else:
            time.sleep(max(0, min(waits[id] for id in real)))

    def _give_up(self, job: Job, why: str) -> None:
        self._play(job).outage = why
        self._end(job, Ended(status=Status.CANCELLED, reason="outage", message=why))

    def _end(self, job: Job, ended: Step) -> None:
        with self._backend.database.write() as tx:
            wakeups = inbox.post(tx, {job.id: ended}, job.ancestors)
        self._worker.publish(wakeups)

    def _answer(self, job: Job, asked: Asked) -> None:
        play = self._play(job)
        if asked.reason == "keeps_failing":
            return self._give_up(job, asked.message)
        if play.people and not play.outage:
            answer = play.people.popleft()
            try:
                return self._give(answer, job, asked)
            except (InvalidInput, Conflict) as error:
                play.problems.append(f"{answer.kind} does not answer the run's {asked.kind}: {error}")
        ended = Ended(
            status=asked.kind.status, reason=asked.reason, message=asked.message, output=asked.draft
        )
        return self._end(job, ended)

    def _give(self, answer: Answer, job: Job, asked: Asked) -> None:
        reviews, review, by = self._client.reviews, asked.review, "eval"
        if asked.kind.for_customer != (answer.kind in ("reply", "confirm")):
            raise Conflict(f"It is for {'the customer' if asked.kind.for_customer else 'a reviewer'}")
        if answer.reply:
            self._client.run(job.root_id).reply(answer.reply)
        elif answer.confirm is not None:
            self._client.run(job.root_id).confirm(answer.confirm)
        elif answer.approve is not None:
            reviews.approve(review, by=by, arguments=None if answer.approve is True else answer.approve)
        elif answer.reject:
            reviews.reject(review, by=by, reason=answer.reject)
        elif answer.send_back:
            reviews.send_back(review, by=by, guidance=answer.send_back)
        elif answer.happened is not None:
            reviews.settle(review, by=by, happened=answer.happened)
        else:
            reviews.resolve(review, by=by, output=answer.resolve)
