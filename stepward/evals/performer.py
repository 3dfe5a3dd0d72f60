"""Tool calls whose results come from a case. Guards run for real, and a write's body is never touched."""

import asyncio
import time
from collections.abc import Mapping
from typing import Any

from stepward.controller import writes
from stepward.controller.decide import WAIT_LIMIT
from stepward.controller.state import Call
from stepward.evals.trial import Play
from stepward.flow.handoffs import Handoff
from stepward.flow.signals import Escalate, Refuse, Unavailable
from stepward.models.encoding import dumps
from stepward.models.steps import Called, Delegated, Doubted, Intent, Proposed, Stalled, Step
from stepward.workers.active import ActiveRun
from stepward.workers.performer import Arguments, Performer
from stepward.workers.usercode import Overdue, UserCode


class SimulatedFault(Exception):
    pass


class CasePerformer(Performer):
    def __init__(self, user: UserCode, plays: Mapping[str, Play], *, typed: bool) -> None:
        """With `typed`, results pass through the tool's return type, which fills in its defaults."""
        super().__init__(user)
        self._plays = plays
        self._typed = typed

    def _play(self, run: ActiveRun) -> Play:
        return self._plays[run.state.job.root_id]

    def _has_entry(self, run: ActiveRun, call: Call) -> bool:
        return call.name in self._play(run).case.tools

    def _reach(self, run: ActiveRun, call: Call) -> None:
        self._play(run).reached.add((run.state.job.id, call.index))

    def _act(self, run: ActiveRun, call: Call) -> Any:
        """Return or raise what the case says."""
        play, key = self._play(run), (run.state.job.id, call.index)
        arguments = call.intent.arguments if call.intent else self.validate(run, call)[1]
        # A read that times out is tried once more, and one entry speaks for both tries.
        if call.timeouts and key in play.faulted:
            raise Overdue
        entry, repeats = play.entry(call.name, arguments, run.flow.tools[call.name].parameters.schema)
        if entry is None:
            play.problems.append(f"tools.{call.name} has no entry for the call with {dumps(arguments)}")
            raise SimulatedFault("The case has no result for this call.")
        if entry.kind == "returns":
            tool = run.flow.tools[call.name]
            kind = tool.flow if isinstance(tool, Handoff) else tool
            return kind.restore(entry.returns) if self._typed else entry.returns
        if entry.refuse is not None:
            raise Refuse(entry.refuse)
        if entry.escalate is not None:
            raise Escalate(entry.escalate, code=entry.code, flag=entry.flag)
        play.faulted.add(key)
        if entry.fault == "unavailable":
            raise Unavailable("The case has it down.", retry_in=WAIT_LIMIT + 1 if repeats else 0)
        raise Overdue if entry.fault == "timeout" else SimulatedFault("The case asked for this fault.")

    def _given(self, run: ActiveRun, call: Call, **details: Any) -> Called:
        output = self.stored(run, self._act(run, call))
        return self.result(call, output, time.monotonic(), **{"via": "rehearsal"} | details)

    def read_body(self, run: ActiveRun, call: Call, values: Arguments) -> Any:
        self._reach(run, call)
        return self._act(run, call) if self._has_entry(run, call) else super().read_body(run, call, values)

    async def read(self, run: ActiveRun, call: Call) -> list[Step]:
        if not self._has_entry(run, call):
            return await super().read(run, call)
        # Parallel calls take a tool's entries in the model's order, and not in that of their threads.
        async with self._play(run).in_order:
            return await super().read(run, call)

    def explain(self, run: ActiveRun, call: Call, error: Exception, started: float) -> list[Step]:
        """How other cases fare with the same tool says nothing about a fault that this one asked for."""
        steps = super().explain(run, call, error, started)
        if (run.state.job.id, call.index) not in self._play(run).faulted:
            return steps
        return [s.model_copy(update={"alone": False}) if isinstance(s, Stalled) else s for s in steps]

    async def prepare(self, run: ActiveRun, call: Call) -> list[Step]:
        if run.state.job.mode == "rehearsal":
            return await super().prepare(run, call)

        def then(values: Arguments, cleared: writes.Clearance) -> list[Step]:
            step = writes.clear(run.state, call, cleared, False)
            if not isinstance(step, Intent):
                return [step]
            self._reach(run, call)
            if self._has_entry(run, call):
                return [step]
            proposed = Proposed(call=call.index, tool=call.name, arguments=cleared.arguments)
            return [proposed, self.rehearse(run, call, values, cleared)]

        return await self.cleared(run, call, then)

    def rehearse(self, run: ActiveRun, call: Call, values: Arguments, cleared: writes.Clearance) -> Step:
        if self._has_entry(run, call):
            return self._given(run, call, arguments=cleared.arguments)
        return super().rehearse(run, call, values, cleared)

    async def write(self, run: ActiveRun, call: Call) -> list[Step]:
        try:
            return [await asyncio.to_thread(self._given, run, call)]
        except Exception as error:
            # On a retry, "nothing happened" speaks only for the retry.
            if isinstance(error, Refuse | Escalate | Unavailable) and call.attempts == 1:
                return self.explain(run, call, error, time.monotonic())
            return [
                Doubted(
                    call=call.index,
                    tool=call.name,
                    cause="timeout" if isinstance(error, Overdue) else "error",
                )
            ]

    async def reconcile(self, run: ActiveRun, call: Call) -> list[Step]:
        try:
            return [await asyncio.to_thread(self._given, run, call, via="reconcile")]
        except Exception:
            return [Doubted(call=call.index, tool=call.name, cause="unconfirmed")]

    async def delegate(self, run: ActiveRun, call: Call) -> list[Step]:
        steps = await super().delegate(run, call)
        if not isinstance(steps[0], Delegated):
            return steps
        self._reach(run, call)
        if not self._has_entry(run, call):
            return steps
        arguments = steps[0].input
        return await self.attempt(run, call, lambda: [self._given(run, call, arguments=arguments)])
