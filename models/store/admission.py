"""The broker holds a bounded window for each stream, and the rest wait in the database.

A live stream may have a little more in play than the fleet has slots, so one tenant can use the whole fleet
and still delay another by only a fraction of a step. Batches share what live runs leave, less some headroom.
"""

import math
from collections.abc import Collection, Mapping

from stepward.models.store import registry
from stepward.models.store.database import Transaction
from stepward.models.wakeups import Stream, Wakeup

LIVE_WINDOW = 1.25
SMALLEST_WINDOW = 32
BATCH_MOST, BATCH_LEAST = 0.75, 0.1
_DUTY = 1

_WAITING = "NOT admitted AND due_at IS NOT NULL"
# Hops from one stream to the next in the index, so the cost does not grow with the backlog.
_DUE_STREAMS = f"""
    WITH RECURSIVE s(stream) AS (
        SELECT min(stream) FROM stepward_work WHERE {_WAITING}
        UNION ALL
        SELECT (SELECT min(stream) FROM stepward_work w WHERE {_WAITING} AND w.stream > s.stream)
        FROM s WHERE s.stream IS NOT NULL)
    SELECT stream FROM s
    WHERE (SELECT min(due_at) FROM stepward_work w WHERE {_WAITING} AND w.stream = s.stream) <= :now"""
_ADMIT = f"""
    UPDATE stepward_work SET admitted = true, published_at = :now WHERE run_id = ANY(:ids) AND {_WAITING}"""
_NEXT = f"""
    SELECT run_id, seq FROM stepward_work WHERE {_WAITING} AND stream = :stream AND due_at <= :now
    ORDER BY due_at LIMIT :room FOR UPDATE SKIP LOCKED"""


def due_streams(tx: Transaction) -> list[Stream]:
    return [Stream.parse(stream) for (stream,) in tx.tuples(_DUE_STREAMS)]


def share(
    wanting: Collection[Stream], in_play: Mapping[Stream, int], slots: Mapping[str, int]
) -> dict[Stream, int]:
    """How many more runs each stream may put in play. `slots` is the fleet's, by flow."""
    served = [stream for stream in wanting if slots.get(stream.flow)]
    live = sum(count for stream, count in in_play.items() if stream.lane == "live")
    batch = sum(in_play.values()) - live
    room = {}
    for stream in served:
        if stream.lane == "live":
            window = max(SMALLEST_WINDOW, math.ceil(slots[stream.flow] * LIVE_WINDOW))
            room[stream] = max(0, window - in_play.get(stream, 0))
    # The batch with the fewest in play goes first, so that each advances however many there are.
    batches = sorted((stream for stream in served if stream.lane == "batch"), key=lambda s: in_play.get(s, 0))
    for stream in batches:
        fleet = slots[stream.flow]
        window = max(1, int(fleet * BATCH_LEAST), int(fleet * BATCH_MOST) - live)
        room[stream] = max(0, min(window - batch, math.ceil(window / len(batches)) - in_play.get(stream, 0)))
        batch += room[stream]
    return room


def _room(tx: Transaction, wanting: Collection[Stream]) -> dict[Stream, int]:
    counts = tx.tuples("SELECT stream, count(*) FROM stepward_work WHERE admitted GROUP BY stream")
    return share(wanting, {Stream.parse(stream): count for stream, count in counts}, registry.slots(tx))


def room_for_new(tx: Transaction, stream: Stream) -> int:
    """How many new runs may go straight to the broker. None may pass those that are waiting."""
    waiting = f"SELECT 1 FROM stepward_work WHERE {_WAITING} AND stream = :stream AND due_at <= :now"
    if stream.lane != "live" or tx.value(f"{waiting} ORDER BY due_at LIMIT 1", stream=str(stream)):
        return 0
    return _room(tx, [stream]).get(stream, 0)


def admit(tx: Transaction, streams: Collection[Stream]) -> list[Wakeup]:
    """Fill these streams' windows, oldest first. Publish the wake-ups after the commit."""
    if not tx.try_lock(_DUTY):
        return []
    wakeups = [
        Wakeup(run_id, stream, "resume" if seq else "start")
        for stream, room in _room(tx, streams).items()
        if room
        for run_id, seq in tx.tuples(_NEXT, stream=str(stream), room=room)
    ]
    if wakeups:
        tx.run(_ADMIT, ids=[wakeup.run_id for wakeup in wakeups])
    return wakeups
