"""Starting a worker."""

import os
from typing import Annotated

import typer

from stepward.cli.common import Module

app = typer.Typer()


@app.command()
def worker(
    module: Module = None,
    concurrency: Annotated[int | None, typer.Option(min=1, help="Steps at once. Default: 100.")] = None,
) -> None:
    """Run flows until SIGTERM or Ctrl-C."""
    from stepward.settings import Settings
    from stepward.workers.celery_app import create

    celery = create(Settings.load(app=module, concurrency=concurrency))
    celery.worker_main(
        ["--quiet", "worker", f"--hostname=stepward-{os.getpid()}@%h", "--without-mingle", "--without-gossip"]
    )
