"""Authors' functions, and what each of them wants to be given."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from stepward.errors import DefinitionError


def name_of(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)


def is_context(parameter: inspect.Parameter) -> bool:
    hint = parameter.annotation
    hint = getattr(hint, "__origin__", hint)
    written = hint.partition("[")[0].rpartition(".")[2] if isinstance(hint, str) else name_of(hint)
    return written == "Context" or parameter.name == "ctx"


@dataclass(frozen=True)
class Callback:
    """A function that takes the context, if it wants it, and any of a tool's arguments by name."""

    function: Callable[..., Any]
    context: str | None
    names: tuple[str, ...]

    @classmethod
    def of(cls, function: Callable[..., Any], offered: Collection[str], role: str) -> "Callback":
        context, names = None, []
        for position, parameter in enumerate(_parameters(function, role)):
            unhinted_first = position == 0 and parameter.annotation is parameter.empty
            if parameter.kind is parameter.VAR_KEYWORD:
                names = list(offered)
            elif parameter.name in offered:
                names.append(parameter.name)
            elif is_context(parameter) or (
                unhinted_first and parameter.name in ("c", "_", "_ctx", "context")
            ):
                context = parameter.name
            elif parameter.name not in getattr(function, "keywords", ()):
                # Even with a default: a guard that was never given the amount would let anything through.
                raise DefinitionError(
                    f"{role} takes {parameter}, but it can take only ctx and the tool's arguments "
                    f"({', '.join(offered) or 'there are none'}). Bind others with functools.partial."
                )
        return cls(function, context, tuple(names))

    def __call__(self, ctx: object, arguments: Mapping[str, Any]) -> Any:
        given = {name: arguments[name] for name in self.names}
        if self.context:
            given[self.context] = ctx
        return self.function(**given)


def expect(function: Callable[..., Any] | None, role: str, *names: str) -> None:
    """Check that `function` can be called with these positional arguments."""
    if function is not None:
        try:
            inspect.Signature(_parameters(function, role)).bind(*names)
        except TypeError:
            raise DefinitionError(f"{role} must take ({', '.join(names)})") from None


def _parameters(function: Callable[..., Any], role: str) -> list[inspect.Parameter]:
    if not callable(function):
        raise DefinitionError(f"{role} must be a function, not a {type(function).__name__}")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise DefinitionError(f"{role} is a generator, so calling it would run nothing")
    return list(inspect.signature(function).parameters.values())
