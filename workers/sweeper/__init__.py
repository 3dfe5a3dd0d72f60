"""Every worker sweeps, so there is no scheduler to forget. Each duty is safe to run from many at once."""

import logging
import threading
from collections.abc import Callable

from stepward.errors import DatabaseUnavailable
from stepward.logs import describe

log = logging.getLogger("stepward.worker")


class Duty:
    """Calls `work` on its own thread, so that a slow duty delays no other.

    `work` may return the seconds until it wants to be called again.
    """

    def __init__(self, name: str, every: float, work: Callable[[], float | None]) -> None:
        self._every = every
        self._work = work
        self._wake = threading.Event()
        self._stopped = False
        self._thread = threading.Thread(target=self._repeat, name=f"stepward-{name}", daemon=True)
        self._thread.start()

    def hurry(self) -> None:
        self._wake.set()

    def stop(self, patience: float = 0) -> None:
        self._stopped = True
        self._wake.set()
        self._thread.join(patience)

    def _repeat(self) -> None:
        reachable = True
        while not self._stopped:
            self._wake.clear()
            pause = None
            try:
                pause, reachable = self._work(), True
            except DatabaseUnavailable as error:
                if reachable:
                    log.warning("%s: %s", self._thread.name, error)
                reachable = False
            except Exception as error:
                log.error("%s failed: %s", self._thread.name, describe(error))
            self._wake.wait(self._every if pause is None else pause)
