"""`@read` and `@write`: plain functions as tools."""

import inspect
from collections.abc import Callable, Coroutine, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import timedelta
from functools import update_wrapper
from typing import Any, Generic, ParamSpec, Protocol, TypeVar, cast, get_type_hints, overload

from pydantic import PydanticUserError, TypeAdapter

from stepward.errors import DefinitionError
from stepward.flow.arguments import Parameters
from stepward.flow.callbacks import Callback, is_context, name_of
from stepward.flow.context import copied
from stepward.flow.contract import check_name
from stepward.flow.questions import question
from stepward.flow.schema import for_gemini
from stepward.models.encoding import dumps
from stepward.models.release import ASK, ESCALATE, ToolSpec
from stepward.models.reviews import DEFAULT_QUEUE

P = ParamSpec("P")
R = TypeVar("R")
Function = Callable[..., Any]
Duration = float | timedelta

# True while authors' code runs for a run that is not live.
rehearsing: ContextVar[bool] = ContextVar("rehearsing", default=False)


class Named(Protocol):
    @property
    def name(self) -> str: ...


@dataclass(frozen=True)
class AnyOf:
    tools: tuple[Named | str, ...]


After = Sequence[Named | AnyOf | str]


def any_of(*tools: Named | str) -> AnyOf:
    """A prerequisite that any one of these tools meets."""
    if not tools:
        raise DefinitionError("any_of() needs at least one tool")
    return AnyOf(tools)


def names_in(entry: object) -> tuple[str, ...]:
    """The tools that one entry of `after=`, `phases=` or `tools=` names."""
    if isinstance(entry, AnyOf):
        entry = entry.tools
    if isinstance(entry, list | tuple):
        return tuple(name for each in entry for name in names_in(each))
    name = entry if isinstance(entry, str) else getattr(entry, "name", None)
    if not isinstance(name, str):
        raise DefinitionError(f"{name_of(entry)} is not a tool. Decorate it with @read or @write.")
    return (name,)


def groups_in(entries: object, role: str) -> tuple[tuple[str, ...], ...]:
    if not isinstance(entries, list | tuple):
        raise DefinitionError(f"{role} takes a list of tools")
    return tuple(names_in(entry) for entry in entries)


def check_tool_name(name: str) -> None:
    check_name(name, "tool")
    if name in (ESCALATE, ASK):
        raise DefinitionError(f"{name} is a built-in tool. Give yours another name.")


def seconds(duration: Duration, role: str) -> float:
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < float("inf"):
        raise DefinitionError(f"{role} must be a positive number of seconds or a timedelta, not {duration!r}")
    return value


@dataclass(frozen=True)
class Approval:
    """A reviewer must approve first. `when` limits that to some calls; expiry hands the run to a person."""

    queue: str = DEFAULT_QUEUE
    when: Function | None = None
    expires: Duration | None = None

    def __post_init__(self) -> None:
        check_name(self.queue, "queue")
        self.deadline(0)

    def deadline(self, now: float) -> float | None:
        return None if self.expires is None else now + seconds(self.expires, "expires=")


@dataclass(frozen=True)
class WriteRules:
    # For how long a repeated call with the same key is harmless.
    idempotent_for: float | None = None
    repeatable: bool = False
    approval: Approval | None = None
    callbacks: dict[str, Callback] = field(default_factory=dict)  # when, confirm, reconcile and rehearse.


class Tool(Generic[P, R]):
    """A function with its declaration and its rules. Calling it calls the function."""

    def __init__(self, function: Function, timeout: Duration, after: After, check: Function | None) -> None:
        import docstring_parser

        if isinstance(function, Tool):
            raise DefinitionError(f"{function.name} is a tool already. Use one of @read and @write, once.")
        if not inspect.isroutine(function):
            raise DefinitionError(f"A tool must be a function or a method, not a {type(function).__name__}")
        self.name: str = name_of(function)
        check_tool_name(self.name)
        doc = docstring_parser.parse(inspect.getdoc(function) or "")
        self.description = (doc.description or "").strip()
        if not self.description:
            raise DefinitionError(f"{self.name} needs a docstring: it tells the model what the tool does")
        try:
            hints = get_type_hints(function, include_extras=True)
        except NameError as error:
            raise DefinitionError(f"{self.name}: a type hint cannot be resolved: {error}") from None
        given = [each for each in inspect.signature(function).parameters.values() if not is_context(each)]
        notes = {each.arg_name: each.description or "" for each in doc.params}
        self.parameters = Parameters.of(self.name, given, hints, notes)
        self.body = self.callback(function, "the body")
        self.check = None if check is None else self.callback(check, "check=")
        self.timeout = seconds(timeout, f"{self.name}: timeout=")
        self.after = groups_in(after, f"{self.name}: after=")
        self.rules: WriteRules | None = None
        try:
            self._returns: TypeAdapter[Any] | None = TypeAdapter(hints["return"])
        except (KeyError, PydanticUserError):
            self._returns = None
        update_wrapper(self, function, updated=())

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Any:
        if self.rules and rehearsing.get():
            raise RuntimeError(f"{self.name} is a write, and this run is not live")
        return self.body.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<{'write' if self.rules else 'read'} tool {self.name}>"

    def callback(self, function: Function, role: str) -> Callback:
        return Callback.of(function, self.parameters.names, f"{self.name}: {role}")

    def restore(self, stored: Any) -> R:
        """A stored result, as the type that the function returns."""
        if self._returns is None:
            return cast(R, copied(stored))
        return cast(R, self._returns.validate_json(dumps(stored), by_alias=True, by_name=True))

    def spec(self) -> ToolSpec:
        return ToolSpec(
            name=self.name,
            kind="write" if self.rules else "read",
            description=self.description,
            parameters=for_gemini(self.parameters.schema),
            writes=self.rules is not None,
            after=self.after,
        )


class Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> Tool[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Tool[P, R]: ...


@overload
def read(function: Callable[P, Coroutine[Any, Any, R]], /) -> Tool[P, R]: ...
@overload
def read(function: Callable[P, R], /) -> Tool[P, R]: ...
@overload
def read(*, timeout: Duration = 30, after: After = (), check: Function | None = None) -> Decorator: ...
def read(
    function: Function | None = None,
    /,
    *,
    timeout: Duration = 30,
    after: After = (),
    check: Function | None = None,
) -> Any:
    """Declare a tool that changes nothing, so that it is safe to call again or in a rehearsal."""

    def declare(function: Function) -> Tool[..., Any]:
        return Tool(function, timeout, after, check)

    return declare if function is None else declare(function)


@overload
def write(function: Callable[P, Coroutine[Any, Any, R]], /) -> Tool[P, R]: ...
@overload
def write(function: Callable[P, R], /) -> Tool[P, R]: ...
@overload
def write(
    *,
    timeout: Duration = 30,
    after: After = (),
    check: Function | None = None,
    idempotent: bool | Duration = False,
    reconcile: Function | None = None,
    approval: Approval | None = None,
    confirm: str | Function | None = None,
    rehearse: Function | None = None,
    repeatable: bool = False,
) -> Decorator: ...
def write(
    function: Function | None = None,
    /,
    *,
    timeout: Duration = 30,
    after: After = (),
    check: Function | None = None,
    idempotent: bool | Duration = False,
    reconcile: Function | None = None,
    approval: Approval | None = None,
    confirm: str | Function | None = None,
    rehearse: Function | None = None,
    repeatable: bool = False,
) -> Any:
    """Declare a tool that changes something. It is never called again blindly."""

    def declare(function: Function) -> Tool[..., Any]:
        tool: Tool[..., Any] = Tool(function, timeout, after, check)
        if not isinstance(approval, Approval | None):
            raise DefinitionError(f"{tool.name}: approval= takes an Approval(), not {approval!r}")
        asks = confirm
        if isinstance(asks, str):
            asks = question(asks, tool.parameters, f"{tool.name}: confirm=")
        elif not (asks is None or callable(asks)):
            raise DefinitionError(f"{tool.name}: confirm= takes the question, as a template or a function")
        given = {
            "when": approval.when if approval else None,
            "confirm": asks,
            "reconcile": reconcile,
            "rehearse": rehearse,
        }
        callbacks = {
            role: tool.callback(each, f"{role}=") for role, each in given.items() if each is not None
        }
        if isinstance(idempotent, bool):
            lasts = 1e10 if idempotent else None
        else:
            lasts = seconds(idempotent, f"{tool.name}: idempotent=")
        tool.rules = WriteRules(lasts, repeatable, approval, callbacks)
        return tool

    return declare if function is None else declare(function)
