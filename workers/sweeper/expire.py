"""Telling runs that nobody answered in time. Expiry never approves."""

from stepward.models.steps import Decided
from stepward.models.store import reviews
from stepward.workers.engine import Engine

EVERY = 1.0
_AT_ONCE = 100


def expire(engine: Engine) -> float:
    with engine.database.read() as tx:
        overdue = reviews.expired(tx, _AT_ONCE)
    for review in overdue:
        with engine.database.write() as tx:
            wakeups = reviews.decide(
                tx, review, Decided(review=review.id, action="expire", by=reviews.SYSTEM)
            )
        engine.publish(wakeups or [])
    return 0 if len(overdue) == _AT_ONCE else EVERY
