"""Child `stepward` commands that end with their parent, however it ends."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any, Self

from stepward.errors import DatabaseUnavailable, StepwardError

if TYPE_CHECKING:
    from stepward.producers.client import Client

Child = subprocess.Popen[bytes]

LOOPBACK = "127.0.0.1"
_START_PATIENCE = 120
# Longer than a worker's default grace period. Giving up on it costs only a repeat of the calls in flight.
_STOP_PATIENCE = 30
_ENTRY = f"from {__name__} import run_tied; run_tied()"


class ChildFailed(StepwardError):
    """A command that this one started has stopped, or never got ready."""


class Processes:
    """`env` is added to this process's environment. With `quiet`, output is shown only if a child fails."""

    def __init__(self, env: Mapping[str, str] | None = None, *, quiet: bool = False) -> None:
        self._env = dict(env or {})
        self._quiet = quiet
        self._children: dict[Child, tuple[str, IO[bytes] | None]] = {}
        # Nothing is written to it. Children see it close, even when this process is killed.
        self._tie, self._held = os.pipe()

    def start(self, command: str, *arguments: str) -> Child:
        """Start `stepward command *arguments`."""
        output = tempfile.TemporaryFile() if self._quiet else None  # noqa: SIM115
        child = subprocess.Popen(
            [sys.executable, "-P", "-c", _ENTRY, str(self._tie), command, *arguments],
            env=os.environ | self._env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[self._tie],
            start_new_session=True,  # Ctrl-C reaches the parent alone, or a worker would be told twice.
        )
        self._children[child] = (command, output)
        return child

    def start_worker(self, client: "Client", *arguments: str) -> Child:
        """Start `stepward worker *arguments`, and return once `client` sees its heartbeat."""
        worker = self.start("worker", *arguments)
        self.wait_for_worker(client, worker)
        return worker

    def wait_for_worker(self, client: "Client", worker: Child) -> None:
        name = f"{socket.gethostname()}:{worker.pid}"

        def beats() -> bool:
            try:
                return any(each.id == name for each in client.fleet.workers())
            except DatabaseUnavailable:  # The worker may not have created it yet.
                return False

        self._wait(worker, beats)

    def wait_for_port(self, child: Child, port: int) -> None:
        self._wait(child, lambda: _listening(port))

    def _wait(self, child: Child, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_PATIENCE
        while not ready():
            self.check(child)
            if time.monotonic() > deadline:
                raise self._failure(child, f"was not ready after {_START_PATIENCE} s")
            time.sleep(0.05)

    def check(self, *children: Child) -> None:
        """Raise ChildFailed if one of these, or by default any child, has stopped by itself."""
        for child in children or self._children:
            if child.poll() is not None:
                raise self._failure(child, f"stopped with status {child.returncode}")

    def _failure(self, child: Child, what: str) -> ChildFailed:
        command, output = self._children[child]
        said = ""
        if output:
            size = os.fstat(output.fileno()).st_size
            said = os.pread(output.fileno(), 4000, max(0, size - 4000)).decode(errors="replace")
        return ChildFailed(f"`stepward {command}` {what}.\n{said}".rstrip())

    def stop(self, *children: Child) -> None:
        """End these, or by default every child. A worker first finishes the steps in hand."""
        leaving = {child: self._children.pop(child)[1] for child in children or list(self._children)}
        deadline = time.monotonic() + _STOP_PATIENCE
        try:
            for child in leaving:
                child.terminate()
            for child in leaving:
                with suppress(subprocess.TimeoutExpired):
                    child.wait(max(0, deadline - time.monotonic()))
        finally:  # Also on a second Ctrl-C.
            for child, output in leaving.items():
                child.kill()
                child.wait()
                if output:
                    output.close()

    def __enter__(self) -> Self:
        self._on_term: Any = None
        if threading.current_thread() is threading.main_thread():
            self._on_term = signal.signal(signal.SIGTERM, signal.default_int_handler)
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self.stop()
        finally:
            os.close(self._tie)
            os.close(self._held)
            if self._on_term is not None:
                signal.signal(signal.SIGTERM, self._on_term)


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((LOOPBACK, port)) == 0


def free_port(preferred: int) -> int:
    """This loopback port if it is free, else any that is."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((LOOPBACK, preferred))
        except OSError:
            probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def run_tied() -> None:
    """The child's side: run the command, and stop when the parent's end of the pipe closes."""
    from stepward.cli import main

    tie = int(sys.argv.pop(1))
    os.set_inheritable(tie, False)
    sys.argv[0] = "stepward"

    def outlive_nobody() -> None:
        os.read(tie, 1)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_STOP_PATIENCE)
        os._exit(1)

    threading.Thread(target=outlive_nobody, name="stepward-tie", daemon=True).start()
    main()
