"""Adding ended runs to the tallies. Statistics are right without this, only slower."""

from stepward.models.store import tallies
from stepward.models.store.database import Database

EVERY = 3.0
_AT_ONCE = 1000


def tally(database: Database) -> float | None:
    with database.read() as tx:
        if not tallies.waiting(tx):
            return None
    with database.write(by_index=True) as tx:
        return 0.05 if tallies.fold(tx, _AT_ONCE) == _AT_ONCE else None
