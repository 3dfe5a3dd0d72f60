"""Real worker processes on a database and broker of their own, with an offline Gemini."""

import os
import signal
import subprocess
import sys
import uuid
from pathlib import Path

from stepward import Client
from stepward.errors import DatabaseUnavailable
from stepward.models.store import registry
from stepward.models.store.database import Database
from stepward.producers.backend import Backend
from stepward.settings import Settings
from stepward.testing import OfflineGemini
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]


class Fleet:
    """Without `postgres` and `redis` it is the embedded default. Other keywords are STEPWARD_ settings."""

    def __init__(
        self, folder, app, script=(), *, postgres=None, redis=None, env=None, record=True, **settings
    ):
        self.folder = Path(folder)
        self.gemini = OfflineGemini(script, record=record).__enter__()
        settings = {"app": app, "home": self.folder / "home"} | settings
        if postgres:
            settings.setdefault("database_url", postgres.create_database())
        if redis:
            settings |= {"broker_url": redis.url, "broker_prefix": f"{uuid.uuid4().hex}:"}
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("STEPWARD_", "GOOGLE_", "GEMINI_", "OTEL_"))
            and not name.lower().endswith("_proxy")
        }
        ours = {f"STEPWARD_{name.upper()}": str(value) for name, value in settings.items()}
        self.env = inherited | self.gemini.env | ours | {"PYTHONPATH": str(ROOT)} | (env or {})
        shared = ("home", "database_url", "broker_url", "broker_prefix")
        self.settings = Settings.isolated(**{name: settings[name] for name in shared if name in settings})
        self.database = Database(self.settings.database)
        self.processes = []
        self._client = None

    @property
    def client(self):
        if self._client is None:
            self._client = Client.on(Backend(self.settings, self.database))
        return self._client

    def spawn(self, *command, env=None):
        """Start `python *command`. Its output goes to `log()`."""
        with (self.folder / "fleet.log").open("ab") as log:
            process = subprocess.Popen(
                [sys.executable, *command],
                cwd=self.folder,
                env=self.env | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.processes.append(process)
        return process

    def start_worker(self, *arguments, env=None, wait=True):
        process = self.spawn("-m", "stepward", "worker", *arguments, env=env)
        if wait:
            self.wait_for_worker(process)
        return process

    def wait_for_worker(self, process):
        def beating():
            assert process.poll() is None, self.log()
            return any(worker.id.endswith(f":{process.pid}") for worker in self.workers())

        until(beating, 90, self.log)

    def workers(self):
        try:
            with self.database.read() as tx:
                return registry.workers(tx)
        except DatabaseUnavailable:
            return []

    def cli(self, *arguments, check=True, env=None, **options):
        done = subprocess.run(
            [sys.executable, "-m", "stepward", *map(str, arguments)],
            cwd=self.folder,
            env=self.env | {"COLUMNS": "120"} | (env or {}),
            capture_output=True,
            text=True,
            timeout=150,
            **options,
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def log(self):
        path = self.folder / "fleet.log"
        return path.read_text() if path.exists() else ""

    def close(self):
        for process in self.processes:
            process.send_signal(signal.SIGCONT)
            process.kill()
        for process in self.processes:
            process.wait()
        (self._client or self.database).close()
        self.gemini.__exit__(None, None, None)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()
