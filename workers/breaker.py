"""How many calls one worker may have out to a model that is in trouble: none, then a probe, then more."""

import logging
import math

from stepward.models.store.quotas import Pause
from stepward.workers.outages import Outage, backoff

# Until this many runs have failed in a row, the fault may be theirs.
RUN_OF_FAILURES = 5
# Even a long pause is looked into this often, since a quota can be raised.
LONGEST_SILENCE = 3600
# After this long without trouble the ramp is over, and a pause that no run has come to probe is dropped.
CALM = 120
_GROWTH = 0.25

log = logging.getLogger("stepward.worker")


class Breaker:
    """Times are by the database's clock, so that they mean the same to every worker."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.pause: Pause | None = None
        self.heard = False  # The pause is another worker's finding.
        self.in_flight = 0
        # Counts the stops. A call that left before the last one says nothing of how things are now.
        self.era = 0
        self._first_stop = 0  # The era in which this pause began.
        self.probe_at = 0.0
        self._window = math.inf
        self._safe = 0.0
        self._strikes = 0
        self._failing: set[str] = set()
        self._mended_at = 0.0

    def room(self, now: float) -> float:
        return 0 if now < self.probe_at else max(0, self._window - self.in_flight)

    def succeeded(self, era: int, now: float) -> None:
        # Another worker's errors may be its own network's, so a probe that got through outweighs them.
        doubted = self.heard and self.pause and self.pause.reason != "rate_limited"
        if era != self.era and not (doubted and era >= self._first_stop):
            return
        self._failing.clear()
        if self.pause:
            log.info("%s answers again", self.name)
            self.pause, self._strikes, self.probe_at, self._mended_at = None, 0, 0, now
        # It doubles with each round of calls up to half of what was out at the stop, then grows slowly.
        self._window += 1 if self._window < self._safe else _GROWTH

    def failed(self, era: int, run_id: str, outage: Outage, now: float) -> None:
        certain = outage.pauses or outage.reason == "rate_limited"
        longer = certain and outage.delay and now + outage.delay > self._until + 1
        if era != self.era and not longer:
            return
        self._failing.add(run_id)
        if not (certain or self.pause or len(self._failing) >= RUN_OF_FAILURES):
            return
        self._strikes += 1
        fields = {
            "model": self.name,
            "reason": outage.reason,
            "message": outage.message,
            "since": self.pause.since if self.pause else now,
            "until": now + (outage.delay or backoff(self._strikes)),
            # Another worker may have a good key, or a network that works.
            "shared": not outage.pauses and outage.reason != "model_unreachable",
        }
        self._stop(Pause.model_validate(fields), now, heard=False)

    def hear(self, pause: Pause, now: float) -> None:
        """Stop for what another worker has met, unless this one has met worse, or got through since."""
        if pause.reason != "rate_limited" and pause.since.timestamp() < self._mended_at:
            return
        if pause.until.timestamp() > max(now, self._until + 0.001) and (not self.pause or self.pause.shared):
            self._stop(pause, now, heard=True)

    def calm_down(self, now: float) -> None:
        if self.pause and not self.in_flight and now > self._until + CALM:
            self.pause, self._mended_at = None, now
        elif not self.pause and now > self._mended_at + CALM:
            self._window = math.inf

    @property
    def _until(self) -> float:
        return self.pause.until.timestamp() if self.pause else 0

    def _stop(self, pause: Pause, now: float, *, heard: bool) -> None:
        if not self.pause or self.pause.reason != pause.reason:
            log.warning("Calls to %s are held back: %s", self.name, pause.reason)
        if not self.pause:
            self._safe, self._first_stop = max(4, self.in_flight / 2), self.era + 1
        self.pause, self.heard, self._window = pause, heard, 1
        self.probe_at = min(self._until, now + LONGEST_SILENCE)
        self.era += 1
