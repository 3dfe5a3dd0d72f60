"""What a tool, guard or hook knows about its run."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, cast

from pydantic import BaseModel
from pydantic_core import to_jsonable_python
from typing_extensions import TypeVar

from stepward.errors import NotFound
from stepward.models.encoding import dumps, loads
from stepward.models.runs import Job
from stepward.models.steps import Called

if TYPE_CHECKING:
    from stepward.flow.flow import Flow
    from stepward.flow.tools import Tool

InputT = TypeVar("InputT", default=Any)
DepsT = TypeVar("DepsT", default=None)
ResultT = TypeVar("ResultT")


class Context(Generic[InputT, DepsT]):
    def __init__(
        self,
        job: Job,
        input_type: type[BaseModel],
        deps: DepsT,
        succeeded: Callable[[], Iterable[Called]],
        idempotency_key: str,
    ) -> None:
        self._job = job
        self._input_type = input_type
        self._succeeded = succeeded
        self.deps = deps
        self.run_id = job.id
        self.root_id = job.root_id
        self.key = job.key or job.ticket
        self.tenant = job.tenant
        self.subject = job.subject
        self.caller = job.request.caller
        self.metadata = job.request.metadata
        self.rehearsal = job.mode != "live"
        # The same on every attempt at this call or hook, and different for any other.
        self.idempotency_key = idempotency_key

    @cached_property
    def input(self) -> InputT:
        return cast(InputT, self._input_type.model_validate_json(dumps(self._job.input)))

    def results(self, tool: "Tool[..., ResultT] | Flow[Any, ResultT]") -> list[ResultT]:
        """Every result that this tool has given, oldest first."""
        return [tool.restore(called.output) for called in self._calls(tool.name, {})]

    def result(self, tool: "Tool[..., ResultT] | Flow[Any, ResultT]", /, **arguments: Any) -> ResultT:
        """The newest result of the call with these arguments. Raises NotFound rather than guess."""
        calls = self._calls(tool.name, to_jsonable_python(arguments))
        if not calls:
            raise NotFound(f"{tool.name} has given no such result in this run. List it in after=.")
        if any(called.arguments != calls[0].arguments for called in calls):
            raise NotFound(
                f"{tool.name} was called with different arguments. "
                f"Say which call you mean, as in ctx.result({tool.name}, name=value)."
            )
        return tool.restore(calls[-1].output)

    def _calls(self, tool: str, arguments: dict[str, Any]) -> list[Called]:
        return [
            called
            for called in self._succeeded()
            if called.tool == tool
            and called.typed
            and all(called.arguments.get(name, ...) == value for name, value in arguments.items())
        ]


def copied(value: Any) -> Any:
    """Stored values are shared with the transcript, so authors' code gets its own."""
    return loads(dumps(value))
