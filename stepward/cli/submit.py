"""Starting one run."""

from datetime import timedelta
from typing import Annotated

import typer

from stepward.cli.common import (
    JSON_HELP,
    AsJson,
    Tenant,
    connect,
    print_next,
    print_outcome,
    read_json,
    read_seconds,
    text,
)
from stepward.errors import StepwardError

app = typer.Typer()

_YEAR = 365 * 86400


@app.command()
def submit(
    flow: Annotated[str, typer.Argument(help="A flow that a worker has published.")],
    input: Annotated[str, typer.Argument(help=JSON_HELP)],
    wait: Annotated[bool, typer.Option("--wait", help="Until the run ends or needs a person.")] = False,
    timeout: Annotated[
        float | None, typer.Option(min=0, max=_YEAR, help="Wait this many seconds at most. The run goes on.")
    ] = None,
    key: Annotated[str | None, typer.Option(help="The same key gives the same run.")] = None,
    subject: Annotated[str | None, typer.Option(help="Whom the run is about, such as an account.")] = None,
    caller: Annotated[str | None, typer.Option(help=f"Who is asking: {JSON_HELP}")] = None,
    metadata: Annotated[str | None, typer.Option(help=f"For your own code: {JSON_HELP}")] = None,
    deadline: Annotated[
        str | None, typer.Option(metavar="TIME", help="Until the run goes to a person: 90s, 5m, 2h or 3d.")
    ] = None,
    follows: Annotated[str | None, typer.Option(help="The run whose conversation this continues.")] = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Submit one input to a flow."""
    waits = wait or timeout is not None
    with connect(tenant) as client:
        run = client.submit(
            flow,
            read_json(input, "input"),
            key=key,
            subject=subject,
            caller=None if caller is None else read_json(caller, "caller"),
            metadata=None if metadata is None else read_json(metadata, "metadata"),
            deadline=None if deadline is None else _deadline(deadline),
            follows=follows,
        )
        outcome = run.outcome()
        if not outcome.status.settled:
            if not any(flow in worker.releases for worker in client.fleet.workers()):
                typer.echo(
                    f"No worker is running {text(flow)} just now, so {run.id} waits for one.", err=True
                )
            if waits:
                outcome = run.wait(timeout)
        print_outcome(outcome, as_json)
        if not as_json:
            print_next(client, outcome)
    if waits and not outcome.status.settled:
        raise StepwardError(f"The run is still {outcome.status} after {timeout:g} s")


def _deadline(given: str) -> timedelta:
    seconds = read_seconds(f"{given}s" if given.isdigit() else given)
    if not seconds or seconds > _YEAR:
        raise typer.BadParameter("give a time like 90s, 5m, 2h or 3d, up to a year.", param_hint="--deadline")
    return timedelta(seconds=seconds)
