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
    script: Annotated[str | None, typer.Option(hidden=True, help="For `dev --script`.")] = None,
) -> None:
    """Run flows until SIGTERM or Ctrl-C."""
    from stepward.settings import Settings
    from stepward.workers.celery_app import create

    if script:
        _play(script)
    celery = create(Settings.load(app=module, concurrency=concurrency))
    celery.worker_main(
        ["--quiet", "worker", f"--hostname=stepward-{os.getpid()}@%h", "--without-mingle", "--without-gossip"]
    )


def _play(name: str) -> None:
    """Served by the worker itself, so that a restart reads the script again."""
    from stepward.flow.loading import function_named
    from stepward.testing import OfflineGemini

    os.environ.update(OfflineGemini(function_named(name), record=False).start().env)
