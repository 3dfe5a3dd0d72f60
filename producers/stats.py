"""The numbers, by flow, release and period."""

import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from itertools import accumulate
from typing import Any, Literal, get_args

from stepward.errors import InvalidInput
from stepward.models.runs import Mode, Status
from stepward.models.stats import Numbers, Percentiles, Report, ReviewNumbers, ToolNumbers
from stepward.models.store import promotions, registry, tallies
from stepward.models.store.tallies import HOUR, Counts
from stepward.producers.backend import Backend
from stepward.producers.releases import find, known_flow

MAX_POINTS = 1000

# A time, or how long ago: "90m", "24h", "7d", "2027-01-31", "2027-01-31T09:00+01:00".
Moment = datetime | timedelta | str
Every = Literal["hour", "day"]

_HOURS = {"hour": 1, "day": 24}
_UNITS = {"s": 1, "m": 60, "h": HOUR, "d": 24 * HOUR, "w": 7 * 24 * HOUR}
_LATEST = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


class Stats:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def report(
        self,
        flow: str | None = None,
        *,
        release: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        mode: Mode = "live",
        every: Every | None = None,
    ) -> Report:
        """The runs submitted in a period: in all, by flow and by release.

        With `every` there is a series too, and `since` moves back to the start of its hour or UTC day.
        """
        if mode not in get_args(Mode):
            raise InvalidInput("The mode is not valid", {"mode": "must be live, rehearsal or eval"})
        if every not in (None, *_HOURS):
            raise InvalidInput("The interval is not valid", {"every": "must be hour or day"})
        hours = _HOURS[every or "day"]
        with self._backend.database.read() as tx:
            now = tx.now()
            begin, end = _moment(since, "since", now), _moment(until, "until", now)
            if begin is not None and end is not None and begin >= end:
                raise InvalidInput("The period is not valid", {"since": "must be before until"})
            if every and begin is not None:
                begin -= begin % (hours * HOUR)
            if flow is not None:
                known_flow(tx, flow)
            if release is not None:
                release = find(tx, flow, release).id
            rows = tallies.read(
                tx, hours, begin, end, tenant=self._backend.tenant, mode=mode, flow=flow, release=release
            )
            stored = registry.versions(tx, {id for _, _, id, _ in rows})
            pins = promotions.pins(tx)
            serving = {
                id
                for name in {name for name, _, _ in stored}
                for id in (pins[name].shares if name in pins else registry.in_code(tx, name))
            }
        stored.sort(key=lambda each: (each[0], each[1] not in serving))
        by_release = _sums(((name, id), counts) for _, name, id, counts in rows)
        by_flow = _sums((name, counts) for (name, _), counts in by_release.items())
        series = []
        if every:
            by_time = _sums((hour - hour % hours, counts) for hour, _, _, counts in rows)
            series = [
                _numbers(by_time[hour], now, start=hour * HOUR)
                for hour in _points(by_time, hours, begin, now if end is None else end - 1e-3)
            ]
        return Report.model_validate(
            {
                "since": begin,
                "until": end,
                "mode": mode,
                "total": _numbers(_sums((None, counts) for counts in by_flow.values())[None], now),
                "flows": [_numbers(by_flow[name], now, flow=name) for name in sorted(by_flow)],
                "releases": [
                    _numbers(by_release[name, id], now, flow=name, release=id, version=version)
                    for name, id, version in stored
                    if (name, id) in by_release
                ],
                "series": series,
            }
        )


def _moment(given: Moment | None, name: str, now: float) -> float | None:
    if given is None:
        return None
    if isinstance(given, timedelta):
        at = now - given.total_seconds()
    elif isinstance(given, datetime):
        if given.tzinfo is None:
            raise InvalidInput("The period is not valid", {name: "needs a time zone"})
        at = given.timestamp()
    elif ago := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([smhdw])", str(given)):
        at = now - float(ago[1]) * _UNITS[ago[2]]
    else:
        try:
            parsed = datetime.fromisoformat(given)
        except (TypeError, ValueError):
            fault = "must be an age such as 90m, 24h or 7d, or a time such as 2027-01-31T09:00"
            raise InvalidInput("The period is not valid", {name: fault}) from None
        at = parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    return min(max(at, 0), _LATEST)


def _points(seen: Iterable[int], hours: int, begin: float | None, end: float) -> range:
    last = int(end // HOUR)
    points = range(min(seen, default=last + 1) if begin is None else int(begin // HOUR), last + 1, hours)
    if len(points) > MAX_POINTS:
        fault = f"gives {len(points):,} points, and the limit is {MAX_POINTS:,}"
        raise InvalidInput("The period is too long for this series", {"since": fault})
    return points


def _sums(parts: Iterable[tuple[Any, dict[str, float]]]) -> defaultdict[Any, Counts]:
    sums: defaultdict[Any, Counts] = defaultdict(lambda: defaultdict(int))
    for key, counts in parts:
        tallies.add(sums[key], counts)
    return sums


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _percentiles(counts: dict[str, int]) -> Percentiles:
    bins = sorted(counts, key=int)
    below = list(accumulate(counts[bin] for bin in bins))

    def at(percent: int) -> float | None:
        reached = (bin for bin, n in zip(bins, below, strict=True) if n * 100 >= below[-1] * percent)
        return round(tallies.seconds_in(int(next(reached))), 4) if bins else None

    return Percentiles(count=sum(counts.values()), p50=at(50), p90=at(90), p95=at(95), p99=at(99))


def _numbers(counts: Counts, now: float, **of: Any) -> Numbers:
    split: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for name, value in sorted(counts.items(), key=lambda item: (-item[1], item[0])):
        what, colon, which = name.partition(":")
        if colon and value:
            split[what][which] = int(value)
    outcomes, wait = split["status"], _percentiles(split["wait"])
    settled = sum(n for status, n in outcomes.items() if Status(status).settled)
    completed, still_open = outcomes.get("completed", 0), sum(split["open_since"].values())
    tools = {}
    for name in sorted(split["ok"] | split["bad"]):
        ok, bad = split["ok"].get(name, 0), split["bad"].get(name, 0)
        tools[name] = ToolNumbers(calls=ok + bad, failures=bad, success_rate=ok / (ok + bad))
    return Numbers(
        **of,
        runs=sum(outcomes.values()),
        settled=settled,
        outcomes=outcomes,
        completion_rate=_ratio(completed, settled),
        escalated=int(counts["escalated"]),
        escalation_rate=_ratio(counts["escalated"], settled),
        escalation_reasons=split["escalation"],
        failure_reasons=split["failure"],
        routes=split["route"],
        tools=tools,
        model_calls_per_run=_ratio(counts["model_calls"], settled),
        tool_calls_per_run=_ratio(counts["tool_calls"], settled),
        steps_per_run=_ratio(counts["model_calls"] + counts["tool_calls"], settled),
        tokens=int(counts["tokens"] + counts["tokens_open"]),
        tokens_per_run=_ratio(counts["tokens"], settled),
        usd=counts["usd"] + counts["usd_open"],
        usd_per_run=_ratio(counts["usd"], settled),
        usd_per_resolved=_ratio(counts["usd"], completed),
        latency=_percentiles(split["latency"]),
        forced=int(counts["applied"] + counts["not_applied"]),
        not_applied=int(counts["not_applied"]),
        reviews=ReviewNumbers(
            open=still_open,
            mean_age=max(0, now - counts["opened_sum"] / still_open) if still_open else None,
            oldest_age=max(0, now - min(map(float, split["open_since"]))) if still_open else None,
            decided=wait.count,
            expired=int(counts["expired"]),
            wait=wait,
            edited=int(counts["edited"]),
            edit_rate=_ratio(counts["edited"], wait.count),
        ),
    )
