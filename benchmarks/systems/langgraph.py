"""LangGraph: a model node and a tool node, checkpointed to PostgreSQL with `durability="sync"`.

It has no queue, so tickets and answers cross a pipe, for free and not durably. The nodes call the SDK
directly, without LangChain's messages. Tuned: uvloop, `gc.freeze()`, and a pool of eight.
"""

import asyncio
import gc
import json
import operator
import sys
from itertools import count
from typing import Annotated, Any, TypedDict

import uvloop

from benchmarks.flow import Json
from benchmarks.systems.base import Setup, System

LONGEST_LINE = 2**30


class LangGraph(System):
    """Each worker gets its share of a submission as one line, and answers it with one line."""

    def start(self) -> None:
        self.numbers = count()
        self.answers: dict[int, Any] = {}
        self.busy: list[Any] = []
        for _ in range(self.setup.workers):
            self.spawn_ready("-m", __name__)

    def submit(self, tickets: list[Json]) -> list[int]:
        jobs = [(next(self.numbers), ticket) for ticket in tickets]
        for index, process in enumerate(self.processes):
            if share := [job for job in jobs if job[0] % len(self.processes) == index]:
                print(json.dumps(share), file=process.stdin, flush=True)
                self.busy.append(process)
        return [number for number, _ in jobs]

    def wait(self, handles: list[int]) -> None:
        while self.busy:
            self.answers.update(json.loads(self.busy.pop().stdout.readline()))

    def outputs(self, handles: list[int]) -> list[Any]:
        return [self.answers.pop(number) for number in handles]


class State(TypedDict):
    contents: Annotated[list[Json], operator.add]


async def work(setup: Setup) -> None:
    # Imported here to keep them out of the producer.
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
    from langgraph.graph import END, START, StateGraph
    from psycopg.rows import dict_row
    from psycopg_pool import AsyncConnectionPool

    from benchmarks.systems.agent import Agent

    agent = Agent(setup)

    async def call_model(state: State) -> State:
        return {"contents": [await agent.generate(state["contents"])]}

    async def call_tools(state: State) -> State:
        results = [agent.run_tool(call) for call in agent.calls(state["contents"][-1])]
        return {"contents": [{"role": "user", "parts": results}]}

    async def choose(state: State) -> str:
        return "tools" if agent.calls(state["contents"][-1]) else END

    builder = StateGraph(State).add_node("model", call_model).add_node("tools", call_tools)
    builder.add_edge(START, "model").add_conditional_edges("model", choose).add_edge("tools", "model")
    slots = asyncio.Semaphore(setup.concurrency)
    options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}

    async with agent.session, AsyncConnectionPool(setup.database_url, min_size=8, kwargs=options) as pool:
        saver = AsyncPostgresSaver(pool)
        await saver.setup()
        graph = builder.compile(checkpointer=saver)

        async def handle(number: int, ticket: Json) -> tuple[int, Json]:
            config = {
                "configurable": {"thread_id": str(number)},
                "recursion_limit": 2 * setup.shape.steps + 10,
            }
            async with slots:
                state = await graph.ainvoke({"contents": [agent.opening(ticket)]}, config, durability="sync")
            return number, agent.answer(state["contents"][-1])

        lines = asyncio.StreamReader(limit=LONGEST_LINE)
        await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(lines), sys.stdin
        )
        gc.freeze()
        print("ready", flush=True)
        async for line in lines:
            print(json.dumps(await asyncio.gather(*(handle(*job) for job in json.loads(line)))), flush=True)


if __name__ == "__main__":
    uvloop.run(work(Setup.from_environment()))
