"""Saying what is wrong with an installation."""

import socket
from typing import TYPE_CHECKING, Annotated

import typer

from stepward.cli.common import AsJson, connect, print_fields, print_json
from stepward.errors import ConfigurationError, StepwardError

if TYPE_CHECKING:
    from stepward.producers.fleet import Check

app = typer.Typer()

_COLOURS = {"ok": "green", "warning": "yellow", "fault": "red"}


@app.command()
def doctor(
    worker: Annotated[
        bool, typer.Option("--worker", help="Check only that a worker on this host is alive, as a probe.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check the database, broker, workers and backlog.

    The exit status is 1 if there is a fault.
    """
    checks = [_local_worker()] if worker else _everything()
    healthy = all(each.level != "fault" for each in checks)
    if as_json:
        print_json({"healthy": healthy, "checks": checks})
    else:
        for each in checks:
            level = typer.style(f"{each.level:<8}", fg=_COLOURS[each.level])
            typer.echo(level, nl=False)
            print_fields([(each.name, " ".join(each.detail.split()))], width=13, margin=8)
    raise typer.Exit(0 if healthy else 1)


def _everything() -> list["Check"]:
    from stepward.producers.fleet import Check

    try:
        with connect() as client:
            checks = client.fleet.health()
    except ConfigurationError as error:
        checks = [Check(name="settings", level="fault", detail=str(error))]
    return [*checks, _credentials(any(each.name == "workers" and each.level == "ok" for each in checks))]


def _local_worker() -> "Check":
    from stepward.producers.fleet import Check

    host = socket.gethostname()
    try:
        with connect() as client:
            count = sum(each.id.startswith(f"{host}:") for each in client.fleet.workers())
    except StepwardError as error:
        return Check(name="workers", level="fault", detail=str(error))
    return Check(name="workers", level="ok" if count else "fault", detail=f"{count} running on {host}")


def _credentials(has_workers: bool) -> "Check":
    """The same test as a worker's at start-up. It makes no model call."""
    import asyncio

    from stepward.producers.fleet import Check
    from stepward.workers.sdk import Gemini

    async def look() -> None:
        await Gemini().close()

    try:
        asyncio.run(look())
    except ConfigurationError as error:
        if has_workers:
            return Check(name="credentials", level="ok", detail="None here; the workers have their own")
        return Check(name="credentials", level="fault", detail=str(error))
    return Check(name="credentials", level="ok", detail="Present, and not tried against Gemini")
