"""Tokens for the HTTP API and the console."""

from typing import Annotated, Literal

import typer

from stepward.cli.common import AsJson, Tenant, connect, print_json, print_table, text

Role = Literal["producer", "reviewer", "admin", "monitor"]

app = typer.Typer(name="tokens", help="Tokens for the HTTP API and the console.", no_args_is_help=True)


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="The person or service, as the audit trail will name them.")],
    role: Annotated[Role, typer.Option(help="What it may do.")],
    tenant: Annotated[str | None, typer.Option(help="Let it see this tenant alone. Default: all.")] = None,
    as_json: AsJson = False,
) -> None:
    """Make a token, and print it this once."""
    made = connect().tokens.create(name, role=role, tenant=tenant)
    if as_json:
        return print_json({"token": made.secret} | made.token.model_dump())
    scope = "every tenant" if tenant is None else f"the tenant {text(tenant)}"
    typer.echo(f"{text(name)} is {role} for {scope}. Keep this token: it cannot be shown again.", err=True)
    return typer.echo(made.secret)


@app.command("list")
def list_tokens(
    revoked: Annotated[bool, typer.Option("--all", help="Revoked tokens too.")] = False,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """List the tokens in use."""
    found = connect(tenant).tokens.list(revoked=revoked)
    if as_json:
        return print_json(found)
    rows = (
        (
            each.id,
            each.name,
            each.role,
            each.tenant or "(all)",
            each.created_at.date(),
            each.revoked_at.date() if each.revoked_at else None,
        )
        for each in found
    )
    headings = ("Id", "Name", "Role", "Tenant", "Created", "Revoked")
    return print_table(headings, rows, empty="There are no tokens. Make one with `stepward tokens create`.")


@app.command()
def revoke(
    token: Annotated[str, typer.Argument(help="Its name or id.")],
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Stop a token and its console sessions at once."""
    revoked = connect(tenant).tokens.revoke(token)
    if as_json:
        return print_json(revoked)
    return typer.echo(f"Revoked {revoked.id} ({text(revoked.name)}).")
