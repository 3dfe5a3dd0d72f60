"""Finding the flows of an application."""

import os
import pkgutil
import sys
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any

from stepward.errors import ConfigurationError, DefinitionError
from stepward.flow.flow import Flow


def by_name(flows: Iterable[Flow[Any, Any]]) -> dict[str, Flow[Any, Any]]:
    """These flows, and those that they hand work to."""
    found: dict[str, Flow[Any, Any]] = {}
    for flow in flows:
        for member in flow.family():
            if found.setdefault(member.name, member) is not member:
                raise DefinitionError(f"Two different flows are named {member.name}")
    return found


def load(module: str | None) -> dict[str, Flow[Any, Any]]:
    """Import `module`, or several with commas between them, from the current folder."""
    if not module:
        raise ConfigurationError("Name the module that holds your flows, or set STEPWARD_APP")
    _import_from_here()
    flows: list[Flow[Any, Any]] = []
    for given in module.split(","):
        name = given.strip().removeprefix("./").removesuffix(".py").strip("/").replace("/", ".")
        try:
            members = vars(import_module(name))
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
            raise ConfigurationError(
                f"There is no module {name} in this folder or on Python's path"
            ) from None
        found = [member for member in members.values() if isinstance(member, Flow)]
        if not found:
            raise ConfigurationError(f"The module {name} holds no Flow")
        flows += found
    return by_name(flows)


def function_named(name: str | Callable[..., Any]) -> Callable[..., Any]:
    """The function that `module:name` names."""
    if isinstance(name, str):
        _import_from_here()
    try:
        found = pkgutil.resolve_name(name.replace(".py:", ":")) if isinstance(name, str) else name
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigurationError(f"{name} cannot be imported as module:function: {error}") from None
    if not callable(found):
        raise ConfigurationError(
            f"{name} is not a function. Name one as MODULE:NAME; for a script, conversation(...) makes one."
        )
    return found


def _import_from_here() -> None:
    if os.getcwd() not in sys.path:  # noqa: PTH109
        sys.path.insert(0, os.getcwd())  # noqa: PTH109
