"""Running a file of tickets, and steering batches."""

from pathlib import Path
from typing import Annotated

import typer

from stepward.cli import batch_screens as screens
from stepward.cli.common import (
    JSON_HELP,
    AsJson,
    By,
    Tenant,
    When,
    actor,
    connect,
    print_json,
    read_json,
    read_time,
)
from stepward.errors import InvalidInput

app = typer.Typer(name="batch", help="Run a file of tickets, and compare the results.", no_args_is_help=True)

BatchId = Annotated[str, typer.Argument(metavar="BATCH")]
Out = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the results as .csv, .jsonl or .xlsx.")]
Cap = Annotated[float | None, typer.Option(metavar="DOLLARS", help="Pause before spending more than this.")]
Wait = Annotated[bool, typer.Option("--wait", help="Follow the batch until it is at rest. --out implies it.")]


def _option(flag: str, metavar: str, help: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(flag, metavar=metavar, help=help)
    return option


@app.command()
def run(
    flow: str,
    file: Annotated[
        Path | None, typer.Argument(exists=True, help="CSV, TSV, xlsx, JSON or JSON Lines.")
    ] = None,
    out: Out = None,
    preview: Annotated[bool, typer.Option("--preview", help="Show how it is read, and run nothing.")] = False,
    live: Annotated[bool, typer.Option("--live", help="Execute writes, and ask people.")] = False,
    limit: Annotated[int | None, _option("--limit", "N", "Run a sample, and project the whole cost.")] = None,
    max_usd: Cap = None,
    flex: Annotated[bool, typer.Option("--flex", help="Gemini's flex tier: half price, slower.")] = False,
    release: Annotated[str | None, _option("--release", "NAME", "An id or version label.")] = None,
    new: Annotated[bool, typer.Option("--new", help="Run every row again, as another batch.")] = False,
    name: Annotated[str | None, _option("--name", "NAME", "Know the batch by this, not by its path.")] = None,
    wait: Annotated[bool, typer.Option(help="Follow the batch, or return once it is stored.")] = True,
    map: Annotated[list[str] | None, _option("--map", "FIELD=SOURCE", "A column or JMESPath.")] = None,
    set: Annotated[list[str] | None, _option("--set", "FIELD=VALUE", "The same in every row.")] = None,
    key: Annotated[str | None, _option("--key", "SOURCE", "The ticket's id. '' reads none.")] = None,
    rows: Annotated[str | None, _option("--rows", "EXPRESSION", "The list of tickets, or a sheet.")] = None,
    html: Annotated[list[str] | None, _option("--html", "FIELD", "Turn its HTML into text.")] = None,
    encoding: Annotated[str | None, _option("--encoding", "NAME", "For text that is not UTF-8.")] = None,
    caller: Annotated[str | None, _option("--caller", "JSON", f"Every run's caller: {JSON_HELP}")] = None,
    from_runs: Annotated[bool, typer.Option("--from-runs", help="Take stored runs, not a file.")] = False,
    from_flow: Annotated[str | None, _option("--from-flow", "FLOW", "Stored runs of another flow.")] = None,
    from_release: Annotated[str | None, _option("--from-release", "NAME", "Stored runs on it.")] = None,
    status: Annotated[str | None, _option("--status", "STATUS", "Stored runs with this status.")] = None,
    reason: Annotated[str | None, _option("--reason", "REASON", "Stored runs with this reason.")] = None,
    since: When = None,
    until: When = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Rehearse a flow on every ticket: reads run, and writes are only proposed.

    Ctrl-C loses nothing, and the same command carries on.
    """
    from stepward.cli.batch_watch import Watch
    from stepward.producers.batches import Mapping, StoredRuns

    stored = StoredRuns(
        flow=from_flow,
        status=status,
        reason=reason,
        release=from_release,
        since=read_time(since),
        until=read_time(until),
    )
    if bool(file) == from_runs:
        raise InvalidInput("Give a file or --from-runs, and not both")
    if file and stored != StoredRuns():
        raise InvalidInput(
            "--from-flow, --from-release, --status, --reason, --since and --until need --from-runs"
        )
    if out and not wait:
        raise InvalidInput("--out needs the command to wait. Use `stepward batch export` later.")
    if out and file and out.exists() and file.exists() and out.samefile(file):
        raise InvalidInput(f"--out would replace the tickets in {file.name}. Name another file.")
    mapping = Mapping.from_flags(map=map, set=set, key=key, rows=rows, html=html, encoding=encoding)
    who = None if caller is None else read_json(caller, "caller")

    with connect(tenant) as client, Watch(client, flow, out, as_json) as watch:
        if preview:
            read = client.batches.preview(
                watch.known(), file or stored, mapping=mapping, live=live, caller=who
            )
            return print_json(read) if as_json else screens.preview(read)
        if wait:
            watch.start_worker()
        accepted = client.batches.create(
            flow,
            file or stored,
            mapping=mapping,
            name=name,
            live=live,
            limit=limit,
            max_usd=max_usd,
            flex=flex,
            release=release,
            caller=who,
            new=new,
            on_progress=watch.loading,
        )
        watch.say(*screens.accepted(accepted, live))
        return watch.finish(accepted.id, wait)


@app.command("list")
def list_batches(
    flow: str | None = None,
    before: Annotated[str | None, _option("--before", "BATCH", "The last id of the page before.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=1000)] = 20,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """List batches, newest first."""
    with connect(tenant) as client:
        found = client.batches.list(flow=flow, before=before, limit=limit)
    return print_json(found) if as_json else screens.batches(found)


@app.command()
def status(
    id: BatchId, wait: Wait = False, out: Out = None, tenant: Tenant = None, as_json: AsJson = False
) -> None:
    """Show a batch's progress, outcomes and spend."""
    _report(id, wait, out, tenant, as_json)


@app.command()
def pause(id: BatchId, tenant: Tenant = None, as_json: AsJson = False) -> None:
    """Start no further step. Those in hand finish."""
    with connect(tenant) as client:
        batch = client.batches.pause(id)
    return print_json(batch) if as_json else screens.batch(batch)


@app.command()
def resume(
    id: BatchId,
    max_usd: Cap = None,
    uncapped: Annotated[bool, typer.Option("--no-cap", help="Lift the spend cap.")] = False,
    wait: Wait = False,
    out: Out = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Go on after a pause, or with another spend cap."""
    _check(out)
    with connect(tenant) as client:
        client.batches.resume(id, max_usd=max_usd, uncapped=uncapped)
    _report(id, wait, out, tenant, as_json)


@app.command()
def cancel(id: BatchId, by: By = None, tenant: Tenant = None, as_json: AsJson = False) -> None:
    """Cancel every run that has not ended. Results so far stay."""
    with connect(tenant) as client:
        batch = client.batches.cancel(id, by=actor(by))
    return print_json(batch) if as_json else screens.batch(batch)


@app.command()
def retry(
    id: BatchId,
    status: Annotated[str | None, _option("--status", "STATUS", "Rows that ended so instead.")] = None,
    reason: Annotated[str | None, _option("--reason", "REASON", "Rows with this reason instead.")] = None,
    wait: Wait = False,
    out: Out = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Run the failed rows again, and the rest of a cancelled batch."""
    _check(out)
    with connect(tenant) as client:
        count = client.batches.retry(id, status=status, reason=reason)
    typer.echo(f"{screens.many(count, 'row')} to run again.", err=True)
    _report(id, wait, out, tenant, as_json)


@app.command()
def export(
    id: BatchId,
    out: Annotated[Path, _option("--out", "FILE", "A .csv, .jsonl or .xlsx file.")],
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Write the results so far, one row for each input row."""
    with connect(tenant) as client:
        count = client.batches.export(id, out)
    return print_json({"out": out, "rows": count}) if as_json else typer.echo(screens.wrote(count, out))


@app.command()
def diff(
    a: str,
    b: str,
    limit: Annotated[int, typer.Option(min=0, help="How many changed tickets to show.")] = 20,
    out: Annotated[Path | None, _option("--out", "FILE", "Write every changed ticket.")] = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Show which tickets changed status, route, writes or answer from batch A to B, and the cost."""
    _check(out)
    with connect(tenant) as client:
        found = client.batches.diff(a, b, limit=limit)
        if out:
            typer.echo(screens.wrote(client.batches.export_diff(a, b, out), out), err=True)
    return print_json(found) if as_json else screens.diff(found)


def _check(out: Path | None) -> None:
    from stepward.producers.tickets import check_results_path

    if out:
        check_results_path(out)


def _report(id: str, wait: bool, out: Path | None, tenant: str | None, as_json: bool) -> None:
    from stepward.cli.batch_watch import Watch

    with connect(tenant) as client, Watch(client, client.batches.get(id).flow, out, as_json) as watch:
        watch.finish(id, wait or bool(out))
