"""A fleet with servers of its own to break, and the audit of what it did."""

import signal
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from benchmarks.faults import app
from benchmarks.faults.world import World
from stepward import DatabaseUnavailable
from stepward.models.encoding import dumps
from stepward.models.steps import Called, Replied
from stepward.models.store import runs
from tests.support.fleet import Fleet
from tests.support.servers import Postgres, Redis
from tests.support.waiting import until

Process = subprocess.Popen[bytes]


class Site:
    """Keywords are settings. With `embedded` it has SQLite and the workers' own broker."""

    def __init__(self, latency: float = 0, *, embedded: bool = False, **settings: Any) -> None:
        with ExitStack() as exits:
            folder = Path(exits.enter_context(tempfile.TemporaryDirectory(prefix="stepward-faults-")))
            self.world = World(folder)
            if not embedded:
                self.postgres = settings["postgres"] = exits.enter_context(Postgres())
                self.redis = settings["redis"] = exits.enter_context(Redis())
            script = app.model(self.world, latency)
            self.fleet = exits.enter_context(Fleet(folder, app.__name__, script, record=False, **settings))
            self._exits = exits.pop_all()
        self.client = self.fleet.client
        self.tickets: dict[str, str] = {}
        self.frozen: defaultdict[int, list[float]] = defaultdict(list)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._exits.close()

    def start_workers(self, count: int) -> list[Process]:
        workers = [self.fleet.start_worker(wait=False) for _ in range(count)]
        for worker in workers:
            self.fleet.wait_for_worker(worker)
        return workers

    def freeze(self, worker: Process) -> None:
        worker.send_signal(signal.SIGSTOP)

    def thaw(self, worker: Process) -> None:
        self.frozen[worker.pid].append(time.time())
        worker.send_signal(signal.SIGCONT)

    def submit(self, name: str, **fields: Any) -> Any:
        """The key makes it safe to submit again when the answer was lost."""
        run = self.client.submit(app.STORM, {"name": name, "account": name} | fields, key=name)
        self.tickets[run.id] = name
        return run

    def open_runs(self) -> int:
        with self.fleet.database.read() as tx:
            return int(tx.value("SELECT count(*) FROM stepward_work"))

    def review(self) -> Counter[str]:
        """Answer each write of unknown outcome from the provider's records, as a reviewer would."""
        seen: Counter[str] = Counter()
        for item in self.client.reviews.list(limit=500):
            seen[item.reason] += 1
            if item.kind == "unknown_write":
                happened = self.world.payments(self.tickets[item.run_id]) > 0
                self.client.reviews.settle(item.id, by="audit", happened=happened)
            else:
                self.client.reviews.reject(item.id, by="audit", reason=item.reason)
        return seen

    def finish(self, timeout: float) -> Counter[str]:
        """Review until no run is open. Call it only when no worker is frozen with a write in hand."""
        reviewed: Counter[str] = Counter()

        def done() -> bool:
            try:
                reviewed.update(self.review())
                return not self.open_runs()
            except DatabaseUnavailable:
                return False

        until(done, timeout, lambda: f"{self.open_runs()} runs are stuck\n{self.fleet.log()[-3000:]}")
        return reviewed

    def audit(self) -> list[str]:
        """Every broken promise."""
        with self.fleet.database.read() as tx:
            outcomes, steps = runs.outcomes(tx, list(self.tickets)), runs.steps(tx, list(self.tickets))
        marks, broken = self.world.marks(), []
        for run_id, name in self.tickets.items():
            outcome, paid = outcomes.get(run_id), self.world.payments(name)
            if outcome is None or outcome.status != "completed":
                broken.append(f"{name} did not complete: {outcome and (outcome.status, outcome.message)}")
                continue
            if paid != outcome.output["refunded"]:
                broken.append(f"{name} was paid {paid} times, and says {outcome.output}")
            replies = [step for step in steps[run_id] if isinstance(step, Replied)]
            kept = {f"model{position}": dumps(reply.parts) for position, reply in enumerate(replies)}
            kept["read"] = next(step.output for step in steps[run_id] if isinstance(step, Called))
            for what, stored in kept.items():
                saved = next(mark for mark in marks[name, what] if mark.nonce in stored)
                # A worker that froze with a call in hand sends it when it wakes: that call was in flight.
                if any(
                    mark.at > saved.at
                    and not any(saved.at < woke < mark.at for woke in self.frozen[mark.pid])
                    for mark in marks[name, what]
                ):
                    broken.append(f"{name}: {what} was repeated after its checkpoint")
        return broken
