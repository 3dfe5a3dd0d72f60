"""Performing tool calls without changing anything: a rehearsal. Only `LivePerformer` calls a write's body."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from pydantic import ValidationError

from stepward.controller import writes
from stepward.controller.calls import refusal, was_given
from stepward.controller.state import Call
from stepward.errors import DefinitionError, InvalidInput
from stepward.flow.arguments import unordered
from stepward.flow.context import Context
from stepward.flow.handoffs import Handoff
from stepward.flow.signals import Escalate, Refuse, Unavailable, heeded
from stepward.flow.tools import Tool, rehearsing
from stepward.models.encoding import MAX_RESULT, clean, faults, new_id
from stepward.models.runs import Status
from stepward.models.steps import Called, Delegated, Ended, Proposed, Stalled, Step
from stepward.workers.active import ActiveRun, LeaseLost
from stepward.workers.guards import Blocked, Guards, blocked, concern_of, patience, trace_of, wants_approval
from stepward.workers.usercode import Overdue, UserCode

Arguments = dict[str, Any]


class _BadArguments(Exception):
    pass


def _same(tool: Tool[..., Any] | Handoff, values: Arguments, arguments: Arguments) -> writes.Same:
    return lambda stored: stored == arguments or tool.parameters.mean(stored, values)


class Performer:
    def __init__(self, user: UserCode) -> None:
        self.user = user
        self.guards = Guards(user)

    async def read(self, run: ActiveRun, call: Call) -> list[Step]:
        def job() -> list[Step]:
            started = time.monotonic()
            values, arguments = self.validate(run, call)
            self.guards.require_route(run, call.name)
            self.check(run, call, values)
            output = self.stored(run, self.read_body(run, call, values))
            return [self.result(call, output, started, arguments=arguments)]

        return await self.attempt(run, call, job)

    def read_body(self, run: ActiveRun, call: Call, values: Arguments) -> Any:
        return heeded(self.user.finish(self.tool(run, call).body(self.context(run, call), values)))

    async def prepare(self, run: ActiveRun, call: Call) -> list[Step]:
        """Record the write as a proposal. The run ends there, unless there is a result to go on with."""

        def propose(values: Arguments, cleared: writes.Clearance) -> list[Step]:
            about: Arguments = {"call": call.index, "tool": call.name, "arguments": cleared.arguments}
            proposed = Proposed(**about, needs_approval=cleared.needs_approval)
            return [proposed, self.rehearse(run, call, values, cleared)]

        return await self.cleared(run, call, propose)

    def rehearse(self, run: ActiveRun, call: Call, values: Arguments, cleared: writes.Clearance) -> Step:
        rehearse = self.callbacks(run, call).get("rehearse")
        if rehearse is None:
            return Ended(status=Status.COMPLETED, reason="write_proposed")
        started = time.monotonic()
        output = self.stored(run, heeded(self.user.finish(rehearse(self.context(run, call), values))))
        return self.result(call, output, started, arguments=cleared.arguments, via="rehearsal")

    async def write(self, run: ActiveRun, call: Call) -> list[Step]:
        raise AssertionError("A rehearsal records no intent")

    async def reconcile(self, run: ActiveRun, call: Call) -> list[Step]:
        raise AssertionError("A rehearsal records no intent")

    async def delegate(self, run: ActiveRun, call: Call) -> list[Step]:
        handoff = run.flow.tools[call.name]
        assert isinstance(handoff, Handoff)

        def job() -> list[Step]:
            values, arguments = self.validate(run, call, to_store=True)
            same = _same(handoff, values, arguments)
            if run.flow.specs[call.name].writes and (repeat := writes.duplicate(run.state, call, same)):
                return [repeat]
            self.guards.require_permitted(run, call.name, writes.key(run.state, call))
            self.check(run, call, values)
            arguments = handoff.flow.contract.redaction.apply(arguments)
            return [Delegated(call=call.index, flow=call.name, child=new_id("run"), input=arguments)]

        return await self.attempt(run, call, job)

    async def cleared(
        self,
        run: ActiveRun,
        call: Call,
        then: Callable[[Arguments, writes.Clearance], list[Step]],
        above: Sequence[ActiveRun] = (),
    ) -> list[Step]:
        """Run a write's guards, and `then` if they all pass. `above` are its ancestors, the root first."""
        family = [*above, run]
        tool, ctx = self.tool(run, call), self.context(run, call)

        def job() -> list[Step]:
            assert tool.rules
            rules, callbacks = tool.rules, tool.rules.callbacks
            values, arguments = self.validate(run, call, to_store=True)
            same = _same(tool, values, arguments)
            if declined := writes.declined(run.state, call, same):
                return [declined]
            if not rules.repeatable and (repeat := writes.duplicate(run.state, call, same)):
                return [repeat]
            for parent, child in pairwise(family):
                self.guards.require_permitted(parent, child.flow.name, ctx.idempotency_key)
            self.guards.require_permitted(run, call.name, ctx.idempotency_key)
            self.check(run, call, values)
            approval, when, confirm = rules.approval, callbacks.get("when"), callbacks.get("confirm")
            question = self.user.finish(confirm(ctx, values)) if confirm else None
            if confirm and not (isinstance(question, str) and question.strip()):
                raise TypeError("confirm= must return the question, as text")
            needed = approval is not None and (
                when is None or wants_approval(self.user.finish(when(ctx, values)))
            )
            now = run.now()
            clearance = writes.Clearance(
                arguments=arguments,
                made_earlier=not rules.repeatable
                and writes.among(family[0].state.written_earlier, call, same),
                queue=approval.queue if approval else None,
                needs_approval=needed,
                approval_expires_at=approval.deadline(now) if approval else None,
                question=run.redact(question) if question else None,
                question_expires_at=now + run.flow.reply_within,
                retry_until=rules.idempotent_for and now + rules.idempotent_for,
                reconcile="reconcile" in callbacks,
            )
            return then(values, clearance)

        return await self.attempt(run, call, job)

    def tool(self, run: ActiveRun, call: Call) -> Tool[..., Any]:
        tool = run.flow.tools[call.name]
        assert isinstance(tool, Tool)
        return tool

    def callbacks(self, run: ActiveRun, call: Call) -> dict[str, Any]:
        rules = self.tool(run, call).rules
        return rules.callbacks if rules else {}

    def context(self, run: ActiveRun, call: Call) -> Context[Any, Any]:
        return run.context(writes.key(run.state, call))

    def validate(self, run: ActiveRun, call: Call, to_store: bool = False) -> tuple[Arguments, Arguments]:
        """With `to_store`, the JSON is what people will see and the call will be made from, later."""
        tool = run.flow.tools[call.name]
        # Arguments that a person has seen or given need no other source.
        seen = None if call.granted or call.intent else partial(was_given, run.state, call)
        try:
            values, arguments = tool.parameters.validate(call.arguments, seen)
            if isinstance(tool, Handoff):
                tool.check_identity(arguments, run.state.job.input)
            arguments = clean(arguments, "call")
        except ValidationError as error:
            raise _BadArguments(InvalidInput("Invalid arguments", faults(error))) from None
        except InvalidInput as error:
            raise _BadArguments(error) from None
        if not to_store or arguments == call.arguments:
            return values, arguments
        if call.granted and unordered(arguments) == unordered(call.arguments):
            return values, call.arguments  # As a person saw them.
        if not tool.parameters.mean(arguments, values):
            raise DefinitionError(
                f"{call.name}: its arguments change when they are stored and validated again, so the call "
                "would not be the one that was checked. Convert values in the body, not in their types."
            )
        return values, arguments

    def check(self, run: ActiveRun, call: Call, values: Arguments) -> None:
        if check := run.flow.tools[call.name].check:
            self.guards.require(check(self.context(run, call), values), check.function)

    def stored(self, run: ActiveRun, result: Any) -> Any:
        return run.flow.contract.redaction.apply(clean(result, "result", limit=MAX_RESULT, name_nan=True))

    def result(self, call: Call, output: Any, started: float, **details: Any) -> Called:
        about = {"call": call.index, "tool": call.name, "arguments": call.arguments} | details
        return Called(**about, output=output, seconds=round(time.monotonic() - started, 4))

    async def attempt(self, run: ActiveRun, call: Call, job: Callable[[], list[Step]]) -> list[Step]:
        """Run a job that changes nothing, so that any error means that nothing happened."""
        started = time.monotonic()
        rehearsing.set(run.state.job.mode != "live")
        try:
            steps = await self.user.run(job, run.flow.tools[call.name].timeout)
        except LeaseLost:
            raise
        except Exception as error:
            return self.explain(run, call, error, started)
        run.health.note(call.name, run.state.job.id, True)
        return steps

    def explain(self, run: ActiveRun, call: Call, error: Exception, started: float) -> list[Step]:
        refuse = partial(refusal, call, seconds=round(time.monotonic() - started, 4))
        match error:
            case _BadArguments():
                return [refuse("invalid_arguments", run.redact(error))]
            case Refuse():
                return [refuse("refused", run.redact(error) or "Refused.")]
            case Escalate():
                return [refuse("escalated", run.redact(error), retryable=False), concern_of(run, error)]
            case Blocked():
                return [blocked(run, error)]
            case Unavailable():
                delay = patience(run, error)
                return [run.stall(call.name, "tool_unavailable", str(error), delay, call=call.index)]
            case Overdue():
                message = f"{call.name} did not answer within {run.flow.tools[call.name].timeout:g} s."
                if call.timeouts:
                    return [refuse("timeout", message)]
                return [Stalled(source=call.name, reason="tool_timeout", message=message, call=call.index)]
        # An exception's text can hold anything, so the model learns only its type.
        summary = f"{call.name} failed with {type(error).__name__}."
        return [refuse("failed", summary, traceback=trace_of(run, error))]
