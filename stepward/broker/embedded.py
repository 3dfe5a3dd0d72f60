"""The broker when none is configured: a private Redis on a unix socket or, without one, a folder."""

import fcntl
import hashlib
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path
from urllib.parse import quote

from stepward.errors import ConfigurationError
from stepward.settings import Settings

_LONGEST_SOCKET = 100
# Stops the server when our end of the pipe closes, however this process ends.
_TIED = '"$@" & read -r _; kill $!; wait'


def folder(settings: Settings) -> Path:
    """Beside the database, so that whoever finds the one finds the other."""
    database = Path(settings.database.partition(":///")[2].partition("?")[0]).resolve()
    return database.with_name(f"{database.stem}-broker")


def _binary() -> str | None:
    return shutil.which("redis-server") or shutil.which("valkey-server")


def uses_redis(settings: Settings) -> bool:
    """Workers choose and clients follow, since the two may not have the same PATH."""
    choice = folder(settings) / "kind"
    return choice.read_text() == "redis" if choice.exists() else _binary() is not None


def _socket(settings: Settings) -> Path:
    path = folder(settings) / "redis.sock"
    if len(bytes(path)) <= _LONGEST_SOCKET:
        return path
    return Path(f"/tmp/stepward-{hashlib.sha256(bytes(path)).hexdigest()[:16]}/redis.sock")


def redis_url(settings: Settings) -> str:
    return f"redis+socket://{quote(str(_socket(settings)))}"


class Host:
    """Keeps the embedded broker up. Every worker is one, so that it outlasts whichever started it."""

    def __init__(self, settings: Settings) -> None:
        self._folder = folder(settings)
        self._socket = _socket(settings)
        self._server: subprocess.Popen[bytes] | None = None
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._redis = uses_redis(settings) and (_binary() is not None or self._answers())
        draft = self._folder / f"kind.{os.getpid()}"
        draft.write_text("redis" if self._redis else "files")
        draft.replace(self._folder / "kind")

    def _answers(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(1)
            return probe.connect_ex(str(self._socket)) == 0

    def keep_up(self) -> None:
        binary = self._redis and not self._answers() and _binary()
        if not binary:
            return
        with (self._folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if self._answers():
                return
            self.stop()
            self._socket.parent.mkdir(mode=0o700, exist_ok=True)
            if self._socket.parent.stat().st_uid != os.getuid():
                raise ConfigurationError(f"{self._socket.parent} belongs to another user")
            options = [
                "--port",
                "0",
                "--unixsocket",
                str(self._socket),
                "--unixsocketperm",
                "700",
                "--save",
                "",
            ]
            self._server = subprocess.Popen(
                ["/bin/sh", "-c", _TIED, "sh", binary, *options],
                cwd=self._folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C must reach the worker first.
            )
            deadline = time.monotonic() + 10
            while not self._answers():
                if time.monotonic() > deadline:
                    raise ConfigurationError(
                        f"{binary} did not start. Set STEPWARD_BROKER_URL to use another."
                    )
                time.sleep(0.01)

    def stop(self) -> None:
        server, self._server = self._server, None
        if server:
            server.communicate()
