from typing import TYPE_CHECKING, Annotated

import typer

from stepward.cli import common
from stepward.cli.common import AsJson, By, Module

if TYPE_CHECKING:
    from stepward.models.promotions import Change
    from stepward.producers.client import Client

app = typer.Typer(name="releases", help="See, compare, promote and roll back releases.", no_args_is_help=True)

FlowName = Annotated[str, typer.Argument(metavar="FLOW")]
Note = Annotated[str | None, typer.Option(help="Why, for the history.")]
_NAME = "An id, the start of one, or a version label."
_SHOWN = 10


@app.command("list")
def list_(flow: Annotated[str | None, typer.Argument()] = None, as_json: AsJson = False) -> None:
    """List releases, with their share of new runs and who promoted what."""
    with common.connect() as client:
        releases, history = client.releases.list(flow), client.releases.history(flow)
    if as_json:
        return common.print_json({"releases": releases, "history": history})
    if not releases:
        typer.echo("No releases yet. A worker publishes its own when it starts.")
    for position, name in enumerate(dict.fromkeys(release.flow for release in releases)):
        typer.secho("\n" * bool(position) + common.text(name), bold=True)
        own = [release for release in releases if release.flow == name]
        common.print_table(
            ["Release", "Version", "New runs", "Workers", "Model", "Prompt", "Schemas"],
            [
                (
                    each.id,
                    each.version,
                    f"{each.percent:.3g}%" + " pinned" * each.pinned if each.percent else None,
                    each.workers or None,
                    each.model,
                    each.prompt_hash[:6],
                    each.schema_hash[:6],
                )
                for each in own
            ],
        )
        if judged := [(each.id, each.eval_summary) for each in own if each.eval_summary]:
            typer.echo()
            common.print_table(["Release", "Eval"], judged)
        if changes := [change for change in history if change.flow == name]:
            typer.echo()
            common.print_table(
                ["When", "Change", "By", "Note"],
                [(common.moment(each.at), _said(each), each.by, each.note) for each in changes[:_SHOWN]],
            )
        if len(changes) > _SHOWN:
            typer.echo(f"And {len(changes) - _SHOWN} earlier changes, which --json has.")
    return None


def _said(change: "Change") -> str:
    share = f" to {change.percent:g}%" if change.percent else ""
    action = "rollback to" if change.action == "rollback" else change.action
    release = "" if change.action == "unpin" else f" {change.release}"
    return f"{action}{release}{share}" + ", over a failed eval" * change.overrode_eval


@app.command()
def diff(
    flow: FlowName,
    old: Annotated[str | None, typer.Argument(help=f"{_NAME} Default: the release before NEW.")] = None,
    new: Annotated[str | None, typer.Argument(help="Default: the canary, or the present release.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show what changed between two releases."""
    with common.connect() as client:
        found = client.releases.diff(flow, old, new)
    if as_json:
        return common.print_json(found)
    typer.echo(
        f"{common.text(flow)}: {found.old} -> {found.new}" + ", no difference" * (not found.differences)
    )
    for difference in found.differences:
        typer.secho(f"\n{common.text(difference.part)}", bold=True)
        for line in difference.lines[1:]:
            colour = {"+": "green", "-": "red"}.get(line[0])
            typer.secho(" ..." if line[0] == "@" else common.text(line), fg=colour)
    return None


@app.command()
def add(module: Module = None, as_json: AsJson = False) -> None:
    """Store the releases in MODULE without deploying it, so that they can be promoted."""
    from stepward.flow.loading import load

    with common.connect() as client:
        added = [client.releases.add(flow) for flow in load(module or client.backend.settings.app).values()]
    if as_json:
        return common.print_json(added)
    return common.print_table(["Release", "Flow", "Version"], [(r.id, r.flow, r.version) for r in added])


@app.command()
def promote(
    flow: FlowName,
    release: Annotated[str, typer.Argument(help=_NAME)],
    percent: Annotated[float, typer.Option(help="Give it only this share of new runs, by key.")] = 100,
    override_eval: Annotated[bool, typer.Option("--override-eval", help="Even if its eval failed.")] = False,
    by: By = None,
    note: Note = None,
    as_json: AsJson = False,
) -> None:
    """Give new runs to a release, whatever is deployed, until `unpin`."""
    with common.connect() as client:
        change = client.releases.promote(
            flow, release, by=common.actor(by), percent=percent, note=note, override_eval=override_eval
        )
        _report(client, change, as_json)


@app.command()
def rollback(flow: FlowName, by: By = None, note: Note = None, as_json: AsJson = False) -> None:
    """End the canary, or else go back to the release before, until `unpin`."""
    with common.connect() as client:
        _report(client, client.releases.rollback(flow, by=common.actor(by), note=note), as_json)


@app.command()
def unpin(flow: FlowName, by: By = None, note: Note = None, as_json: AsJson = False) -> None:
    """Let new runs get the release in the workers' code again."""
    with common.connect() as client:
        _report(client, client.releases.unpin(flow, by=common.actor(by), note=note), as_json)


def _report(client: "Client", change: "Change", as_json: bool) -> None:
    if as_json:
        return common.print_json(change)

    def named(id: str) -> str:
        version = client.releases.get(change.flow, id).version
        return f"{id} ({version})" if version else id

    said = f"New runs of {change.flow} get {named(change.release)}"
    if change.baseline:
        said = f"{change.percent:g}% of n{said[1:]}, and the rest {named(change.baseline)}"
    if change.action == "unpin":
        return typer.echo(common.text(f"{said}, the release in the workers' code."))
    held = f"That holds through deploys, until `stepward releases unpin {change.flow}`."
    return typer.echo(common.text(f"{said}.\n{held}"))


@app.command()
def check(
    module: Module = None,
    partial: Annotated[bool, typer.Option("--partial", help="Other workers keep the other flows.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the open runs that deploying MODULE would strand, and exit with 1 if there are any."""
    from stepward.flow.loading import load

    with common.connect() as client:
        found = client.releases.check(load(module or client.backend.settings.app).values(), partial=partial)
    if as_json:
        common.print_json(found)
    elif not found:
        typer.echo("This code fits every open run and every pinned release.")
    else:
        for each in found:
            release = f"release {each.release}" if each.release else "not started"
            typer.secho(common.text(f"{each.flow}, {release}: {each.reason}."), bold=True)
            if each.pinned:
                typer.echo("  It is pinned, so new runs would be stranded until it is unpinned.")
            if each.runs:
                typer.echo(f"  Open runs: {len(each.runs):,}\n    " + "\n    ".join(each.runs[:_SHOWN]))
            if len(each.runs) > _SHOWN:
                typer.echo("    and more, which --json has.")
    raise typer.Exit(1 if found else 0)
