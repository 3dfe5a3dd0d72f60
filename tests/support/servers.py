"""Private PostgreSQL and Redis servers, run from the machine's binaries on loopback."""

import os
import pwd
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg
import redis
from psycopg import sql

from tests.support.waiting import until

# Reads the server's current process ids from a pipe. The pipe closes however its owner ends, even by SIGKILL.
WATCHDOG = """
while read -r line; do pids=$line; done
if [ -n "$pids" ]; then
    kill -s CONT $pids; kill -s "$2" $pids
    for _ in 1 2 3 4 5 6 7 8 9 10; do kill -0 $pids || break; sleep 0.2; done
fi
rm -rf "$1"
"""


def free_port():
    """Pick a port below the ephemeral range, so that no outgoing connection takes it during a restart."""
    while True:
        port = random.SystemRandom().randrange(12000, 32000)
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port


class Server:
    """Keeps its port and folder across stops and kills; leaving the `with` block removes the folder."""

    stop_signal = signal.SIGTERM
    abort_signal = signal.SIGTERM

    def __init__(self):
        self.port = free_port()
        self.folder = None
        self._process = None
        self._account = {}

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *exception):
        self.close()

    @property
    def pid(self):
        return self._process.pid if self._process else None

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def start(self):
        """Start, unless running, and return once the server answers."""
        if self._process:
            return self
        if reason := self.missing():
            raise RuntimeError(reason)
        if not self.folder:
            self.folder = Path(tempfile.mkdtemp(prefix=f"stepward-{type(self).__name__.lower()}-"))
            self._watchdog = subprocess.Popen(
                ["sh", "-c", WATCHDOG, "watchdog", self.folder, self.abort_signal.name.removeprefix("SIG")],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                start_new_session=True,
            )
            self._prepare()
        self._process = self._spawn(self._command())
        self._watch([self.pid])
        until(lambda: self._process.poll() is not None or self._answers(), 60, lambda: self.log)
        if self._process.returncode is not None:
            self._forget()
            raise RuntimeError(f"{type(self).__name__} did not start:\n{self.log}")
        return self

    def stop(self):
        """Shut down cleanly."""
        self._end(self.stop_signal)

    def kill(self):
        """End every process of the server at once, as a crash would."""
        if self._process:
            family = self._suspend()
            send(signal.SIGKILL, family)
            self._process.wait()
            until(lambda: not any(map(is_alive, family)), message="the killed processes to end")
            self._forget()

    def restart(self):
        self.stop()
        self.start()

    def freeze(self):
        """Stop answering, with every connection left open."""
        self._watch(process.pid for process in self._suspend())

    def thaw(self):
        send(signal.SIGCONT, self._family())
        self._watch([self.pid])

    def close(self):
        self._end(self.abort_signal)
        if self.folder:
            # Not left to the watchdog: a forked child of this process may be holding its pipe open.
            self._watchdog.kill()
            self._watchdog.communicate()
            shutil.rmtree(self.folder)
            self.folder = None

    def _prepare(self):
        pass

    def _spawn(self, command):
        with (self.folder / "log").open("ab") as log:
            return subprocess.Popen(
                command,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self._account,
            )

    def _end(self, how):
        if not self._process:
            return
        if self._process.poll() is None:
            self.thaw()
            self._process.send_signal(how)
        try:
            self._process.wait(30)
        except subprocess.TimeoutExpired:
            self.kill()
        self._forget()

    def _family(self):
        parent = psutil.Process(self.pid)
        return [parent, *parent.children(recursive=True)]

    def _suspend(self):
        # The parent first, or it could fork a child that the list misses.
        parent = psutil.Process(self.pid)
        parent.suspend()
        until(lambda: parent.status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE))
        family = self._family()
        send(signal.SIGSTOP, family)
        return family

    def _watch(self, pids):
        self._watchdog.stdin.write(f"{' '.join(map(str, pids))}\n".encode())

    def _forget(self):
        self._process = None
        self._watch([])


def send(how, processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(how)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Redis(Server):
    """Stores nothing on disk, so a restart empties it, unless `extra_args` say otherwise."""

    def __init__(self, *extra_args):
        super().__init__()
        self._extra_args = [str(argument) for argument in extra_args]

    @staticmethod
    def _binary():
        return shutil.which("redis-server") or shutil.which("valkey-server")

    @classmethod
    def missing(cls):
        return None if cls._binary() else "Redis is not installed: no redis-server or valkey-server on PATH."

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def wipe(self):
        with redis.Redis.from_url(self.url) as client:
            client.flushall()

    def _command(self):
        address = ["--bind", "127.0.0.1", "--port", str(self.port)]
        return [self._binary(), *address, "--save", "", "--appendonly", "no", *self._extra_args]

    def _answers(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), timeout=5) as connection:
            connection.sendall(b"PING\r\n")
            return connection.recv(64).startswith((b"+PONG", b"-NOAUTH"))
        return False


class Postgres(Server):
    """Keyword arguments are server settings, such as `max_connections=20`."""

    stop_signal = signal.SIGINT
    abort_signal = signal.SIGQUIT

    def __init__(self, fsync=True, **settings):
        super().__init__()
        self._settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 300,
            "fsync": fsync,
            **settings,
        }

    @staticmethod
    def _binaries():
        folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: -float(path.parent.name))
        if on_path := shutil.which("initdb"):
            folders.append(Path(on_path).resolve().parent)
        return next((folder for folder in folders if (folder / "postgres").exists()), None)

    @classmethod
    def missing(cls):
        if cls._binaries():
            return None
        return "PostgreSQL is not installed: no server in /usr/lib/postgresql/*/bin or on PATH."

    @property
    def url(self):
        return self._url("postgres")

    def create_database(self, template=None):
        """Return the URL of a new database: empty, or a copy of `template` (a name, or a URL from here)."""
        name = f"db_{uuid.uuid4().hex[:12]}"
        source = (template or "template1").rpartition("/")[2]
        with psycopg.connect(self.url, autocommit=True) as connection:
            statement = sql.SQL("CREATE DATABASE {} TEMPLATE {}")
            connection.execute(statement.format(sql.Identifier(name), sql.Identifier(source)))
        return self._url(name)

    def _url(self, database):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def _prepare(self):
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            try:
                account = pwd.getpwnam("postgres")
            except KeyError:
                account = pwd.getpwnam("nobody")
            os.chown(self.folder, account.pw_uid, account.pw_gid)
            self._account = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
        if self._spawn([self._binaries() / "initdb", "-D", "data", *options]).wait():
            raise RuntimeError(f"initdb failed:\n{self.log}")

    def _command(self):
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        return [self._binaries() / "postgres", "-D", self.folder / "data", *settings]

    def _answers(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.url, connect_timeout=5):
            return True
        return False
