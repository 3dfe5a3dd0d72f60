"""A worker's part of a fleet-wide limit: drawn from a bucket in the database, and spent from memory."""

import math
from dataclasses import dataclass

from stepward.models.store import quotas
from stepward.models.store.database import Transaction

# The part of a minute's limit that may go at once. The rest is spread over the minute.
BURST = 0.1


@dataclass(slots=True)
class Allowance:
    name: str
    limit: int
    stock: float = 0  # A call goes while this is above zero, so a large prompt leaves a debt.
    # The fleet's bucket, as last seen.
    level: float = 0
    seen_at: float = 0
    workers: int = 1

    @property
    def burst(self) -> int:
        return max(1, int(self.limit * BURST))

    @property
    def rate(self) -> float:
        """A second's worth, such that a burst and a minute's flow together stay within the limit."""
        return (self.limit - self.burst + 1) / 60

    @property
    def _in_hand(self) -> int:
        """Half of the burst is kept in workers' hands, so that a call seldom waits for the database."""
        return self.burst // 2 // self.workers

    def wanted(self, queued: float) -> int:
        return max(0, math.ceil(self._in_hand + queued - self.stock))

    def share_among(self, workers: int) -> None:
        """Let go of what was drawn for a smaller fleet, or each new worker would add to the burst."""
        grown, self.workers = workers > self.workers, workers
        if grown:
            self.stock = min(self.stock, self._in_hand)

    def draw(self, tx: Transaction, wanted: int) -> tuple[int, float]:
        return quotas.draw(tx, self.name, wanted, size=self.burst - self.burst // 2, rate=self.rate)

    def within(self, seconds: float, now: float, each: float) -> float:
        """How many calls that cost `each` this worker can hope to start in so many seconds."""
        there = self.stock + self.level + (now - self.seen_at) * self.rate
        coming = seconds * self.rate
        # The first in line may get all that comes. Those behind it share with the other workers.
        return max(there + coming >= 1, (there + coming / self.workers) / each)
