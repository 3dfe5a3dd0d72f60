"""The guards around a whole run: who may start it, and what may end it."""

import traceback
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from stepward.controller.decide import WAIT_LIMIT
from stepward.controller.effects import Judge
from stepward.controller.endings import ask
from stepward.errors import InvalidInput
from stepward.flow.callbacks import name_of
from stepward.flow.routes import Route
from stepward.flow.signals import Escalate, Refuse, Unavailable, heeded
from stepward.flow.tools import rehearsing
from stepward.models.encoding import clean, faults
from stepward.models.release import RouteSpec
from stepward.models.reviews import Kind
from stepward.models.runs import Status
from stepward.models.steps import Authorized, Concern, Ended, Feedback, Step
from stepward.workers.active import ActiveRun
from stepward.workers.usercode import Overdue, UserCode

GUARD_TIMEOUT = 30
_PLUMBING = ("stepward.workers.", "stepward.flow.", "concurrent.futures.", "asyncio.")


class Blocked(Exception):
    """`authorize=` said no, or a route's `allow=` has since."""


def trace_of(run: ActiveRun, error: BaseException) -> str:
    """From the author's first frame, if there is one: a dozen of ours would bury it."""
    start = error.__traceback__
    while start and start.tb_frame.f_globals.get("__name__", "").startswith(_PLUMBING):
        start = start.tb_next
    return run.redact("".join(traceback.format_exception(type(error), error, start or error.__traceback__)))


def concern_of(run: ActiveRun, signal: Escalate) -> Concern:
    return Concern(reason=signal.code, message=run.redact(signal), flag=signal.flag)


def patience(run: ActiveRun, signal: Unavailable) -> float | None:
    """The delay that was asked for, with a floor that rises, so that `retry_in=0` cannot spin."""
    if signal.retry_in is None:
        return None
    floor = min(60, 0.01 * 2.0 ** min(len(run.state.stalls), 20))
    return min(max(floor, signal.retry_in), WAIT_LIMIT)


class Guards:
    def __init__(self, user: UserCode) -> None:
        self._user = user

    def require(self, verdict: Any, guard: object) -> None:
        """A guard allows only by returning None or True."""
        verdict = heeded(self._user.finish(verdict))
        if verdict is not None and verdict is not True:
            who = name_of(guard).replace("<lambda>", "A guard")
            raise Refuse(verdict if isinstance(verdict, str) and verdict else f"{who} did not allow this.")

    def require_authorized(self, run: ActiveRun, key: str = "") -> None:
        if run.flow.authorize:
            try:
                self.require(run.flow.authorize(run.context(key)), run.flow.authorize)
            except Refuse as refusal:
                raise Blocked(str(refusal)) from None

    def require_permitted(self, run: ActiveRun, tool: str, key: str) -> None:
        """Ask again before a write or a handoff: a review can outlast the caller's permissions."""
        self.require_authorized(run, key)
        self.require_route(run, tool)

    def require_route(self, run: ActiveRun, tool: str) -> None:
        """By today's routes, since an older release may offer the tool to everyone."""
        routes = run.flow.restricted.get(tool)
        if routes and not any(self._allows(run, each) for each in routes):
            raise Blocked(f"This caller may take no route that offers {tool}.")

    def _allows(self, run: ActiveRun, route: Route) -> bool:
        try:
            if route.allow:
                self.require(route.allow(run.context()), route.allow)
        except Refuse:
            return False
        return True

    async def _guarded(self, run: ActiveRun, source: str, job: Callable[[], Step]) -> Step:
        rehearsing.set(run.state.job.mode != "live")
        try:
            step = await self._user.run(job, GUARD_TIMEOUT)
        except Blocked as refusal:
            return blocked(run, refusal)
        except Escalate as signal:
            return concern_of(run, signal)
        except Unavailable as signal:
            return run.stall(source, "guard_unavailable", str(signal), patience(run, signal))
        except Overdue:
            return run.stall(source, "guard_timeout", f"{source} took over {GUARD_TIMEOUT} s.")
        except Exception as error:
            message = f"{source} raised {type(error).__name__}."
            return Concern(reason="guard_failed", message=message, traceback=trace_of(run, error))
        run.health.note(source, run.state.job.id, True)
        return step

    async def authorize(self, run: ActiveRun) -> Step:
        def permitted(spec: RouteSpec) -> bool:
            # A route that today's code lacks has no `allow` to ask, so it stays only if it leads to a person.
            route = run.flow.routes.get(spec.name)
            return self._allows(run, route) if route else spec.escalate

        def job() -> Step:
            try:
                run.context().input  # noqa: B018
            except ValidationError as error:
                message = run.redact(InvalidInput("The input is not valid", faults(error)))
                return Ended(status=Status.FAILED, reason="invalid_input", message=message)
            self.require_authorized(run)
            return Authorized(routes=tuple(spec.name for spec in run.release.routes if permitted(spec)))

        return await self._guarded(run, f"{run.flow.name}.authorize", job)

    async def judge(self, run: ActiveRun, effect: Judge) -> Step:
        flow, ctx = run.flow, run.context()

        def job() -> Step:
            try:
                answer = flow.contract.output_model.model_validate_json(effect.text)
                output = clean(answer.model_dump(mode="json", by_alias=True, round_trip=True), "output")
            except (ValidationError, InvalidInput) as error:
                problem = error if isinstance(error, InvalidInput) else InvalidInput("Faults", faults(error))
                if effect.reason:
                    message = f"The reviewer's output is not valid. {run.redact(problem)}"
                    return Concern(reason="invalid_output", message=message)
                message = f"Your answer must be JSON under the schema. {run.redact(problem)}"
                return Feedback(reason="invalid_output", message=message)
            output = flow.contract.redaction.apply(output)
            if effect.reason:
                return Ended(status=Status.COMPLETED, reason=effect.reason, output=output)
            try:
                for check in flow.checks:
                    self.require(check(ctx, answer), check)
            except Refuse as refusal:
                return Feedback(
                    reason="check_failed", message=f"Your answer was not sent: {run.redact(refusal)}"
                )
            approval = flow.approval
            if approval and (
                approval.when is None or wants_approval(self._user.finish(approval.when(ctx, answer)))
            ):
                details = {
                    "queue": approval.queue,
                    "expires_at": approval.deadline(run.now()),
                    "draft": output,
                }
                return ask(
                    run.state,
                    Kind.ANSWER_APPROVAL,
                    "answer_approval",
                    "The answer needs approval.",
                    **details,
                )
            return Ended(status=Status.COMPLETED, output=output)

        return await self._guarded(run, f"{flow.name}.checks", job)


def blocked(run: ActiveRun, refusal: Blocked) -> Ended:
    return Ended(status=Status.BLOCKED, reason="not_authorized", message=run.redact(refusal))


def wants_approval(verdict: object) -> bool:
    """A `when=` that forgets to return must not wave a call through."""
    return verdict is None or bool(verdict)
