"""The console: server-rendered pages for reviewers and operators."""

import threading

from fastapi import APIRouter, FastAPI

from stepward.console import batches, overview, pages, releases, reviews, runs, sessions
from stepward.producers.api import access
from stepward.producers.client import Client


def mount(app: FastAPI, client: Client) -> None:
    """Add the console's pages to the app that `stepward serve` runs."""
    # Or each page's first visitor waits a tenth of a second for it.
    threading.Thread(target=pages.compile_templates, daemon=True).start()
    app.state.tokens = client.tokens
    private = APIRouter(dependencies=[access.gate(client, sessions.authenticate)])
    private.include_router(sessions.private)
    for section in (reviews, runs, overview, batches, releases):
        private.include_router(section.router)
    for router in (pages.assets, sessions.public, private):
        app.include_router(router, include_in_schema=False)
    app.add_exception_handler(404, pages.no_such_page)
