"""No SQLite connection may be open when the process forks.

SQLite keeps one record of its file locks for the whole process. A child inherits the record, not the locks,
so even its new connections take none, and the next process to close deletes the log that it writes to.
"""

import os
import threading
import time
from weakref import WeakSet

from sqlalchemy.pool import QueuePool

_PATIENCE = 2

pools: WeakSet[QueuePool] = WeakSet()
# Held across a fork. Hold it too while taking a connection from one of `pools`.
gate = threading.RLock()


def _close_all() -> None:
    gate.acquire()
    deadline = time.monotonic() + _PATIENCE
    for pool in list(pools):
        while pool.checkedout() and time.monotonic() < deadline:
            time.sleep(0.001)
        pool.dispose()


def _new_gate() -> None:
    global gate
    gate = threading.RLock()


os.register_at_fork(before=_close_all, after_in_parent=lambda: gate.release(), after_in_child=_new_gate)
