"""Routes: what the router may choose, and what each choice forces."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from stepward.errors import DefinitionError
from stepward.flow.callbacks import expect
from stepward.flow.contract import check_name
from stepward.flow.tools import AnyOf, Function, Named, groups_in, names_in
from stepward.models.release import SKIPPED, UNSUPPORTED, UNSURE, RouteSpec, ToolSpec


@dataclass(frozen=True)
class Route:
    """One kind of request.

    `phases` are forced in order, and each is a tool or a list of tools. `tools` are left to the model.
    `escalate` sends the run straight to a person. `allow(ctx)` says whether this caller may take the route.
    `flag` is a safety flag to raise. `input_suffices` states that a forced write needs no read before it.
    """

    name: str
    description: str
    _: KW_ONLY
    phases: Sequence[Named | AnyOf | Sequence[Named]] = ()
    tools: Sequence[Named] = ()
    escalate: bool = False
    flag: str | None = None
    allow: Function | None = None
    input_suffices: bool = False

    def __post_init__(self) -> None:
        check_name(self.name, "route")
        if self.name in (UNSURE, UNSUPPORTED, SKIPPED):
            raise DefinitionError(f"The route {self.name} always exists. Give yours another name.")
        if not self.description.strip():
            raise DefinitionError(f"The route {self.name} needs a description: the router chooses by it")
        if self.escalate and (self.phases or self.tools):
            raise DefinitionError(f"The route {self.name} goes straight to a person, so it can have no tools")
        expect(self.allow, f"{self.name}: allow=", "ctx")

    def spec(self, known: Mapping[str, ToolSpec]) -> RouteSpec:
        phases = groups_in(self.phases, f"{self.name}: phases=")
        tools = names_in(groups_in(self.tools, f"{self.name}: tools="))
        for name in (*names_in(phases), *tools):
            if name not in known:
                raise DefinitionError(f"The route {self.name} uses {name}, which is not in the flow's tools")
        earlier: set[str] = set()
        for phase in phases:
            if not phase:
                raise DefinitionError(f"The route {self.name} has an empty phase")
            for name in phase:
                self._reachable(known[name], earlier)
                if known[name].writes and not self.input_suffices and all(known[n].writes for n in earlier):
                    raise DefinitionError(
                        f"The route {self.name} forces {name} with no read before it, so the model would "
                        "have to invent its arguments. Add a read, or input_suffices=True if the input "
                        "holds them."
                    )
            earlier.update(phase)
        for name in tools:
            self._reachable(known[name], earlier | set(tools))
            if phases and known[name].writes:
                raise DefinitionError(
                    f"The route {self.name} offers no write after its phases. Put {name} in one of them."
                )
        return RouteSpec(
            name=self.name,
            description=self.description,
            tools=tools,
            phases=phases,
            escalate=self.escalate,
            flag=self.flag,
        )

    def _reachable(self, tool: ToolSpec, before: set[str]) -> None:
        for group in tool.after:
            if before.isdisjoint(group):
                raise DefinitionError(
                    f"In the route {self.name}, {tool.name} can never run: "
                    f"it comes after {' or '.join(group)}, which the route does not offer before it"
                )
