"""Following a batch from the terminal, with a worker of the command's own where there is none."""

import time
from collections import deque
from contextlib import ExitStack, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

import typer
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

from stepward.cli import batch_screens as screens
from stepward.cli.common import connect, console, print_json, text
from stepward.cli.processes import Child, ChildFailed, Processes
from stepward.errors import DatabaseUnavailable
from stepward.models.batches import Batch
from stepward.producers.client import Client
from stepward.producers.tickets import check_results_path

UNFINISHED, INTERRUPTED = 3, 130
_MOST_STARTS = 5
_RATE_OVER = 30
_LOG_EVERY = 10
_OUTAGE_PATIENCE = 300


class Watch:
    """Progress and notices go to standard error, and the report to standard output."""

    def __init__(self, client: Client, flow: str, out: Path | None, as_json: bool) -> None:
        if out:
            check_results_path(out)
        self._client, self._flow, self._out, self._as_json = client, flow, out, as_json
        self._settings = client.backend.settings
        self._exits = ExitStack()
        self._console = console(stderr=True)
        self._worker: Child | None = None
        self._starts = 0
        self._id: str | None = None
        self._aside: list[str] = []
        self._notices: set[str] = set()
        self._seen: deque[tuple[float, int]] = deque()
        self._logged_at = self._reached_at = time.monotonic()
        self._bar = Progress(
            BarColumn(20),
            TextColumn("{task.description}", markup=False, table_column=Column(overflow="fold")),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("", total=None)

    def __enter__(self) -> Self:
        self._processes = self._exits.enter_context(Processes(quiet=True))
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        self._stop_bar()
        if kind is KeyboardInterrupt:
            going = "Its worker is finishing the steps in hand." if self._worker else ""
            going = going or "Workers go on with what is stored; `stepward batch pause` stops them."
            self.say(f"Interrupted. Nothing is lost, and the same command carries on. {going}")
        self._exits.close()
        if kind is KeyboardInterrupt:
            raise typer.Exit(INTERRUPTED)

    def _stop_bar(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def say(self, *lines: str) -> None:
        for line in lines:
            self._console.print(text(line), soft_wrap=True)

    def known(self) -> Any:
        """The flow, from STEPWARD_APP if no worker has it, so that a preview needs no worker or database."""
        if self._settings.app and not self._served():
            from stepward.flow.loading import load

            return load(self._settings.app).get(self._flow, self._flow)
        return self._flow

    def _served(self) -> bool:
        with suppress(DatabaseUnavailable):
            return any(self._flow in worker.releases for worker in self._client.fleet.workers())
        return False

    def start_worker(self) -> None:
        """Only on the embedded default: a laptop's code must not join a production fleet unasked."""
        settings = self._settings
        if settings.database_url or settings.broker_url:
            return
        if not settings.app:
            if not self._id:  # Before the error about a missing database or flow.
                self._once(self._no_worker())
            return
        if self._worker:
            try:
                self._processes.check(self._worker)
                return
            except ChildFailed:
                if self._starts >= _MOST_STARTS:
                    raise
                self._processes.stop(self._worker)
                self.say("The worker has stopped. Starting another.")
        elif self._served():
            return
        else:
            self.say(f"No worker is running. Starting one for {settings.app}, until this command ends.")
            with suppress(DatabaseUnavailable), connect() as every_tenant:
                self._aside = every_tenant.batches.set_aside(but=self._id)
        self._starts += 1
        self._worker = self._processes.start_worker(self._client)

    def loading(self, stage: str, rows: int, total: int | None) -> None:
        self._show(
            f"{stage.capitalize()} {rows:,}" + (f" of {total:,}" if total else "") + " rows", rows, total
        )

    def _show(self, line: str, done: int, total: int | None) -> None:
        self._bar.update(self._task, description=line, completed=done, total=total)
        self._bar.start()
        if self._bar.disable and time.monotonic() - self._logged_at >= _LOG_EVERY:
            self._logged_at = time.monotonic()
            self.say(line)

    def finish(self, id: str, wait: bool) -> None:
        batches, self._id = self._client.batches, id
        batch = self._follow(id) if wait else batches.get(id)
        self._stop_bar()
        if not wait and not batch.at_rest:
            self._notify()
        if self._out:
            self.say(screens.wrote(batches.export(id, self._out), self._out))
        (print_json if self._as_json else screens.batch)(batch)
        if wait and batch.state != "finished":
            raise typer.Exit(UNFINISHED)

    def _follow(self, id: str) -> Batch:
        while True:
            try:
                batch = self._client.batches.wait(id, on_progress=self._update)
                if batch.state != "set_aside":
                    return batch
                self._client.batches.resume(id)
            except DatabaseUnavailable as error:
                if time.monotonic() - self._reached_at > _OUTAGE_PATIENCE:
                    raise
                self._once({f"{error}. Trying again."})
                time.sleep(1)

    def _update(self, batch: Batch) -> None:
        now = self._reached_at = time.monotonic()
        if not batch.at_rest:
            self.start_worker()
        while self._aside:
            if (other := self._aside.pop()) != batch.id:
                self.say(f"The unfinished batch {other} is set aside. Its own command carries it on.")
        if batch.at_rest:
            return
        self._notify()
        self._seen.append((now, batch.done))
        while len(self._seen) > 2 and now - self._seen[1][0] > _RATE_OVER:
            self._seen.popleft()
        since, before = self._seen[0]
        parts = [f"{batch.done:,}/{batch.runs:,}"]
        if batch.done > before:
            rate = (batch.done - before) / (now - since)
            pace = f"{rate:,.1f}/s" if rate >= 1 else f"{60 * rate:.1f}/min"
            parts += [pace, f"{timedelta(seconds=round((batch.runs - batch.done) / rate))} left"]
        settled = {
            status: rows for status, rows in batch.counts.items() if status not in ("queued", "running")
        }
        parts += [screens.dollars(batch.usd), screens.tally(settled)]
        self._show("  ".join(parts).rstrip(), batch.done, batch.runs)

    def _notify(self) -> None:
        notices = {
            f"{each.model} is paused ({each.reason}): {each.message}" for each in self._client.fleet.paused()
        }
        self._once(notices | self._no_worker())

    def _no_worker(self) -> set[str]:
        if self._served():
            return set()
        settings = self._settings
        own = not (settings.database_url or settings.broker_url or settings.app)
        how = "Start one with `stepward worker MODULE`" + ", or set STEPWARD_APP=MODULE" * own
        return {f"No worker has the flow {self._flow}, and nothing runs until one does. {how}."}

    def _once(self, notices: set[str]) -> None:
        self.say(*sorted(notices - self._notices))
        self._notices = notices
