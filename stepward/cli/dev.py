"""Everything on one machine, for writing flows."""

import os
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stepward.cli.common import Module, connect, print_fields
from stepward.errors import ConfigurationError

if TYPE_CHECKING:
    from stepward.cli.processes import Child, Processes
    from stepward.producers.client import Client

app = typer.Typer()

Snapshot = dict[str, int]


@app.command()
def dev(
    module: Module = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="For the API and the console.")] = 8000,
    flower_port: Annotated[int, typer.Option(min=1, max=65535)] = 5555,
    reload: Annotated[bool, typer.Option(help="Restart the worker when code or a prompt changes.")] = True,
    script: Annotated[
        str | None,
        typer.Option(metavar="MODULE:NAME", help="An offline script plays the model. Tools really run."),
    ] = None,
) -> None:
    """Run a worker, the API, the console and Flower.

    A port that is taken is swapped for a free one.
    """
    from stepward.broker import embedded
    from stepward.cli.processes import LOOPBACK, Processes, free_port
    from stepward.models.migrations import migrate

    with suppress(KeyboardInterrupt), ExitStack() as exits:
        client = exits.enter_context(connect())
        settings = client.backend.settings
        if not (module := module or settings.app):
            raise ConfigurationError("Name the module that holds your flows, or set STEPWARD_APP")
        migrate(client.backend.database)
        if not settings.broker_url:
            host = embedded.Host(settings)  # Held here, so that it outlasts each restart of the worker.
            exits.callback(host.stop)
            host.keep_up()

        port = free_port(port)
        flower_port = free_port(0 if flower_port == port else flower_port)
        base, flower = f"http://{LOOPBACK}:{port}", f"http://{LOOPBACK}:{flower_port}"
        processes = exits.enter_context(Processes({"STEPWARD_APP": module, "STEPWARD_FLOWER_URL": flower}))
        seen = sources(Path.cwd()) if reload else {}
        options = ["--script", script] if script else []
        worker = processes.start_worker(client, *options)
        link = client.tokens.sign_in_link(base, "dev")  # Before `serve`, which would ask for a first token.
        servers = {
            processes.start("serve", "--port", str(port)): port,
            processes.start("flower", "--port", str(flower_port)): flower_port,
        }
        for server, its_port in servers.items():
            processes.wait_for_port(server, its_port)
        print_fields(
            [
                ("Database", client.backend.database),
                ("Model", script and f"The script {script}, not Gemini"),
                ("API", f"{base}/v1, described at {base}/openapi.json"),
                ("Flower", flower),
                ("Sign in", link),
            ]
        )
        typer.echo("Ctrl-C stops everything.")
        while not reload:
            processes.check()
            time.sleep(0.2)
        _reload(processes, client, worker, list(servers), seen, options)


def _reload(
    processes: "Processes",
    client: "Client",
    worker: "Child",
    servers: list["Child"],
    seen: Snapshot,
    options: list[str],
) -> None:
    from stepward.cli.processes import ChildFailed

    told = False
    while True:
        processes.check(*servers)
        started = time.monotonic()
        now = sources(Path.cwd())
        looking = time.monotonic() - started
        if now != seen:
            seen, told = now, False
            typer.echo("Files changed. Restarting the worker.")
            processes.stop(worker)
            worker = processes.start("worker", *options)
            with suppress(ChildFailed):
                processes.wait_for_worker(client, worker)
                typer.echo("The worker is ready.")
        if worker.poll() is not None and not told:
            told = True
            typer.echo("The worker has stopped. Runs wait, and it starts again when a file changes.")
        time.sleep(max(0.3, 20 * looking))  # A huge tree is looked at less often.


def sources(root: Path) -> Snapshot:
    """When each Python, Markdown or prompt file changed. Other files may be ones that tools write."""
    found = {}
    for folder, inner, names in os.walk(root):
        if "pyvenv.cfg" in names:
            inner.clear()
        inner[:] = [name for name in inner if not name.startswith((".", "__pycache__", "node_modules"))]
        for name in names:
            prompt = name.endswith(".txt") and "prompt" in f"{folder.removeprefix(str(root))}/{name}".lower()
            if (prompt or name.endswith((".py", ".md"))) and not name.startswith("."):
                with suppress(OSError):
                    found[f"{folder}/{name}"] = Path(folder, name).stat().st_mtime_ns
    return found
