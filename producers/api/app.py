"""The router, for a user's own app, and the app that `stepward serve` runs."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from starlette.exceptions import HTTPException

from stepward.errors import DatabaseUnavailable
from stepward.producers.api import access, batches, operations, problems, releases, reviews, runs
from stepward.producers.api.access_log import AccessLog
from stepward.producers.async_client import AsyncClient
from stepward.producers.client import Client


def create_router(client: Client | AsyncClient, authenticate: Callable[..., Any] | None = None) -> APIRouter:
    """Everything under /v1, and /metrics.

    `authenticate` is a FastAPI dependency that returns a `Principal`. Without it, Stepward's tokens are used.
    """
    gate = access.gate(client.sync if isinstance(client, AsyncClient) else client, authenticate)
    router = APIRouter(dependencies=[gate])
    for module in (runs, reviews, batches, releases, operations):
        router.include_router(module.router)
    router.include_router(operations.scrape)
    return router


def create_app(client: Client) -> FastAPI:
    app = FastAPI(
        title="Stepward",
        summary="Gemini agent flows as durable background jobs, with a human-review queue.",
        version=version("stepward"),
        # FastAPI's own pages load scripts from a CDN, and its telemetry records URLs and errors' text.
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "operation_spans": False},
        exception_handlers={HTTPException: _answer, DatabaseUnavailable: _answer},
    )
    app.add_middleware(AccessLog)
    app.include_router(create_router(client))

    @app.get("/healthz", tags=["probes"], operation_id="health")
    async def health() -> dict[str, str]:
        """The process answers."""
        return {"status": "ok"}

    @app.get("/readyz", tags=["probes"], operation_id="readiness", responses=problems.documented("503"))
    def readiness() -> dict[str, str]:
        """Runs can be accepted. That needs the database, and neither the broker nor a worker."""
        with client.backend.database.read() as tx:
            tx.now()
        return {"status": "ready"}

    return app


async def _answer(request: Request, error: Exception) -> Response:
    return problems.answer(error)
