"""Gemini agent flows as durable background jobs.

The names load on first use, so that a producer imports neither the Gemini SDK nor a web framework.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stepward.errors import ConfigurationError as ConfigurationError
    from stepward.errors import Conflict as Conflict
    from stepward.errors import DatabaseUnavailable as DatabaseUnavailable
    from stepward.errors import DefinitionError as DefinitionError
    from stepward.errors import InvalidInput as InvalidInput
    from stepward.errors import NotFound as NotFound
    from stepward.errors import StepwardError as StepwardError
    from stepward.flow.arguments import KnownId as KnownId
    from stepward.flow.context import Context as Context
    from stepward.flow.contract import Contract as Contract
    from stepward.flow.flow import Flow as Flow
    from stepward.flow.handoffs import handoff as handoff
    from stepward.flow.routes import Route as Route
    from stepward.flow.signals import Escalate as Escalate
    from stepward.flow.signals import Refuse as Refuse
    from stepward.flow.signals import Unavailable as Unavailable
    from stepward.flow.tools import Approval as Approval
    from stepward.flow.tools import any_of as any_of
    from stepward.flow.tools import read as read
    from stepward.flow.tools import write as write
    from stepward.models.redaction import Redaction as Redaction
    from stepward.models.release import Budget as Budget
    from stepward.models.release import ModelSettings as ModelSettings
    from stepward.models.reviews import Review as Review
    from stepward.models.runs import Outcome as Outcome
    from stepward.models.runs import Status as Status
    from stepward.producers.async_client import AsyncClient as AsyncClient
    from stepward.producers.client import Client as Client
    from stepward.producers.submission import Submission as Submission

_NAMES = {
    "errors": "ConfigurationError Conflict DatabaseUnavailable DefinitionError InvalidInput NotFound "
    "StepwardError",
    "flow.arguments": "KnownId",
    "flow.context": "Context",
    "flow.contract": "Contract",
    "flow.flow": "Flow",
    "flow.handoffs": "handoff",
    "flow.routes": "Route",
    "flow.signals": "Escalate Refuse Unavailable",
    "flow.tools": "Approval any_of read write",
    "models.redaction": "Redaction",
    "models.release": "Budget ModelSettings",
    "models.reviews": "Review",
    "models.runs": "Outcome Status",
    "producers.async_client": "AsyncClient",
    "producers.client": "Client",
    "producers.submission": "Submission",
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'stepward' has no attribute {name!r}")
        return getattr(import_module(f"stepward.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
