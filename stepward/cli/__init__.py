"""The command line. Each command parses, calls one client operation, and prints.

Commands import what they need when they run, so that `--help` stays quick.
"""

import sys
from importlib import import_module
from typing import Annotated

import typer

from stepward.cli.common import text
from stepward.errors import StepwardError

# Each module has a Typer `app`. One with a name is a group of commands.
_MODULES = [
    "demo",
    "dev",
    "worker",
    "serve",
    "flower",
    "migrate",
    "doctor",
    "submit",
    "runs",
    "reviews",
    "batch",
    "releases",
    "evals",
    "stats",
    "tokens",
    "webhooks",
    "erase",
]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"stepward {version('stepward')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def build() -> typer.Typer:
    app = typer.Typer(
        name="stepward",
        help="Gemini agent flows as durable background jobs.",
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,  # It would print local variables, and so tickets.
    )
    for name in _MODULES:
        app.add_typer(import_module(f"{__name__}.{name}").app)
    return app


def main() -> None:
    from dotenv import load_dotenv

    load_dotenv(".env")  # Gemini's SDK and users' tools read the environment, not our settings.
    try:
        build()()
    except StepwardError as error:
        sys.exit(f"Error: {text(error)}")
