"""Running the HTTP API and the console."""

import signal
from contextlib import suppress
from typing import Annotated

import typer

from stepward.cli.common import connect

app = typer.Typer()


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="Put TLS in front of anything but loopback.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
) -> None:
    """Run the HTTP API and the review console."""
    from stepward import console, logs
    from stepward.producers.api import create_app, server

    with connect() as client:
        logs.configure(client.backend.settings)
        if not client.tokens.list():  # This also refuses to start without a database.
            typer.echo(
                "Every request needs a token. Make one: stepward tokens create NAME --role admin", err=True
            )
        api = create_app(client)
        console.mount(api, client)
        # Uvicorn raises the signal again once it has stopped.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            server.serve(api, client, host, port)
