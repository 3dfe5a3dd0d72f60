"""The broker holds a bounded window for each stream, and the rest wait in the database.

Live streams may have a little more in play than the fleet has slots, so one tenant can use the whole fleet
and still delay another by only a fraction of a step. Batches share what live runs leave, less some headroom.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from stepward.models.store import batches, brakes, caps, registry
from stepward.models.store.brakes import WAITING
from stepward.models.store.database import Row, Transaction
from stepward.models.wakeups import Stream, Wakeup

LIVE_WINDOW = 1.25
SMALLEST_WINDOW = 32
BATCH_MOST, BATCH_LEAST = 0.9, 0.1
_DUTY = 1

# Each worker's slots and flows.
Workers = Sequence[tuple[int, Collection[str]]]

# Hops from one stream to the next in the index, so the cost does not grow with the backlog.
_DUE_STREAMS = f"""
    WITH RECURSIVE s(stream) AS (
        SELECT min(stream) FROM stepward_work WHERE {WAITING}
        UNION ALL
        SELECT (SELECT min(stream) FROM stepward_work w WHERE {WAITING} AND w.stream > s.stream)
        FROM s WHERE s.stream IS NOT NULL)
    SELECT stream FROM s
    WHERE (SELECT min(due_at) FROM stepward_work w WHERE {WAITING} AND w.stream = s.stream) <= :now"""
_ADMIT = "UPDATE stepward_work SET admitted = true, published_at = :now WHERE run_id = ANY(:ids)"
_DUE = f"{WAITING} AND stream = :stream AND due_at <= :now"
_OLDEST = f"{_DUE} ORDER BY due_at"
_AMONG = f"run_id = ANY(:ids) AND {brakes.unindexed(_DUE)}"


def due_streams(tx: Transaction) -> list[Stream]:
    return [Stream.parse(stream) for (stream,) in tx.tuples(_DUE_STREAMS)]


def share(
    wanting: Collection[Stream], in_play: Mapping[Stream, int], workers: Workers, most: Mapping[Stream, int]
) -> dict[Stream, int]:
    """How many more runs each stream may put in play. Streams compete only where they share a worker.

    `most` bounds the streams that wait for Gemini. They cannot fill their part, so the others divide it.
    """
    playing, room = Counter(in_play), {}
    turns = {(stream.flow, stream in most) for stream in wanting}
    for flow, slowed in sorted(turns, key=lambda turn: (not turn[1], random.random())):
        slots = sum(count for count, flows in workers if flow in flows)
        rivals = {rival for _, flows in workers if flow in flows for rival in flows}
        competing = [s for s in wanting if s.flow in rivals and (slowed or s not in most)]
        ours = [s for s in competing if s.flow == flow and (s in most) == slowed]
        live = sum(stream.lane == "live" for stream in competing)
        for stream in ours:
            if stream.lane == "live":
                window = max(SMALLEST_WINDOW, math.ceil(slots * LIVE_WINDOW / live))
                room[stream] = max(0, min(window - playing[stream], most.get(stream, window)))
        room |= _share_batches(ours, competing, _batch_window(slots, playing, rivals), playing, most)
    return room


def _batch_window(slots: int, playing: Counter[Stream], rivals: set[str]) -> tuple[int, int]:
    """Its size, and how much of it is free."""
    lanes: Counter[str] = Counter()
    for stream, count in playing.items():
        lanes[stream.lane] += count * (stream.flow in rivals)
    # Headroom grows with live traffic, since a batch gives a slot back only when one of its runs ends.
    size = max(1, int(slots * BATCH_LEAST), int(slots * BATCH_MOST) - 2 * lanes["live"])
    return size, size - lanes["batch"]


def _share_batches(
    ours: list[Stream],
    competing: list[Stream],
    window: tuple[int, int],
    playing: Counter[Stream],
    most: Mapping[Stream, int],
) -> dict[Stream, int]:
    """Tenants share the window evenly, and each tenant's batches share its part."""
    (size, free), room = window, {}
    tenants = Counter(stream.tenant for stream in competing if stream.lane == "batch")
    ours = [stream for stream in ours if stream.lane == "batch"]
    # The fewest in play go first and ties are drawn, so each advances even with more batches than slots.
    for stream in sorted(ours, key=lambda s: (playing[s], random.random() * tenants[s.tenant])):
        part = math.ceil(size / len(tenants) / tenants[stream.tenant])
        room[stream] = max(0, min(free, part - playing[stream], most.get(stream, part)))
        free -= room[stream]
        playing[stream] += room[stream]
    return room


def _room(tx: Transaction, wanting: Collection[Stream], most: Mapping[Stream, int]) -> dict[Stream, int]:
    workers = [(worker.slots, worker.releases) for worker in registry.workers(tx)]
    return share(wanting, brakes.in_play(tx), workers, most)


def room_for_new(tx: Transaction, stream: Stream) -> int:
    """How many new runs may go straight to the broker. None may pass those that are waiting."""
    waiting = f"SELECT 1 FROM stepward_work WHERE {_OLDEST} LIMIT 1"
    if stream.lane != "live" or tx.value(waiting, stream=str(stream)):
        return 0
    return _room(tx, [stream], {}).get(stream, 0)


def admit(tx: Transaction, streams: Collection[Stream], most: Mapping[Stream, int]) -> list[Wakeup]:
    """Fill these streams' windows, oldest first. Publish the wake-ups after the commit.

    `most` is the most to admit for each stream that Gemini is holding back.
    """
    if not tx.try_lock(_DUTY):
        return []
    ids = {stream.batch_id for stream in streams if stream.batch_id}
    known = batches.lock_free(tx, ids) if ids else {}
    allowed: dict[str, caps.Allowance] = {}
    held = {id for id, batch in known.items() if batch is None or _brake(tx, batch, allowed)}

    wakeups = []
    # Live runs for its subject wait for a run that is writing, so it goes on even in a paused batch.
    writing = _writing(tx) if any(stream.lane == "batch" for stream in streams) else {}
    for stream in streams:
        if stream.lane == "batch":
            wakeups += _take(tx, stream, SMALLEST_WINDOW, writing.get(str(stream), []))
    wanting = [stream for stream in streams if stream.batch_id not in held]
    for stream, room in _room(tx, wanting, most).items():
        batch = known.get(stream.batch_id)
        if stream.lane == "live":
            wakeups += _take(tx, stream, room)
        elif batch and stream.batch_id in allowed and stream.flow == batch["flow"]:
            wakeups += _take_within_cap(tx, stream, room, allowed[stream.batch_id])
        else:
            back = _take(tx, stream, room, _returning(tx, stream, room))
            wakeups += back + _take(tx, stream, room - len(back))
    return wakeups


def _brake(tx: Transaction, batch: Row, allowed: dict[str, caps.Allowance]) -> bool:
    """Whether the batch's runs must wait. One with a cap gets its allowance."""
    stop = batch["stop"]
    if stop == "cancelled":  # Finishes a cancellation whose caller died. Runs that are left have been told.
        return bool(brakes.withdraw_some(tx, batch))
    if stop is None and batch["max_usd"] is not None:
        allowed[batch["id"]] = caps.allowance(tx, batch)
        if stop := allowed[batch["id"]].stop:
            batches.update(tx, batch["id"], stop=stop)
    if stop:  # Each time, because a child run starts in play.
        brakes.hold(tx, batch["id"])
    return bool(stop)


def _take_within_cap(tx: Transaction, stream: Stream, room: int, allowance: caps.Allowance) -> list[Wakeup]:
    back = _take(tx, stream, room, allowance.flying)
    new = _take(tx, stream, min(room - len(back), allowance.starts))
    if new:
        caps.take_off(tx, stream.batch_id, [wakeup.run_id for wakeup in new])
    elif not allowance.starts and not allowance.in_flight and not back:
        batches.update(tx, stream.batch_id, stop="capped")
    return back + new


def _writing(tx: Transaction) -> dict[str, list[str]]:
    found = defaultdict(list)
    for stream, run_id in tx.tuples("SELECT stream, run_id FROM stepward_work WHERE holding IS NOT NULL"):
        found[stream].append(run_id)
    return found


def _returning(tx: Transaction, stream: Stream, room: int) -> list[str]:
    """A run that is back from a wait is due later than the whole backlog, and should not queue behind it."""
    sql = f"SELECT run_id, seq FROM stepward_work WHERE {_OLDEST} DESC LIMIT :room"
    return [run_id for run_id, seq in tx.tuples(sql, stream=str(stream), room=room) if seq] if room else []


def _take(tx: Transaction, stream: Stream, room: int, among: list[str] | None = None) -> list[Wakeup]:
    if room <= 0 or among == []:
        return []
    chosen = _AMONG if among else _OLDEST
    sql = f"SELECT run_id, seq FROM stepward_work WHERE {chosen} LIMIT :room FOR UPDATE SKIP LOCKED"
    rows = tx.tuples(sql, stream=str(stream), ids=among, room=room)
    if rows:
        tx.run(_ADMIT, ids=[run_id for run_id, _ in rows])
    return [Wakeup(run_id, stream, "resume" if seq else "start") for run_id, seq in rows]
