"""Calling hooks and sending webhooks: at least once, in order, and with a key that does not change."""

import asyncio
import logging
import queue
import traceback
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from stepward.controller.state import State
from stepward.flow.context import Context
from stepward.models.encoding import plain
from stepward.models.runs import Job, Status
from stepward.models.steps import Step
from stepward.models.store import deliveries, runs
from stepward.models.store.deliveries import Delivery
from stepward.workers.active import redact
from stepward.workers.engine import Engine
from stepward.workers.outages import backoff

EVERY = 0.5
TIMEOUT = 30
# With backoff of up to an hour, this is about two days.
ATTEMPTS = 80
_LONGEST_PAUSE = 3600
_HOOKS = ("on_outcome", "on_escalate")
# For each target, so that an endpoint that hangs holds up no other.
_AT_ONCE = 100

log = logging.getLogger("stepward.worker")


class Undelivered(Exception):
    """A failure whose message says it all, and is safe to store and to log."""

    def __init__(self, message: str, retry_in: float | None = None) -> None:
        super().__init__(message)
        self.retry_in = retry_in


class Courier:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        # Targets that are not hooks. They run on the engine's loop, and end within TIMEOUT.
        self.senders: dict[str, Callable[[Delivery], Awaitable[None]]] = {}
        self.on_done: Callable[[], None] = lambda: None
        self.in_flight = 0
        self._busy: Counter[str] = Counter()
        self._done: queue.SimpleQueue[tuple[Delivery, Exception | None]] = queue.SimpleQueue()
        self._unrecorded: list[tuple[Delivery, Exception | None]] = []

    def __call__(self) -> None:
        self.record()
        engine, flows = self._engine, list(self._engine.flows)
        # A worker with no webhook leaves webhooks to those that have one.
        targets = [each for each in (*_HOOKS, *self.senders) if self._busy[each] < _AT_ONCE]
        if engine.stopping or not targets:
            return
        with engine.database.read() as tx:
            if not deliveries.any_due(tx, flows, targets):
                return
        with engine.database.write() as tx:
            taken = [
                delivery
                for target in targets
                for delivery in deliveries.take(
                    tx, flows, [target], _AT_ONCE - self._busy[target], TIMEOUT + 10
                )
            ]
            hooked = [each.run_id for each in taken if each.target in _HOOKS]
            conversations = runs.conversations(tx, hooked) if hooked else {}
        for delivery in taken:
            self.in_flight += 1
            self._busy[delivery.target] += 1
            attempt = self._attempt(delivery, conversations.get(delivery.run_id, []))
            asyncio.run_coroutine_threadsafe(attempt, engine.loop)

    async def _attempt(self, delivery: Delivery, conversation: Sequence[tuple[Job, list[Step]]]) -> None:
        try:
            if delivery.target in self.senders:
                await self.senders[delivery.target](delivery)
            else:
                await self._engine.user.run(partial(self._call_hook, delivery, conversation), TIMEOUT)
            self._done.put((delivery, None))
        except Exception as error:
            self._done.put((delivery, error))
        self.on_done()

    def _call_hook(self, delivery: Delivery, conversation: Sequence[tuple[Job, list[Step]]]) -> None:
        engine = self._engine
        flow = engine.flows[delivery.flow]
        if delivery.target not in flow.hooks:
            raise Undelivered(f"The flow {flow.name} has no {delivery.target} in this worker's code")
        state = State.of(conversation)
        ctx = Context(
            state.job, flow.contract.input_model, engine.deps[flow.name], state.succeeded, delivery.id
        )
        outcome = delivery.outcome
        if outcome.status is Status.COMPLETED:
            outcome = outcome.model_copy(update={"output": flow.restore(outcome.output)})
        hook = flow.hooks[delivery.target]
        engine.user.finish(hook(ctx, outcome if delivery.target == "on_outcome" else delivery.review))

    def record(self) -> None:
        while not self._done.empty():
            self._unrecorded.append(self._done.get())
        if not self._unrecorded:
            return
        failures = [
            self._failure(delivery, error) for delivery, error in self._unrecorded if error is not None
        ]
        with self._engine.database.write() as tx:
            deliveries.succeed(tx, [delivery.id for delivery, error in self._unrecorded if error is None])
            for failure in failures:
                deliveries.fail(tx, *failure)
        self._busy.subtract(delivery.target for delivery, _ in self._unrecorded)
        self.in_flight -= len(self._unrecorded)
        self._unrecorded = []

    def _failure(self, delivery: Delivery, error: Exception) -> tuple[str, str, float | None]:
        """The id, the error to store, and the seconds until the next attempt if there is to be one."""
        pause = backoff(delivery.attempts, most=_LONGEST_PAUSE)
        if isinstance(error, Undelivered):
            text = logged = str(error)
            pause = max(pause, min(error.retry_in or 0, _LONGEST_PAUSE))
        else:
            text = redact(self._engine.flows[delivery.flow], "".join(traceback.format_exception(error)))
            logged = type(error).__name__
        again = delivery.attempts < ATTEMPTS
        verb = "failed" if again else "was given up"
        log.warning("%s %s: %s", delivery.target, verb, logged, extra={"run_id": delivery.run_id})
        return delivery.id, plain(text) or "", pause if again else None
