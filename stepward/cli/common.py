"""Options and printing that commands share. Users' text is never read as markup or as terminal codes."""

import getpass
import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stepward.errors import InvalidInput

if TYPE_CHECKING:
    from rich.console import Console

    from stepward.models.runs import Outcome
    from stepward.producers.client import Client

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Tenant = Annotated[str | None, typer.Option(help="See and act for this tenant alone.")]
Module = Annotated[str | None, typer.Argument(help="The module with your flows. Default: STEPWARD_APP.")]
By = Annotated[str | None, typer.Option(help="Who is acting, for the record. Default: your login name.")]
When = Annotated[
    str | None, typer.Option(metavar="TIME", help="2030-01-31[T09:30] in UTC, or 30m, 2h, 7d ago.")
]

JSON_HELP = "JSON, @FILE, or - for standard input."

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
# Terminal codes, line separators, changes of direction, lone surrogates, and the tags that hide text.
_CONTROL = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e007f]"
)


def connect(tenant: str | None = None) -> "Client":
    from stepward.producers.client import Client

    return Client(tenant=tenant)


def actor(by: str | None) -> str:
    try:
        return by or getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        raise InvalidInput("Say who is acting, with --by") from None


def read_json(given: str, what: str) -> Any:
    """`given` is as JSON_HELP says."""
    try:
        if given == "-":
            return json.loads(sys.stdin.buffer.read())
        return json.loads(Path(given[1:]).expanduser().read_bytes() if given.startswith("@") else given)
    except OSError as error:
        raise InvalidInput(f"The {what} cannot be read from {text(given[1:])}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        hint = f". To read that file, give @{given}" if os.path.isfile(given) else ""  # noqa: PTH113
        raise InvalidInput(f"The {what} is not valid JSON: {error}{hint}") from None


def read_seconds(given: str) -> int | None:
    """From a number with a unit, such as 90s or 2h."""
    match = re.fullmatch(r"(\d{1,18})([smhd])", given)
    return int(match[1]) * _UNITS[match[2]] if match else None


def read_time(given: str | None) -> datetime | None:
    if given is None:
        return None
    try:
        if (age := read_seconds(given)) is not None:
            return datetime.now(UTC) - timedelta(seconds=age)
        at = datetime.fromisoformat(given)
    except (ValueError, OverflowError):
        raise InvalidInput(
            f"{given!r} is not a time. Give one like 2030-01-31T09:30, or an age like 2h"
        ) from None
    return at.replace(tzinfo=at.tzinfo or UTC)


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False, stderr=stderr)


def text(value: object) -> str:
    """Fit for a terminal."""
    shown = "" if value is None else str(value).replace("\r\n", "\n").expandtabs(4)
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), shown)


def print_json(value: Any) -> None:
    from pydantic_core import to_json

    typer.echo(to_json(value, indent=2, ensure_ascii=True))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str = "") -> None:
    """On a narrow screen the last columns get a second line, so put those that are often empty there."""
    from stepward.cli import layout

    cells = [[text(cell) for cell in row] for row in rows]
    if empty and not cells:
        return typer.echo(empty)
    head, *body = layout.table([headings, *cells], layout.columns())
    typer.secho("\n".join(head), bold=True)
    return typer.echo("".join(f"{line}\n" for lines in body for line in lines), nl=False)


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def moment(at: datetime | None) -> str | None:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC" if at else None


def ago(at: datetime | None) -> str:
    seconds = max(0, (datetime.now(UTC) - at).total_seconds()) if at else 0
    unit, size = next(each for each in _UNITS.items() if seconds >= 2 * each[1] or each[1] == 1)
    return f"{seconds // size:.0f}{unit}"


def not_applied(outcome: "Outcome") -> str:
    """A forced action that has not happened is a misfire only once the run has stopped trying."""
    trying = not outcome.status.settled or outcome.status == "awaiting_input"
    return "not applied yet" if trying or outcome.reason == "approval_required" else "NOT APPLIED"


def print_fields(fields: Iterable[tuple[str, object]], width: int = 11, *, margin: int = 0) -> None:
    """Skips empty values. A value's own lines are indented, so that none can pass for a field.

    `margin` is how much the caller has already printed on the line.
    """
    from stepward.cli import layout

    columns = layout.columns() - margin
    for name, value in fields:
        if shown := text(value).rstrip():
            label = f"{text(name):<{width - 1}} "
            whole = re.fullmatch("[!-~]+", shown)  # A link or a token must stay in one piece.
            lines = [shown] if whole else layout.wrap(shown, max(20, columns - len(label)))
            typer.echo(typer.style(label, bold=True) + ("\n" + " " * (margin + width)).join(lines))


def print_outcome(outcome: "Outcome", as_json: bool = False) -> None:
    if as_json:
        return print_json(outcome)
    return print_fields(
        [
            ("Run", outcome.id),
            ("Status", outcome.status + (f" ({outcome.reason})" if outcome.reason else "")),
            ("Why", outcome.message if outcome.message != outcome.question else None),
            ("Question", outcome.question),
            ("Flags", ", ".join(outcome.flags)),
            ("Output", None if outcome.output is None else compact(outcome.output)),
        ]
    )


def print_next(client: "Client", outcome: "Outcome") -> None:
    """The command that moves a waiting run on."""
    if outcome.status == "awaiting_input":
        answer = "--yes (or --no)" if outcome.reason == "confirm" else "TEXT"
        typer.echo(f"Next: stepward runs reply {outcome.id} {answer}", err=True)
    elif outcome.status == "in_review":
        for item in client.reviews.list(run_id=outcome.id, limit=1):
            typer.echo(f"Next: stepward reviews show {item.id}", err=True)
