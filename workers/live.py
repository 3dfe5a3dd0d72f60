"""The performer that changes things. Fencing protects rows, not payments, so this is careful beyond it."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal

from stepward.controller import writes
from stepward.controller.state import Call, State
from stepward.flow.flow import Flow
from stepward.flow.signals import Escalate, Refuse, Unavailable, heeded
from stepward.models.encoding import digest
from stepward.models.steps import Doubted, Stalled, Step
from stepward.models.store import leases, ledger, runs
from stepward.models.store.database import Database
from stepward.workers.active import ActiveRun, LeaseLost
from stepward.workers.guards import trace_of
from stepward.workers.outages import backoff
from stepward.workers.performer import Performer
from stepward.workers.usercode import Overdue, UserCode

# Another run's write is usually over in a moment, which is less than a trip through the queue.
_PATIENCE = (0.02, 0.05, 0.1, 0.2)


class LivePerformer(Performer):
    def __init__(self, user: UserCode, database: Database, flows: Mapping[str, Flow[Any, Any]]) -> None:
        super().__init__(user)
        self._flows = flows
        self._database = database

    async def prepare(self, run: ActiveRun, call: Call) -> list[Step]:
        above = await asyncio.to_thread(self._above, run) if run.state.job.ancestors else []
        if above is None:
            message = "This worker lacks a flow above this one, whose guards must allow the write."
            return [run.stall(call.name, "guard_unavailable", message)]
        written_before: bool | None = False
        if run.state.job.subject or run.state.job.ticket:
            for pause in (0, *_PATIENCE):
                await asyncio.sleep(pause)
                if (written_before := await asyncio.to_thread(self._take_turn, run, call)) is not None:
                    break
        if written_before is None:
            message = "Another run is writing for the same subject, or has a write of unknown outcome."
            retry_in = backoff(0) + min(
                30, (run.now() - run.state.stalls[0].at) / 10 if run.state.stalls else 0
            )
            return [
                Stalled(
                    source=call.name,
                    reason="subject_busy",
                    message=message,
                    retry_in=retry_in,
                    attempted=False,
                )
            ]
        return await self.cleared(
            run, call, lambda _, cleared: [writes.clear(run.state, call, cleared, written_before)], above
        )

    def _above(self, run: ActiveRun) -> list[ActiveRun] | None:
        """The run's ancestors, for their guards. None if this worker does not have their code."""
        ancestors = run.state.job.ancestors
        with self._database.read() as tx:
            stored = runs.conversations(tx, ancestors)
        if len(stored) < len(ancestors):  # They have been erased, and this run with them.
            raise LeaseLost
        states = [State.of(stored[id]) for id in ancestors]
        if any(state.job.flow not in self._flows for state in states):
            return None
        return [replace(run, flow=self._flows[state.job.flow], state=state) for state in states]

    def _take_turn(self, run: ActiveRun, call: Call) -> bool | None:
        """None if it is another run's turn, or else whether the ledger has this write for the ticket."""
        job = run.state.job
        # A child is stored under its parent's subject, but its own contract says whose money it touches.
        whose = (job.ancestors and run.flow.contract.subject_of(job.input)) or job.subject
        subject = digest([job.tenant, whose] if whose else [job.tenant, job.root_flow, job.ticket])
        with self._database.write(by_index=True) as tx:
            if not leases.hold_subject(tx, job.id, run.lease.fence, subject):
                return None
            return ledger.written_by_another_run(tx, job, call.name)

    async def write(self, run: ActiveRun, call: Call) -> list[Step]:
        started = time.monotonic()
        intent = call.intent
        rules = self.tool(run, call).rules
        assert intent and rules
        # Today's code may have taken back its promise about the key.
        retry_until = (intent.retry_until or 0) if rules.idempotent_for else 0

        def in_time() -> None:
            run.lease.check()
            if call.attempts > 1 and run.now() >= retry_until:
                raise Overdue  # The provider has forgotten the key, so this would be a second write.

        def job() -> Any:
            values, _ = self.validate(run, call)
            ctx = self.context(run, call)
            in_time()
            result = heeded(self.user.finish(self.tool(run, call).body(ctx, values), in_time))
            return self._applied(run, call, result, started)

        try:
            step = await self.user.run(job, self.tool(run, call).timeout)
        except LeaseLost:
            raise
        except Exception as error:
            # On a retry, "nothing happened" speaks only for the retry.
            if isinstance(error, Refuse | Escalate | Unavailable) and call.attempts == 1:
                return self.explain(run, call, error, started)
            return [self._doubt(run, call, "timeout" if isinstance(error, Overdue) else "error", error)]
        run.health.note(call.name, run.state.job.id, True)
        return [step]

    async def reconcile(self, run: ActiveRun, call: Call) -> list[Step]:
        """Can only confirm: a frozen worker's call may still land after a look that found nothing."""
        started = time.monotonic()

        def job() -> Step:
            values, _ = self.validate(run, call)
            found = self.user.finish(self.callbacks(run, call)["reconcile"](self.context(run, call), values))
            if isinstance(heeded(found), Iterator):  # An empty one is true.
                found = list(found)
            if not found:
                message = "reconcile found no sign of it."
                return Doubted(call=call.index, tool=call.name, cause="unconfirmed", message=message)
            return self._applied(run, call, found, started, via="reconcile", typed=found is not True)

        try:
            return [await self.user.run(job, self.tool(run, call).timeout)]
        except Exception as error:
            return [self._doubt(run, call, "unconfirmed", error)]

    def _applied(self, run: ActiveRun, call: Call, result: Any, started: float, **details: Any) -> Step:
        try:
            return self.result(call, self.stored(run, result), started, **details)
        except Exception as error:  # It happened, whatever it returned.
            note = f"This was applied, but its result cannot be stored. {run.redact(error)}"
            return self.result(call, note, started, **details | {"typed": False})

    def _doubt(
        self, run: ActiveRun, call: Call, cause: Literal["timeout", "error", "unconfirmed"], error: Exception
    ) -> Doubted:
        if isinstance(error, Overdue):
            return Doubted(call=call.index, tool=call.name, cause=cause, message="It did not answer in time.")
        message = f"It raised {type(error).__name__}."
        return Doubted(
            call=call.index, tool=call.name, cause=cause, message=message, traceback=trace_of(run, error)
        )
