"""Erasing a tenant or a subject."""

from typing import Annotated

import typer

from stepward.cli.common import AsJson, connect, print_json, text

app = typer.Typer()


@app.command()
def erase(
    tenant: Annotated[str | None, typer.Option(help="Alone, it erases the whole tenant.")] = None,
    subject: Annotated[str | None, typer.Option(help="Erase this subject only.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    as_json: AsJson = False,
) -> None:
    """Remove everything about one tenant or subject, for good."""
    if tenant is None and subject is None:
        raise typer.BadParameter("Give --tenant, --subject or both.")
    if not yes:
        whose = f"the tenant {tenant}" if subject is None else f"the subject {subject}"
        typer.confirm(text(f"Erase everything about {whose}, open runs included?"), abort=True, err=True)
    erased = connect().erase(tenant=tenant, subject=subject)
    if as_json:
        print_json(erased)
    else:
        typer.echo(f"Runs erased: {erased.runs:,}")
        if erased.kept:
            typer.echo("These have a write in flight or of unknown outcome. Settle it, then erase again:")
            typer.echo("\n".join(erased.kept))
    raise typer.Exit(bool(erased.kept))
