"""`stepward eval`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stepward.cli import common
from stepward.errors import ConfigurationError, DatabaseUnavailable, InvalidInput

if TYPE_CHECKING:
    from stepward.flow.flow import Flow
    from stepward.producers.client import Client

app = typer.Typer()
_EXIT_CODES = {"passed": 0, "failed": 1, "unfinished": 3}


def find_flow(module: str | None, name: str | None) -> "Flow[Any, Any]":
    """Without a name, the one flow that no other hands work to."""
    from stepward.flow.loading import load
    from stepward.settings import Settings

    flows = load(module or Settings.load().app)
    children = {child.name for flow in flows.values() for child in flow.family() if child is not flow}
    wanted = [name] if name else list(flows.keys() - children)
    if len(wanted) != 1 or wanted[0] not in flows:
        problem = f"There is no flow {name} in the module" if name else "Choose a flow with --flow"
        raise ConfigurationError(f"{problem}. It has: {', '.join(flows)}.")
    return flows[wanted[0]]


def _has_database(client: "Client") -> bool:
    """A checkout in CI has none, and needs none. One that is configured has to answer."""
    try:
        with client.backend.database.read():
            return True
    except DatabaseUnavailable:
        if client.backend.settings.database_url or Path(client.backend.database.url.database or "").exists():
            raise
        return False


@app.command("eval")
def run_eval(
    cases: Annotated[Path, typer.Argument(metavar="SET", help="A .yaml or .jsonl file of cases.")],
    module: Annotated[
        str | None,
        typer.Argument(help="The module with your flows. Default: the set's app, or STEPWARD_APP."),
    ] = None,
    flow: Annotated[str | None, typer.Option(help="The flow, if the module has several.")] = None,
    script: Annotated[
        str | None,
        typer.Option(metavar="MODULE:NAME", help="An offline model for the cases that have no turns."),
    ] = None,
    live: Annotated[bool, typer.Option("--live", help="Ask Gemini even in cases that have turns.")] = False,
    repeats: Annotated[int, typer.Option(help="Run each case this often. It must pass every time.")] = 1,
    threshold: Annotated[
        float | None, typer.Option(help="The share of cases that must pass. Default: the set's, or 1.")
    ] = None,
    release: Annotated[str | None, typer.Option(help="A stored release. Default: that in the code.")] = None,
    against: Annotated[
        str | None, typer.Option(help="Run this release too, and fail on a case that only it passes.")
    ] = None,
    case: Annotated[list[str] | None, typer.Option(help="Only this case. Repeatable.")] = None,
    tag: Annotated[list[str] | None, typer.Option(help="Only cases with this tag. Repeatable.")] = None,
    junit: Annotated[Path | None, typer.Option(help="Write JUnit XML to this file.")] = None,
    store: Annotated[bool, typer.Option(help="Keep the runs and the release record.")] = True,
    concurrency: Annotated[int, typer.Option(help="Runs in hand at once.")] = 16,
    patience: Annotated[float, typer.Option(help="Seconds to wait out an outage.")] = 120,
    as_json: common.AsJson = False,
) -> None:
    """Run a set of cases through a flow. No real write runs.

    Exits with 1 if the release fails, and with 3 if an outage stopped the eval.
    """
    from rich.progress import Progress

    from stepward import evals
    from stepward.evals.junit import junit as as_junit

    chosen = evals.load(cases).only(case or (), tag or ())
    found = find_flow(module or chosen.app, flow or chosen.flow)
    if junit:
        _write(junit, "")  # A path that cannot work is found before any money is spent.
    screen = common.console(stderr=True)
    with (
        common.connect() as client,
        Progress(console=screen, transient=True, disable=not screen.is_terminal) as bar,
    ):
        task = bar.add_task("Running", total=None)
        report = evals.evaluate(
            found,
            chosen,
            script=script,
            live=live,
            repeats=repeats,
            threshold=threshold,
            release=release,
            against=against,
            client=client,
            store=store and _has_database(client),
            concurrency=concurrency,
            patience=patience,
            progress=lambda done, total: bar.update(task, completed=done, total=total),
        )
    if junit:
        _write(junit, as_junit(report))
    if as_json:
        common.print_json(report.as_json())
    else:
        typer.echo(common.text(report))
    if store and not report.stored:
        typer.echo("Nothing was stored: there is no database here. `stepward migrate` makes one.", err=True)
    raise typer.Exit(_EXIT_CODES[report.verdict])


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    except OSError as error:
        raise InvalidInput(f"{path} cannot be written: {error.strerror}") from None
