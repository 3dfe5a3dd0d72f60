"""Failed webhooks and hooks."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from stepward.cli.common import AsJson, Tenant, connect, print_json, print_table

if TYPE_CHECKING:
    from stepward.models.store.deliveries import Delivery

Flow = Annotated[str | None, typer.Option(help="Only this flow's.")]
Target = Annotated[Literal["webhook", "on_outcome", "on_escalate"] | None, typer.Option(help="Only these.")]

app = typer.Typer(name="webhooks", help="See and resend failed webhooks and hooks.", no_args_is_help=True)


@app.command("list")
def list_deliveries(
    every: Annotated[bool, typer.Option("--all", help="Those that have not failed, too.")] = False,
    run: Annotated[str | None, typer.Option(help="Only this run's.")] = None,
    flow: Flow = None,
    target: Target = None,
    limit: Annotated[int, typer.Option(min=1)] = 50,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """List the deliveries whose last attempt failed."""
    found = connect(tenant).deliveries.list(
        failed=not every, run_id=run, flow=flow, target=target, limit=limit
    )
    if as_json:
        return print_json(found)
    rows = (
        (each.id, each.target, each.attempts, _state(each), (each.error or "").strip().rpartition("\n")[2])
        for each in found
    )
    empty = "There are no deliveries." if every else "No delivery is failing."
    return print_table(("Id", "Target", "Tries", "State", "Last error"), rows, empty=empty)


def _state(delivery: "Delivery") -> str:
    if delivery.delivered_at:
        return "delivered"
    if delivery.due_at is None:
        return "given up"
    return "retrying" if delivery.error else "pending"


@app.command()
def resend(
    id: Annotated[str | None, typer.Argument(help="From `stepward webhooks list`.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every failed delivery.")] = False,
    flow: Flow = None,
    target: Target = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Have the workers try failed deliveries again now."""
    if every == (id is not None) or (not every and (flow or target)):
        raise typer.BadParameter("Give a delivery's id, or --all with any of --flow and --target.")
    deliveries = connect(tenant).deliveries
    if id is None:
        count = deliveries.resend_all(flow=flow, target=target)
    else:
        deliveries.resend(id)
        count = 1
    if as_json:
        return print_json({"resent": count})
    return typer.echo(f"{count} will be sent again.")
