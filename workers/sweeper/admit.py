"""Moving due runs from the database to the broker."""

from stepward.models.store import admission
from stepward.workers.engine import Engine

EVERY = 0.25
WITH_BACKLOG = 0.05


def admit(engine: Engine) -> float:
    with engine.database.read() as tx:
        streams = [stream for stream in admission.due_streams(tx) if stream.flow in engine.flows]
    if not streams:
        return EVERY
    most = engine.gateway.room(streams)
    with engine.database.write(by_index=True) as tx:
        wakeups = admission.admit(tx, streams, most)
    engine.publish(wakeups)
    return WITH_BACKLOG if wakeups else 2 * WITH_BACKLOG
