"""Retention: removing ended runs once they are old enough, a few at a time."""

from stepward.models.store import removal
from stepward.models.store.database import Database

EVERY = 60.0
_AT_ONCE = 200
_BETWEEN = 0.1


class Pruner:
    def __init__(self, database: Database, days: float) -> None:
        self._database = database
        self._age = days * 86400
        self._after = ""

    def __call__(self) -> float:
        with self._database.write(by_index=True) as tx:
            roots = removal.expired(tx, self._age, self._after, _AT_ONCE)
            if roots:
                removal.remove(tx, roots)
            more = removal.expire_batch(tx, self._age)
        self._after = roots[-1] if len(roots) == _AT_ONCE else ""
        return _BETWEEN if roots or more else EVERY
