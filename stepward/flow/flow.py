"""A flow: a contract, a prompt, and the tools and rules around them."""

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from pydantic import ValidationError

from stepward.errors import DefinitionError
from stepward.flow.callbacks import expect, name_of
from stepward.flow.contract import Contract
from stepward.flow.handoffs import Handoff
from stepward.flow.routes import Route
from stepward.flow.schema import for_gemini
from stepward.flow.tools import Approval, Duration, Function, Tool, names_in, seconds
from stepward.models.encoding import dumps, faults
from stepward.models.release import Budget, Interface, ModelSettings, Release

InputT = TypeVar("InputT")
OutputT = TypeVar("OutputT")

CUSTOMER_WAIT = timedelta(days=3)


class Flow(Generic[InputT, OutputT]):
    """A flow that cannot work raises DefinitionError here, where it is defined."""

    def __init__(
        self,
        contract: Contract[InputT, OutputT],
        *,
        model: str = "gemini-3.8-flash",
        prompt: str | Path,
        tools: Sequence["Tool[..., Any] | Flow[Any, Any] | Handoff"] = (),
        routes: Sequence[Route] = (),
        budget: Budget | None = None,
        settings: ModelSettings | dict[str, Any] | None = None,
        version: str | None = None,
        description: str | None = None,
        authorize: Function | None = None,
        checks: Sequence[Function] = (),
        approval: Approval | None = None,
        ask: bool = False,
        reply_within: Duration = CUSTOMER_WAIT,
        on_escalate: Function | None = None,
        on_outcome: Function | None = None,
        lifespan: Callable[[], Any] | None = None,
    ) -> None:
        self._given = {name: value for name, value in locals().items() if name not in ("self", "contract")}
        if not isinstance(contract, Contract):
            raise DefinitionError(f"A Flow starts with its Contract, not with {contract!r}")
        self.contract = contract
        self.name = contract.name
        self._check_types(budget=Budget, approval=Approval, tools=Sequence, routes=Sequence, checks=Sequence)
        self._check_types(model=str, version=str)
        self._check_lifespan(lifespan)
        self.model = model.removeprefix("models/")
        self.prompt = self._read(prompt)
        self.budget = budget or Budget()
        try:
            self.settings = ModelSettings.model_validate(settings or {})
        except ValidationError as error:
            raise DefinitionError(f"{self.name}: settings= is not valid: {faults(error)}") from None
        self.version = version
        self.description = description
        self.authorize = authorize
        self.checks = tuple(checks)
        self.approval = approval
        self.ask = ask
        self.reply_within = seconds(reply_within, f"{self.name}: reply_within=")
        self.lifespan = lifespan
        hooks = {"on_escalate": on_escalate, "on_outcome": on_outcome}
        self.hooks = {name: hook for name, hook in hooks.items() if hook}

        expect(authorize, f"{self.name}: authorize=", "ctx")
        expect(on_escalate, f"{self.name}: on_escalate=", "ctx", "review")
        expect(on_outcome, f"{self.name}: on_outcome=", "ctx", "outcome")
        expect(approval.when if approval else None, f"{self.name}: when=", "ctx", "answer")
        for check in self.checks:
            expect(check, f"{self.name}: the check {name_of(check)}", "ctx", "answer")

        self.tools: dict[str, Tool[..., Any] | Handoff] = self._by_name("tools", map(_as_tool, tools))
        self.specs = {name: tool.spec() for name, tool in self.tools.items()}
        self._check_prerequisites()
        if not all(isinstance(route, Route) for route in routes):
            raise DefinitionError(f"{self.name}: routes= takes a list of Route objects")
        self.routes: dict[str, Route] = self._by_name("routes", iter(routes))
        self._route_specs = tuple(route.spec(self.specs) for route in routes)
        # The tools that not every caller may use, with the routes that offer each.
        self.restricted: dict[str, list[Route]] = {}
        for name, spec in self.specs.items():
            offering = [route for route in routes if name in names_in([route.tools, route.phases])]
            if routes and spec.writes and not offering:
                raise DefinitionError(f"{self.name}: no route offers {name}, so it could never run")
            if offering and all(route.allow for route in offering):
                self.restricted[name] = offering

    def __repr__(self) -> str:
        return f"<Flow {self.name}>"

    def _check_types(self, **kinds: type) -> None:
        for name, kind in kinds.items():
            given = self._given[name]
            if not isinstance(given, kind) and (given is not None or kind is Sequence):
                wanted = "list" if kind is Sequence else kind.__name__
                raise DefinitionError(f"{self.name}: {name}= must be of type {wanted}, not {given!r}")

    def _check_lifespan(self, lifespan: Any) -> None:
        try:
            if lifespan is not None:
                with suppress(ValueError):  # Some built-in functions have no signature.
                    inspect.signature(lifespan).bind()
        except TypeError:
            raise DefinitionError(
                f"{self.name}: lifespan= takes a function of no arguments, which each worker calls. "
                "Give `connect`, not `connect()`."
            ) from None

    def _read(self, prompt: str | Path) -> str:
        if isinstance(prompt, str) and re.fullmatch(r"\S+\.(md|txt)", prompt):
            raise DefinitionError(
                f"{self.name}: the model's whole prompt would be the text {prompt!r}. "
                "To read that file, give a pathlib.Path."
            )
        try:
            text = prompt.read_text("utf-8-sig") if isinstance(prompt, Path) else prompt
        except (OSError, UnicodeError) as error:
            raise DefinitionError(
                f"{self.name}: the prompt {prompt} cannot be read as UTF-8: {error}"
            ) from None
        if not text.strip():
            raise DefinitionError(f"{self.name}: the prompt is empty")
        return text.strip()

    def _by_name(self, what: str, items: Iterator[Any]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for item in items:
            if item.name in found:
                raise DefinitionError(f"{self.name} has two {what} named {item.name}")
            found[item.name] = item
        return found

    def _check_prerequisites(self) -> None:
        for name, tool in self.tools.items():
            for needed in names_in(tool.after):
                if needed not in self.tools:
                    raise DefinitionError(f"{self.name}: {name} comes after {needed}, which is not in tools=")
        stuck = dict(self.tools)
        before = None
        while before != len(stuck):
            before = len(stuck)
            for name, tool in list(stuck.items()):
                if all(any(needed not in stuck for needed in group) for group in tool.after):
                    del stuck[name]
        if stuck:
            raise DefinitionError(f"{self.name}: the prerequisites of {', '.join(stuck)} form a cycle")

    def replace(self, **changes: Any) -> "Flow[InputT, OutputT]":
        """The same flow with some arguments changed."""
        return Flow(self.contract, **self._given | changes)

    def family(self) -> Iterator["Flow[Any, Any]"]:
        """This flow, and every flow that it hands work to."""
        yield self
        for tool in self.tools.values():
            if isinstance(tool, Handoff):
                yield from tool.flow.family()

    def restore(self, stored: Any) -> OutputT:
        return cast(OutputT, self.contract.output_model.model_validate_json(dumps(stored)))

    def interface(self) -> Interface:
        arguments = {name: tool.parameters.schema for name, tool in self.tools.items() if tool.rules}
        return self.contract.interface.model_copy(update={"arguments": arguments})

    def release(self, router_model: str) -> Release:
        return Release(
            flow=self.name,
            version=self.version,
            model=self.model,
            router_model=router_model if self.routes else None,
            prompt=self.prompt,
            settings=self.settings,
            tools=self.specs,
            routes=self._route_specs,
            output=for_gemini(self.contract.interface.output),
            budget=self.budget,
            ask_seconds=self.reply_within if self.ask else None,
        ).hashed()


def _as_tool(item: object) -> Tool[..., Any] | Handoff:
    if isinstance(item, Flow):
        return Handoff(item)
    if not isinstance(item, Tool | Handoff):
        if isinstance(item, str):
            raise DefinitionError(f"tools= takes the tool itself, not its name {item!r}")
        raise DefinitionError(f"{name_of(item)} is not a tool. Decorate it with @read or @write.")
    return item
