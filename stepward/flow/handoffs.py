"""A flow as a tool of another flow."""

import inspect
from typing import TYPE_CHECKING, Any

from stepward.errors import InvalidInput
from stepward.flow.arguments import Parameters
from stepward.flow.callbacks import Callback
from stepward.flow.schema import for_gemini
from stepward.flow.tools import After, Function, check_tool_name, groups_in
from stepward.models.release import ToolSpec

if TYPE_CHECKING:
    from stepward.flow.flow import Flow


class Handoff:
    timeout = 30.0  # For its check. The child's time comes out of the budget.
    rules = None

    def __init__(self, flow: "Flow[Any, Any]", after: After = (), check: Function | None = None) -> None:
        self.flow = flow
        self.name = flow.name
        check_tool_name(self.name)
        self.after = groups_in(after, f"{flow.name}: after=")
        self.parameters = Parameters(flow.contract.input_model)
        self.check = check and Callback.of(check, self.parameters.names, f"{flow.name}: check=")

    def spec(self) -> ToolSpec:
        doc = inspect.cleandoc(self.flow.contract.input_model.__doc__ or "")
        return ToolSpec(
            name=self.name,
            kind="flow",
            description=self.flow.description or doc or f"Hand a task to the {self.name} agent.",
            parameters=for_gemini(self.parameters.schema),
            writes=any(spec.writes for spec in self.flow.specs.values()),
            after=self.after,
        )

    def check_identity(self, arguments: dict[str, Any], parent_input: dict[str, Any]) -> None:
        """The child's tools trust its input, so the model may not point it at somebody else's account."""
        if name := self.flow.contract.interface.other_identity(arguments, parent_input):
            raise InvalidInput("Invalid arguments", {name: f"must be the {name} of this run's input"})


def handoff(flow: "Flow[Any, Any]", *, after: After = (), check: Function | None = None) -> Handoff:
    """Give a flow that is used as a tool the prerequisites or the check that a tool can have."""
    return Handoff(flow, after, check)
