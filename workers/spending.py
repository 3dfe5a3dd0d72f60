"""The fleet's dollars today, against the daily cap."""

from stepward.models.store.quotas import EVERY_MODEL, Pause

# Batches stop here, so that they cannot leave live runs with nothing for the rest of the day.
BATCH_SHARE = 0.9
DAY = 86400


class Spending:
    def __init__(self, cap: float | None) -> None:
        self.cap = cap
        self.unreported = 0.0
        self.reported = 0.0  # By the whole fleet.
        self.day = 0.0  # That `reported` is for.
        self._pauses: dict[str, Pause] = {}

    def pause(self, now: float, *, batch: bool) -> Pause | None:
        if self.cap is None:
            return None
        today = now // DAY
        spent = self.unreported + (self.reported if self.day == today else 0)
        if spent < self.cap * (BATCH_SHARE if batch else 1):
            return None
        if spent >= self.cap:
            reason, what = "daily_spend", "is spent"
        else:
            reason, what = "daily_spend_batch", f"is {BATCH_SHARE:.0%} spent, and the rest is for live runs"
        known = self._pauses.get(reason)
        if not known or known.until.timestamp() <= now:
            message = f"The daily cap of ${self.cap:g} (STEPWARD_DAILY_USD) {what}, until midnight UTC."
            fields = {"model": EVERY_MODEL, "reason": reason, "message": message}
            self._pauses[reason] = Pause.model_validate(fields | {"since": now, "until": (today + 1) * DAY})
        return self._pauses[reason]
