"""The main job from end to end, in a home of its own."""

import os
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, chdir
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stepward.cli.common import console, print_fields, print_table, text
from stepward.errors import ConfigurationError, StepwardError

if TYPE_CHECKING:
    from stepward.cli.processes import Processes
    from stepward.models.runs import Outcome
    from stepward.models.steps import Stalled
    from stepward.producers.client import Client
    from stepward.producers.run import Run

app = typer.Typer()

# The flow, the numbers of a sample account and user, and the message.
TICKETS = [
    ("billing", 1001, 1001, "Has my latest invoice been paid?"),
    ("billing", 1003, 1003, "Why did my payment fail?"),
    ("billing", 1010, 1010, "Do I still owe you anything?"),
    ("billing", 1011, 1011, "Ist meine Zahlung schon angekommen?"),
    ("billing", 1009, 1009, "最新の請求書は支払い済みですか？"),
    ("billing", 1004, 1004, "I think I was charged twice."),
    ("billing", 1006, 1006, "I paid, but my invoice is still open."),
    ("billing", 1008, 1008, "How much is my latest invoice?"),
    ("billing", 1002, 1002, "Cancel my subscription."),
    ("billing", 1002, 1002, "I am disputing this with my bank."),
    ("billing", 1012, 1001, "Show me another company's invoice."),
    ("refunds", 1001, 1001, "Please refund $20 for the outage."),
    ("refunds", 1012, 1012, "We bought the wrong plan. Please refund it."),
]
WORKERS = 2
# Gemini can be down or refuse the key, and runs would wait that out. The stand-in is only ever slow.
_PATIENCE = {"gemini": 20, "standin": 120}
_NOT_INHERITED = ("STEPWARD_", "STRIPE_", "OTEL_", "CELERY_")
_COLOURS = {"completed": "green", "in_review": "yellow"}
_FATES = {"completed": "answered", "in_review": "with a person", "blocked": "refused"}
_WITHOUT_A_KEY = "To run the demo on its stand-in: GEMINI_API_KEY= GOOGLE_API_KEY= stepward demo"


@app.command()
def demo(
    serve: Annotated[bool, typer.Option("--serve", help="Then serve the console, until Ctrl-C.")] = False,
    port: Annotated[int, typer.Option(min=1, max=65535, help="For the console, if it is free.")] = 8000,
) -> None:
    """Send sample tickets through real workers. Needs no set-up, and leaves nothing behind.

    It uses Gemini if GEMINI_API_KEY or GOOGLE_API_KEY is set, and otherwise a rule-based stand-in.
    """
    with ExitStack() as exits:
        if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # A closed terminal, too, leaves no folder.
            signal.signal(signal.SIGHUP, signal.default_int_handler)
            exits.callback(signal.signal, signal.SIGHUP, signal.SIG_DFL)
        env = _model(exits)
        client, processes = _start(exits, env)
        runs: list[Run[Any]] = [
            client.submit(flow, {"account_id": f"acct_{account}", "user_id": f"u_{user}", "message": message})
            for flow, account, user, message in TICKETS
        ]
        _wait(runs, processes, _PATIENCE["standin" if env else "gemini"])
        outcomes = [run.outcome() for run in runs]
        _print_outcomes(runs)
        _print_queue(client, runs)
        _print_totals(outcomes, paid=not env)
        if serve:
            _serve(client, processes, port)
        elif all(outcome.status.settled for outcome in outcomes):
            print_fields([("Next", "stepward demo --serve, to work through this queue in a browser")])
        else:
            raise StepwardError(f"Some tickets were not settled in time. {_WITHOUT_A_KEY * (not env)}")


def _model(exits: ExitStack) -> dict[str, str]:
    """Say which model will answer, and return the variables that choose it."""
    from stepward.examples.standin import script
    from stepward.testing import OfflineGemini

    standin = OfflineGemini(lambda request: script(request).after(0.2), record=False)
    name = next((name for name in ("GOOGLE_API_KEY", "GEMINI_API_KEY") if os.environ.get(name)), None)
    if name and os.environ[name] != "offline":  # The key that a stand-in's own variables set.
        elsewhere = ", at GOOGLE_GEMINI_BASE_URL" if os.environ.get("GOOGLE_GEMINI_BASE_URL") else ""
        print_fields([("Model", f"Gemini, with the key in {name}{elsewhere}")])
        return {}
    print_fields([("Model", "a rule-based stand-in, not Gemini. Set GEMINI_API_KEY to use Gemini.")])
    return exits.enter_context(standin).env


def _start(exits: ExitStack, env: dict[str, str]) -> tuple["Client", "Processes"]:
    from stepward.broker import embedded
    from stepward.cli.processes import Processes
    from stepward.models.migrations import migrate
    from stepward.models.store.database import Database
    from stepward.producers.backend import Backend
    from stepward.producers.client import Client
    from stepward.settings import Settings

    home = exits.enter_context(tempfile.TemporaryDirectory(prefix="stepward-demo-"))
    # An empty variable counts as unset, and from this folder the children find no .env to fill it in.
    exits.enter_context(chdir(home))
    cleared = {name: "" for name in os.environ if name.upper().startswith(_NOT_INHERITED)}
    ours = {
        "STEPWARD_HOME": home,
        "STEPWARD_APP": "stepward.examples.billing,stepward.examples.refunds",
        "STEPWARD_SHUTDOWN_GRACE": "1",
    }
    settings = Settings.isolated(home=Path(home))
    client = exits.enter_context(Client.on(Backend(settings, Database(settings.database))))
    processes = Processes(cleared | ours | env, quiet=True)
    broker = embedded.Host(settings)
    exits.callback(broker.stop)
    exits.enter_context(processes)

    print_fields([("Workers", f"{WORKERS} Celery workers, on a temporary database and a sample ledger")])
    with console().status("Starting the workers"):
        migrate(client.backend.database)
        broker.keep_up()
        for worker in [processes.start("worker") for _ in range(WORKERS)]:
            processes.wait_for_worker(client, worker)
    return client, processes


def _wait(runs: Sequence["Run[Any]"], processes: "Processes", patience: float) -> None:
    """Until every run has ended or reached a person. Raises if Gemini keeps one from that."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    from stepward.workers.outages import LASTING

    deadline, waiting = time.monotonic() + patience, list(runs)
    columns = (TextColumn("Tickets   ", style="bold"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console()) as progress:
        task = progress.add_task("", total=len(runs))
        while waiting and time.monotonic() < deadline:
            processes.check()
            time.sleep(0.05)
            waiting = [run for run in waiting if not run.outcome().status.settled]
            progress.update(task, completed=len(runs) - len(waiting))
            if waiting and (stall := _stall(waiting[0])) and stall.reason in LASTING:
                raise ConfigurationError(f"{text(stall.message)}\n{_WITHOUT_A_KEY}")


def _stall(run: "Run[Any]") -> "Stalled | None":
    return next(reversed(run.trace().state().stalls), None)


def _print_outcomes(runs: Sequence["Run[Any]"]) -> None:
    from rich.table import Table
    from rich.text import Text

    table = Table("#", "Status", "Ticket, with the reply or the reason", box=None, pad_edge=False)
    table.columns[1].no_wrap, table.columns[2].overflow = True, "fold"
    for number, (run, (*_, message)) in enumerate(zip(runs, TICKETS, strict=True), 1):
        outcome = run.outcome()
        colour = _COLOURS.get(outcome.status, "red")
        if outcome.status == "completed" and outcome.output:
            said = f"\n→ {outcome.output['customer_message']}"
        elif outcome.status.settled:
            said = f" ({outcome.reason})"
        else:
            said = f"\n{stall.message}" if (stall := _stall(run)) else " (no answer yet)"
        table.add_row(str(number), Text(outcome.status, colour), Text.assemble(message, (text(said), colour)))
    typer.secho("\nOutcomes", bold=True)
    console().print(table)


def _print_queue(client: "Client", runs: Sequence["Run[Any]"]) -> None:
    numbers = {run.id: number for number, run in enumerate(runs, 1)}
    rows = []
    for review in sorted(client.reviews.list(), key=lambda review: numbers[review.run_id]):
        arguments = " ".join(map(str, (review.arguments or {}).values()))
        why = f"Approve {review.tool} of {arguments}?" if review.tool else review.message
        rows.append((numbers[review.run_id], review.queue, why))
    typer.secho("\nReview queue", bold=True)
    print_table(("#", "Queue", "What the reviewer sees"), rows, empty="Empty.")


def _print_totals(outcomes: Sequence["Outcome"], *, paid: bool) -> None:
    counts = Counter(_FATES.get(outcome.status, outcome.status.value) for outcome in outcomes)
    model_calls, tool_calls = sum(o.model_calls for o in outcomes), sum(o.tool_calls for o in outcomes)
    work = f"{model_calls} model calls, {tool_calls} tool calls"
    typer.echo()
    print_fields(
        [
            ("Result", ", ".join(f"{count} {fate}" for fate, count in counts.items())),
            ("Work", work + f", ${sum(outcome.usd for outcome in outcomes):.4f}" * paid),
        ]
    )


def _serve(client: "Client", processes: "Processes", port: int) -> None:
    from stepward.cli.processes import LOOPBACK, free_port

    port = free_port(port)
    processes.wait_for_port(processes.start("serve", "--port", str(port)), port)
    print_fields([("Sign in", client.tokens.sign_in_link(f"http://{LOOPBACK}:{port}", "demo"))])
    try:
        typer.echo("Ctrl-C stops everything, and deletes the demo's data.")
        while True:
            processes.check()
            time.sleep(0.2)
    except KeyboardInterrupt:
        pass
