"""Starting Flower, Celery's monitor."""

from typing import Annotated

import typer

from stepward.errors import ConfigurationError

app = typer.Typer()

# A step is mostly a model call, and Flower's own buckets end at 10 s.
_BUCKETS = "0.05,0.1,0.25,0.5,1,2.5,5,10,20,40,80,160,inf"


@app.command()
def flower(
    host: Annotated[str, typer.Option(help="Any but loopback needs STEPWARD_FLOWER_LOGIN.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5555,
) -> None:
    """Watch workers and steps in Flower.

    It is read-only and on loopback, unless STEPWARD_FLOWER_LOGIN is set to NAME:PASSWORD.
    """
    from stepward.settings import Settings

    settings = Settings.load()
    login = settings.flower_login.get_secret_value() if settings.flower_login else None
    if login and not (all(login.partition(":")) and login.isascii()):
        raise ConfigurationError("STEPWARD_FLOWER_LOGIN must be NAME:PASSWORD, in ASCII")
    if not login and host not in ("127.0.0.1", "::1", "localhost"):
        raise ConfigurationError("To open Flower beyond loopback, set STEPWARD_FLOWER_LOGIN to NAME:PASSWORD")

    from flower.options import options

    from stepward.workers.celery_app import create

    celery = create(settings)
    if login:
        options.basic_auth = [login]  # As an argument, it would be split at commas.
    arguments = {
        "address": host,
        "port": port,
        "read_only": not login,
        "logging": "warning",
        # Workers are named after their process, so each restart would leave one more in the list.
        "purge_offline_workers": 300,
        "task_runtime_metric_buckets": _BUCKETS,
    }
    typer.echo(f"Starting Flower on {host}, port {port}{'' if login else ', read-only'}.", err=True)
    try:
        celery.start(["--quiet", "flower", *(f"--{name}={value}" for name, value in arguments.items())])
    except OSError as error:
        raise ConfigurationError(f"Flower cannot start on {host}, port {port}: {error.strerror}") from None
