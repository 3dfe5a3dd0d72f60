"""The review desk, from a terminal."""

from typing import TYPE_CHECKING, Annotated

import typer

from stepward.cli.common import (
    JSON_HELP,
    AsJson,
    By,
    Tenant,
    actor,
    ago,
    compact,
    connect,
    moment,
    print_fields,
    print_json,
    print_table,
    read_json,
    text,
)
from stepward.errors import InvalidInput, NotFound

if TYPE_CHECKING:
    from stepward.models.reviews import Review

app = typer.Typer(name="reviews", help="Decide what runs have handed to a person.", no_args_is_help=True)

ReviewId = Annotated[str, typer.Argument(metavar="REVIEW")]
_COMMANDS = {
    "approve": "approve {}",
    "reject": "reject {} --reason TEXT",
    "resolve": "resolve {} --output JSON",
    "send_back": "send-back {} --guidance TEXT",
    "happened": "settle {} --happened",
    "did_not_happen": "settle {} --did-not-happen",
}


@app.command("list")
def list_reviews(
    queue: str | None = None,
    run: str | None = None,
    flow: str | None = None,
    kind: str | None = None,
    reason: str | None = None,
    decided: Annotated[bool, typer.Option("--decided", help="Closed items instead.")] = False,
    after: Annotated[str | None, typer.Option(metavar="REVIEW", help="The last of the page before.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=1000)] = 50,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """List open items, oldest first."""
    with connect(tenant) as client:
        found = client.reviews.list(
            queue=queue,
            run_id=run,
            flow=flow,
            kind=kind,
            reason=reason,
            decided=decided,
            after=after,
            limit=limit,
        )
    if as_json:
        return print_json(found)
    rows = [
        (
            each.id,
            each.flow,
            each.queue,
            each.kind,
            ago(each.created_at),
            each.reason,
            f"{each.action} by {each.decided_by}" if each.action else each.claimed_by,
        )
        for each in found
    ]
    headings = ["Review", "Flow", "Queue", "Kind", "Age", "Reason", "Decision" if decided else "Claim"]
    print_table(headings, rows, empty="No decided reviews." if decided else "No open reviews.")
    if len(found) == limit:
        typer.echo(f"For more, add --after {found[-1].id}", err=True)
    return None


@app.command()
def show(review: ReviewId, tenant: Tenant = None, as_json: AsJson = False) -> None:
    """Print an item, the facts behind it, and the possible answers."""
    from stepward.producers.reviews import actions_for

    with connect(tenant) as client:
        item, audit = client.reviews.get(review), client.reviews.audit(review)
        trace = client.run(item.run_id).trace()
    actions = actions_for(item)
    if as_json:
        facts = {"input": trace.job.input, "calls": trace.calls, "audit": audit, "actions": actions}
        return print_json(item.model_dump() | facts)
    calls = [
        f"{call.tool} {compact(call.arguments)} -> "
        + (f"{call.error.type}: {call.error.message}" if call.error else compact(call.output))
        for call in trace.calls
    ]
    acts = [f"{moment(a.at)} {a.action} by {a.by} {compact(a.detail) if a.detail else ''}" for a in audit]
    print_fields(
        [
            ("Review", item.id),
            ("Run", f"{item.run_id} of {item.flow}, tenant {item.tenant}"),
            ("Kind", f"{item.kind} ({item.reason}), queue {item.queue}"),
            ("Why", item.message),
            ("Flags", ", ".join(trace.outcome.flags)),
            ("Opened", moment(item.created_at)),
            ("Expires", moment(item.expires_at)),
            ("Claim", item.claimed_by and f"{item.claimed_by}, until {moment(item.claimed_until)}"),
            ("Input", compact(trace.job.input)),
            *(("Call", call) for call in calls),
            ("Write", item.tool and f"{item.tool} {compact(item.arguments)}"),
            ("Draft", None if item.draft is None else compact(item.draft)),
            *(("Audit", act) for act in acts),
        ]
    )
    if actions:
        typer.secho("\nAnswer with one of:", bold=True)
    for each in actions:  # Not wrapped, so that each can be copied.
        typer.echo(f"stepward reviews {_COMMANDS[each].format(item.id)}")
    return None


@app.command()
def claim(
    review: Annotated[
        str | None, typer.Argument(help="Default: the oldest item that nobody else has.")
    ] = None,
    queue: Annotated[str | None, typer.Option(help="Take the oldest of this queue.")] = None,
    release: Annotated[bool, typer.Option("--release", help="Give the item up instead.")] = False,
    by: By = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Keep other reviewers off an item for 15 minutes."""
    if release and not review:
        raise InvalidInput("Name the item to release")
    with connect(tenant) as client:
        desk = client.reviews
        act = desk.release if release else desk.claim
        item = act(review, by=actor(by)) if review else desk.claim_next(by=actor(by), queue=queue)
    if item is None:
        raise NotFound("No item is free to claim")
    _report(item, "released" if release else f"claimed until {moment(item.claimed_until)}", as_json)


@app.command()
def approve(
    review: ReviewId,
    arguments: Annotated[
        str | None, typer.Option(help=f"The write's arguments to change: {JSON_HELP}")
    ] = None,
    by: By = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Approve the write or the draft."""
    changes = None if arguments is None else read_json(arguments, "change of arguments")
    if arguments is not None and not isinstance(changes, dict):  # Null would approve the write unchanged.
        raise InvalidInput("--arguments must be a JSON object")
    with connect(tenant) as client:
        _report(client.reviews.approve(review, by=actor(by), arguments=changes), "approved", as_json)


@app.command()
def reject(
    review: ReviewId,
    reason: Annotated[str, typer.Option(help="Why not.")],
    by: By = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Refuse the write, or end any other item's run."""
    with connect(tenant) as client:
        _report(client.reviews.reject(review, by=actor(by), reason=reason), "rejected", as_json)


@app.command()
def resolve(
    review: ReviewId,
    output: Annotated[str, typer.Option(help=f"The run's output: {JSON_HELP}")],
    by: By = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """End the run with your own output."""
    with connect(tenant) as client:
        item = client.reviews.resolve(review, by=actor(by), output=read_json(output, "output"))
    _report(item, "resolved", as_json)


@app.command()
def send_back(
    review: ReviewId,
    guidance: Annotated[str, typer.Option(help="What the model should do differently.")],
    by: By = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Let the model try again, with a fresh budget."""
    with connect(tenant) as client:
        _report(client.reviews.send_back(review, by=actor(by), guidance=guidance), "sent back", as_json)


@app.command()
def settle(
    review: ReviewId,
    happened: Annotated[bool, typer.Option("--happened/--did-not-happen", help="Look in the other system.")],
    by: By = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Say whether a write of unknown outcome happened."""
    with connect(tenant) as client:
        _report(client.reviews.settle(review, by=actor(by), happened=happened), "settled", as_json)


def _report(item: "Review", what: str, as_json: bool) -> None:
    if as_json:
        print_json(item)
    else:
        typer.echo(text(f"{item.id} is {what}."))
