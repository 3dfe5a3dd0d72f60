"""Finding, reading and steering runs."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from stepward.cli import reruns
from stepward.cli.common import (
    AsJson,
    By,
    Tenant,
    When,
    actor,
    ago,
    connect,
    not_applied,
    print_json,
    print_next,
    print_outcome,
    print_table,
    read_time,
)
from stepward.errors import InvalidInput, NotFound

if TYPE_CHECKING:
    from stepward.models.runs import Outcome

app = typer.Typer(name="runs", help="Find, read and steer runs.", no_args_is_help=True)

RunId = Annotated[str, typer.Argument(metavar="RUN")]


@app.command("list")
def list_runs(
    flow: str | None = None,
    status: str | None = None,
    reason: str | None = None,
    route: str | None = None,
    applied: Annotated[
        bool | None,
        typer.Option("--applied/--not-applied", help="Whether the route's forced action happened."),
    ] = None,
    release: str | None = None,
    mode: Literal["live", "rehearsal", "eval"] | None = None,
    key: str | None = None,
    subject: str | None = None,
    batch: str | None = None,
    since: When = None,
    until: When = None,
    before: Annotated[
        str | None, typer.Option(metavar="RUN", help="The last run of the page before.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, max=1000)] = 50,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""
    with connect(tenant) as client:
        found = client.runs.list(
            flow=flow,
            status=status,
            reason=reason,
            route=route,
            applied=applied,
            release=release,
            mode=mode,
            key=key,
            subject=subject,
            batch_id=batch,
            since=read_time(since),
            until=read_time(until),
            before=before,
            limit=limit,
        )
    if as_json:
        return print_json(found)
    rows = [
        (
            each.id,
            each.flow + ("" if each.mode == "live" else f" ({each.mode})"),
            each.status,
            f"${each.usd:.4f}",
            ago(each.created_at),
            _route(each),
            each.reason,
        )
        for each in found
    ]
    print_table(["Run", "Flow", "Status", "Cost", "Age", "Route", "Reason"], rows, empty="No runs.")
    if len(found) == limit:
        typer.echo(f"For older runs, add --before {found[-1].id}", err=True)
    return None


def _route(run: "Outcome") -> str | None:
    if run.applied is None:
        return run.route
    return f"{run.route} ({'applied' if run.applied else not_applied(run)})"


@app.command()
def show(
    run: RunId,
    requests: Annotated[bool, typer.Option("--requests", help="Add each body sent to Gemini.")] = False,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Print a run's whole trace."""
    from stepward.cli.trace import print_trace
    from stepward.models.steps import Replied

    with connect(tenant) as client:
        if not run.startswith("run_") and client.runs.list(key=run, limit=1):
            raise NotFound(f"{run} is a key. `stepward runs list --key` gives the id of its run.")
        trace = client.run(run).trace()
    sent = {
        position: trace.request(position)
        for position, step in enumerate(trace.steps)
        if requests and isinstance(step, Replied)
    }
    if as_json:
        document = trace.as_json()
        for position, body in sent.items():
            document["steps"][position]["request"] = body
        print_json(document)
    else:
        print_trace(trace, sent)


@app.command()
def reply(
    run: RunId,
    text: Annotated[str | None, typer.Argument(help="The customer's answer.")] = None,
    yes: Annotated[bool | None, typer.Option("--yes/--no", help="Their answer to a confirmation.")] = None,
    key: Annotated[str | None, typer.Option(help="A reply whose key was used before does nothing.")] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Until the run ends or needs a person again.")] = False,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Answer a run's question for the customer."""
    if (text is None) == (yes is None):
        raise InvalidInput("Give either the customer's words, or --yes or --no")
    with connect(tenant) as client:
        handle = client.run(run)
        if text is None:
            handle.confirm(bool(yes), key=key)
        else:
            confirming = handle.outcome().reason == "confirm"
            handle.reply(text, key=key)
            if confirming:
                typer.echo("Words confirm nothing, so they went to the model. Only --yes confirms.", err=True)
        outcome = handle.wait(None) if wait else handle.outcome()
        print_outcome(outcome, as_json)
        if not as_json:
            print_next(client, outcome)


@app.command()
def cancel(run: RunId, by: By = None, tenant: Tenant = None, as_json: AsJson = False) -> None:
    """Stop a run and its children at the next safe point."""
    with connect(tenant) as client:
        cancelling = client.run(run).cancel(by=actor(by))
    if as_json:
        print_json({"id": run, "cancelling": cancelling})
    else:
        typer.echo(f"{run} will stop at its next safe point." if cancelling else f"{run} had already ended.")


app.add_typer(reruns.app)
