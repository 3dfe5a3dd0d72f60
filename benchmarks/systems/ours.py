"""Stepward as shipped: default settings, apart from the number of workers and their concurrency."""

import os
import time
from contextlib import closing, suppress
from http.client import HTTPConnection

from benchmarks import flow
from benchmarks.flow import Json
from benchmarks.systems.base import Setup, System
from stepward import Budget, Client, Contract, Flow, read
from stepward.models.migrations import migrate
from stepward.models.store import registry
from stepward.producers.run import Run
from tests.support.servers import free_port
from tests.support.waiting import until

TICKETS = Contract("tickets", input=flow.Ticket, output=flow.Reply)
TRANSACTION_SIZE = 100


class Stepward(System):
    needs_broker = True

    def start(self) -> None:
        setup = self.setup
        self.client = Client(setup.database_url, setup.broker_url)
        self.database = self.client.backend.database
        migrate(self.database)
        self.env = {"STEPWARD_DATABASE_URL": setup.database_url, "STEPWARD_BROKER_URL": setup.broker_url}
        for _ in range(setup.workers):
            self.spawn(
                "-m", "stepward", "worker", __name__, f"--concurrency={setup.concurrency}", env=self.env
            )
        while self._workers() < setup.workers:
            if any(process.poll() is not None for process in self.processes):
                raise RuntimeError("A Stepward worker did not start; its error is above.")
            time.sleep(0.1)

    def _workers(self) -> int:
        with self.database.read() as tx:
            return len(registry.workers(tx))

    def submit(self, tickets: list[Json]) -> list[Run[flow.Reply]]:
        return [
            run
            for start in range(0, len(tickets), TRANSACTION_SIZE)
            for run in self.client.submit_many(TICKETS, tickets[start : start + TRANSACTION_SIZE])
        ]

    def wait(self, handles: list[Run[flow.Reply]]) -> None:
        # Runs start oldest first, so one row is enough to watch until nearly the end.
        handles[-1].wait()
        while True:
            with self.database.read() as tx:
                if not tx.value("SELECT count(*) FROM stepward_work"):
                    return
            time.sleep(0.02)

    def outputs(self, handles: list[Run[flow.Reply]]) -> list[Json | None]:
        return [(output := run.outcome().output) and output.model_dump() for run in handles]

    def run_one(self, ticket: Json) -> Json | None:
        output = self.client.submit(TICKETS, ticket).wait().output
        return output and output.model_dump()


class Watched(Stepward):
    """With Flower attached, which turns on an event for each step. Its CPU time counts as the workers'."""

    def start(self) -> None:
        super().start()
        port = free_port()
        self.spawn("-m", "stepward", "flower", f"--port={port}", env=self.env)

        def sees_steps() -> bool:
            self.run_one(flow.ticket(0))
            with suppress(OSError), closing(HTTPConnection("127.0.0.1", port)) as flower:
                flower.request("GET", "/metrics")
                lines = flower.getresponse().read().decode().splitlines()
                counts = [line for line in lines if line.startswith("flower_events_total")]
                return sum('type="task-succeeded"' in line for line in counts) >= 2 * self.setup.workers
            return False

        until(sees_steps, 90, "Flower to see every worker's steps")


if "BENCHMARK_SETUP" in os.environ:  # In a worker.
    _shape = Setup.from_environment().shape
    tickets = Flow(
        TICKETS,
        model=flow.MODEL,
        prompt=flow.PROMPT,
        tools=[read(function) for function in _shape.functions()],
        budget=Budget(model_calls=_shape.model_calls + 3, tool_calls=_shape.steps + 3, usd=1),
    )
