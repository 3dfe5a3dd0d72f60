"""DBOS: an async workflow on a queue, with one step for each model call and each tool call.

Tuned: uvloop, `gc.freeze()`, four executor threads, a pool of eight without pre-ping, and queue polling every
50 ms (10 ms when latency is measured). Tickets are enqueued a hundred to a transaction.
"""

import asyncio
import gc
import os
import sys
import time

import sqlalchemy
import uvloop
from dbos import DBOS, DBOSClient, EnqueueOptions, WorkflowHandle

from benchmarks.flow import Json
from benchmarks.systems.base import Setup, System

NAME = "benchmark"
ENQUEUE: EnqueueOptions = {"queue_name": "tickets", "workflow_name": "ticket", "app_version": "1"}
TRANSACTION_SIZE = 100


class Dbos(System):
    requests = "typed"

    def start(self) -> None:
        for _ in range(self.setup.workers):
            self.spawn_ready("-m", __name__, self.requests)
        self.engine = sqlalchemy.create_engine(self.setup.database_url.replace("://", "+psycopg://", 1))
        self.client = DBOSClient(system_database_engine=self.engine, application_name=NAME)

    def submit(self, tickets: list[Json]) -> list[WorkflowHandle[Json]]:
        handles = []
        for start in range(0, len(tickets), TRANSACTION_SIZE):
            with self.engine.begin() as connection:
                for ticket in tickets[start : start + TRANSACTION_SIZE]:
                    handles.append(self.client.enqueue_in_transaction(connection, ENQUEUE, ticket))
        return handles

    def wait(self, handles: list[WorkflowHandle[Json]]) -> None:
        # The queue is first in, first out, so one row is enough to watch until nearly the end.
        handles[-1].get_result(polling_interval_sec=0.1)
        while self.client.list_queued_workflows(limit=1, load_input=False, load_output=False):
            time.sleep(0.02)

    def outputs(self, handles: list[WorkflowHandle[Json]]) -> list[Json]:
        return [handle.get_result() for handle in handles]

    def run_one(self, ticket: Json) -> Json:
        return self.client.enqueue(ENQUEUE, ticket).get_result(polling_interval_sec=0.005)


class DbosWire(Dbos):
    requests = "wire"


async def work(setup: Setup, requests: str) -> None:
    # Imported here to keep the SDK out of the producer.
    from benchmarks.systems.agent import Agent, WireAgent

    agent = {"typed": Agent, "wire": WireAgent}[requests](setup)
    DBOS(
        config={
            "name": NAME,
            "system_database_url": setup.database_url,
            "application_version": ENQUEUE["app_version"],
            "executor_id": str(os.getpid()),
            "max_executor_threads": 4,
            "sys_db_pool_size": 8,
            "db_engine_kwargs": {"pool_pre_ping": False},
            "enable_otlp": False,
            "log_level": "WARNING",
        }
    )

    @DBOS.step(name="model")
    async def call_model(contents: list[Json]) -> Json:
        return await agent.generate(contents)

    @DBOS.step(name="tool")
    async def call_tool(call: Json) -> Json:
        return agent.run_tool(call)

    @DBOS.workflow(name=ENQUEUE["workflow_name"])
    async def handle(ticket: Json) -> Json:
        contents = [agent.opening(ticket)]
        while calls := agent.calls(content := await call_model(contents)):
            contents += [content, {"role": "user", "parts": [await call_tool(call) for call in calls]}]
        return agent.answer(content)

    DBOS.launch()
    await DBOS.register_queue_async(
        ENQUEUE["queue_name"],
        worker_concurrency=setup.concurrency,
        polling_interval_sec=0.01 if setup.low_latency else 0.05,
    )
    gc.freeze()
    print("ready", flush=True)
    # Ends with the producer, whose pipe closes. A thread waiting on it would take one of the executor's four.
    asyncio.get_running_loop().add_reader(sys.stdin, os._exit, 0)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(work(Setup.from_environment(), sys.argv[1]))
