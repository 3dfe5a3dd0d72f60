"""The fault harness's flow, and one whose lifespan leaves a file when it closes."""

import asyncio
import os
from pathlib import Path

from benchmarks.faults.app import flow as storm  # noqa: F401
from tests.support.shop import shop


async def lifespan():
    yield
    await asyncio.to_thread(Path(f"closed.{os.getpid()}").touch)


flow = shop(lifespan=lifespan)
