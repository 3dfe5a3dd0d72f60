"""What a system has to offer to be measured."""

import json
import os
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from benchmarks.flow import Json, Shape

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Setup:
    """One trial's surroundings. The database is empty, and `concurrency` is for each worker process."""

    database_url: str
    broker_url: str | None
    model_url: str
    workers: int
    concurrency: int
    shape: Shape
    low_latency: bool

    @property
    def environment(self) -> dict[str, str]:
        """For a worker: this setup, and the SDK pointed at the stand-in."""
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(
                ("GOOGLE_", "GEMINI_", "STEPWARD_", "DBOS", "LANGSMITH_", "LANGCHAIN_", "OTEL_")
            )
            and not name.lower().endswith("_proxy")
        }
        return inherited | {
            "BENCHMARK_SETUP": json.dumps(asdict(self)),
            "GEMINI_API_KEY": "stand-in",
            "GOOGLE_GEMINI_BASE_URL": self.model_url,
            "GOOGLE_GENAI_USE_ENTERPRISE": "false",
        }

    @classmethod
    def from_environment(cls) -> "Setup":
        fields = json.loads(os.environ["BENCHMARK_SETUP"])
        return cls(**{**fields, "shape": Shape(**fields["shape"])})


class System(ABC):
    """Runs in the producer's process. The clock covers `submit` and `wait`; `outputs` is read after it."""

    needs_broker = False
    concurrency = 100
    """Flows in flight in each worker process, unless the scenario or the command line says otherwise."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.processes: list[subprocess.Popen[str]] = []
        self.log = tempfile.TemporaryFile("a+")  # noqa: SIM115

    @abstractmethod
    def start(self) -> None:
        """Create the tables, `spawn` the workers and return when all of them are ready."""

    @abstractmethod
    def submit(self, tickets: list[Json]) -> list[Any]:
        """Hand in the tickets in the system's cheapest way, and return a handle for each."""

    @abstractmethod
    def wait(self, handles: list[Any]) -> None:
        """Return when every flow has ended, spending as little CPU as possible."""

    @abstractmethod
    def outputs(self, handles: list[Any]) -> list[Any]:
        """Return each flow's answer as JSON data, in the handles' order."""

    def run_one(self, ticket: Json) -> Any:
        """Submit one ticket and return its answer as soon as possible."""
        handles = self.submit([ticket])
        self.wait(handles)
        return self.outputs(handles)[0]

    @property
    def pids(self) -> list[int]:
        """The processes whose CPU time counts as the workers', with their children's."""
        return [process.pid for process in self.processes]

    def spawn(self, *arguments: str, env: Json | None = None, **options: Any) -> subprocess.Popen[str]:
        """Start `python *arguments` as a worker. Its output goes to `log`, clear of the report."""
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=ROOT,
            env=self.setup.environment | (env or {}),
            text=True,
            **{"stdin": subprocess.PIPE, "stdout": self.log, "stderr": self.log, **options},
        )
        self.processes.append(process)
        return process

    def spawn_ready(self, *arguments: str) -> None:
        """Start a worker that prints `ready`, and wait for that."""
        if self.spawn(*arguments, stdout=subprocess.PIPE).stdout.readline() != "ready\n":
            raise RuntimeError(
                f"The worker `python {' '.join(arguments)}` did not start; its error is above."
            )

    def stop(self) -> None:
        for process in self.processes:
            process.terminate()
        for process in self.processes:
            try:
                process.wait(15)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
