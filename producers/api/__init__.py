"""The HTTP API. Each route parses, calls one client operation, and answers."""

from stepward.models.access import Principal, Role
from stepward.producers.api.app import create_app, create_router

__all__ = ["Principal", "Role", "create_app", "create_router"]
