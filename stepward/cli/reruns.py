"""`stepward runs retry|fork|replay|case`: from a stored run to another run, a diagnosis or a test."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stepward.cli import common

if TYPE_CHECKING:
    from stepward.evals.replays import Event
    from stepward.producers.run import Run

app = typer.Typer()

RunId = Annotated[str, typer.Argument(metavar="RUN")]
Wait = Annotated[bool, typer.Option("--wait", help="Wait until the new run ends or needs a person.")]
Timeout = Annotated[float, typer.Option(min=0, help="The most seconds to wait.")]


@app.command()
def retry(
    run_id: RunId,
    wait: Wait = False,
    timeout: Timeout = 120,
    tenant: common.Tenant = None,
    as_json: common.AsJson = False,
) -> None:
    """Run a failed or cancelled run again, live.

    A write that it had made already goes to a reviewer first.
    """
    with common.connect(tenant) as client:
        _show(client.run(run_id).retry(), timeout * wait, as_json)


@app.command()
def fork(
    run_id: RunId,
    at: Annotated[int, typer.Option(help="The first step to do again, as `runs show` numbers them.")] = 0,
    release: Annotated[str | None, typer.Option(help="Start from the input, on this release.")] = None,
    live: Annotated[bool, typer.Option("--live", help="Make real writes.")] = False,
    wait: Wait = False,
    timeout: Timeout = 120,
    tenant: common.Tenant = None,
    as_json: common.AsJson = False,
) -> None:
    """Rehearse a run again from a step, or on another release."""
    with common.connect(tenant) as client:
        _show(client.run(run_id).fork(at=at, release=release, live=live), timeout * wait, as_json)


def _show(run: "Run[Any]", timeout: float, as_json: bool) -> None:
    outcome = run.wait(timeout) if timeout else run.outcome()
    common.print_outcome(outcome, as_json)
    if not as_json:
        common.print_fields([("Mode", outcome.mode)])


@app.command()
def replay(
    run_id: RunId,
    module: common.Module = None,
    real: Annotated[
        list[str] | None, typer.Option(metavar="TOOL", help="Call this read for real. Repeatable.")
    ] = None,
    tenant: common.Tenant = None,
    as_json: common.AsJson = False,
) -> None:
    """Play a run's recorded replies through today's code.

    It calls no model and makes no write. Exits with 1 if the run goes another way.
    """
    from stepward import evals
    from stepward.cli.evals import find_flow

    with common.connect(tenant) as client:
        run = client.run(run_id)
        result = evals.replay(run, find_flow(module, run.outcome().flow), real=real or ())
    split = result.divergence
    if as_json:
        common.print_json({"matched": result.matched, "divergence": split, "cut_short": result.cut_short})
    elif split:
        where = f" at step {split.recorded.position} of {split.recorded.run_id}" if split.recorded else ""
        typer.echo(f"The replay diverges{where}, after {result.matched} events that were the same.")
        common.print_fields(
            [
                ("Recorded", _describe(split.recorded)),
                ("Replayed", _describe(split.replayed)),
                ("Traceback", split.replayed and split.replayed.traceback),
            ]
        )
    else:
        rest = f" The recording goes no further: {result.cut_short}." if result.cut_short else ""
        typer.echo(f"The replay is the same for all {result.matched} events.{rest}")
    raise typer.Exit(1 if split else 0)


def _describe(event: "Event | None") -> str:
    if event is None:
        return "nothing more"
    details = (
        f"{name}={common.compact(value)}" for name, value in event.what.items() if name != "step" and value
    )
    return " ".join([event.what["step"], *details])


@app.command()
def case(
    run_id: RunId,
    to: Annotated[
        Path | None,
        typer.Option(metavar="SET", help="Add it to this .yaml or .jsonl set. Default: print it."),
    ] = None,
    name: Annotated[str | None, typer.Option(help="The case's name. Default: the run's id.")] = None,
    replies: Annotated[
        bool, typer.Option("--replies", help="Script the model's recorded replies, so that it runs offline.")
    ] = False,
    tenant: common.Tenant = None,
    as_json: common.AsJson = False,
) -> None:
    """Turn a run into an eval case.

    It has the run's tool results and any reviewer's correction.
    """
    from stepward.evals import case_from, files

    with common.connect(tenant) as client:
        run = client.run(run_id)
        made, flow = case_from(run, name=name, replies=replies), run.outcome().flow
    if to:
        files.append(to, made, flow)
        added = f'Added "{made.name}" to {to}. It holds a customer\'s data: read it before you commit it.'
        typer.echo(common.text(added), err=as_json)
    if as_json:
        common.print_json(made.as_data())
    elif not to:
        typer.echo(common.text(files.as_yaml(made)), nl=False)
