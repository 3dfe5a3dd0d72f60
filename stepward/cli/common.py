"""Options and printing that commands share. Users' text is never read as markup or as terminal codes."""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from rich.console import Console

    from stepward.producers.client import Client

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Tenant = Annotated[str | None, typer.Option(help="See and act for this tenant alone.")]
Module = Annotated[str | None, typer.Argument(help="The module with your flows. Default: STEPWARD_APP.")]

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def connect(tenant: str | None = None) -> "Client":
    from stepward.producers.client import Client

    return Client(tenant=tenant)


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False, stderr=stderr)


def text(value: object) -> str:
    """Fit for a terminal."""
    shown = "" if value is None else str(value).replace("\r\n", "\n")
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), shown)


def print_json(value: Any) -> None:
    from pydantic_core import to_json

    typer.echo(to_json(value, indent=2, ensure_ascii=True))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str = "") -> None:
    """The first column is an id or a name, and is never cut or wrapped."""
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for position, heading in enumerate(headings):
        table.add_column(heading, no_wrap=not position, overflow="fold")
    for row in rows:
        table.add_row(*map(text, row))
    console().print(table if table.row_count or not empty else empty)
