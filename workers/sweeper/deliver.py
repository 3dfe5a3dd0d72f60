"""Calling `on_outcome` and `on_escalate`: at least once, in order, and with a key that does not change."""

import asyncio
import logging
import queue
import traceback
from collections.abc import Callable
from functools import partial

from stepward.controller.state import State
from stepward.flow.context import Context
from stepward.models.encoding import plain
from stepward.models.runs import Status
from stepward.models.store import deliveries, runs
from stepward.models.store.deliveries import Delivery
from stepward.workers.active import redact
from stepward.workers.engine import Engine
from stepward.workers.outages import backoff

EVERY = 0.5
TIMEOUT = 30
# With backoff of up to an hour, this is two to three days.
ATTEMPTS = 80
_AT_ONCE = 100

log = logging.getLogger("stepward.worker")


class Courier:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        # Targets that are not hooks.
        self.senders: dict[str, Callable[[Delivery], None]] = {}
        self.in_flight = 0
        self.on_done: Callable[[], None] = lambda: None
        self._done: queue.SimpleQueue[tuple[Delivery, BaseException | None]] = queue.SimpleQueue()
        self._unrecorded: list[tuple[Delivery, BaseException | None]] = []

    def __call__(self) -> None:
        engine = self._engine
        self.record()
        with engine.database.read() as tx:
            if (
                engine.stopping
                or self.in_flight >= _AT_ONCE
                or not deliveries.any_due(tx, list(engine.flows))
            ):
                return
        with engine.database.write() as tx:
            taken = deliveries.take(tx, list(engine.flows), _AT_ONCE - self.in_flight, TIMEOUT + 10)
            conversations = runs.conversations(
                tx, [each.run_id for each in taken if each.target not in self.senders]
            )

        def send(delivery: Delivery) -> None:
            if delivery.target in self.senders:
                return self.senders[delivery.target](delivery)
            return self._call_hook(delivery, State.of(conversations[delivery.run_id]))

        for delivery in taken:
            self.in_flight += 1
            asyncio.run_coroutine_threadsafe(self._attempt(delivery, partial(send, delivery)), engine.loop)

    async def _attempt(self, delivery: Delivery, job: Callable[[], None]) -> None:
        try:
            await self._engine.user.run(job, TIMEOUT)
            self._done.put((delivery, None))
        except Exception as error:
            self._done.put((delivery, error))
        self.on_done()

    def _call_hook(self, delivery: Delivery, state: State) -> None:
        engine = self._engine
        flow = engine.flows[delivery.flow]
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
        with self._engine.database.write() as tx:
            deliveries.succeed(tx, [delivery.id for delivery, error in self._unrecorded if error is None])
            for delivery, error in self._unrecorded:
                if error:
                    text = redact(
                        self._engine.flows[delivery.flow], "".join(traceback.format_exception(error))
                    )
                    retry_in = backoff(delivery.attempts, most=3600) if delivery.attempts < ATTEMPTS else None
                    deliveries.fail(tx, delivery.id, plain(text) or "", retry_in)
                    message = f"{delivery.target} failed with {type(error).__name__}"
                    log.warning(message, extra={"run_id": delivery.run_id})
        self.in_flight -= len(self._unrecorded)
        self._unrecorded = []
