"""Telling a provider's trouble from a run's own, and how long to wait for it."""

import random
import time
from collections import defaultdict, deque
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

# How soon to look again when only an operator can mend it.
RECHECK = 60


@dataclass(frozen=True, slots=True)
class Outage:
    reason: str
    message: str
    delay: float | None = None  # The least to wait, if that is known.
    pauses: bool = False  # No call can succeed meanwhile.


def classify(code: int, body: Any) -> Outage | None:
    """By status and typed details, never by digits in the message. None means that the request is at fault."""
    error = body.get("error", body) if isinstance(body, dict) else {}
    error = error if isinstance(error, dict) else {}
    details = [detail for detail in error.get("details") or () if isinstance(detail, dict)]
    said = f"Gemini answered {code}: {str(error.get('message') or 'no message')[:500]}"
    violations = [str(each.get("quotaId")) for detail in details for each in detail.get("violations") or ()]
    if code == 401 or any(str(detail.get("reason")).startswith("API_KEY") for detail in details):
        return Outage("bad_key", said, RECHECK, pauses=True)
    if code == 402 or (code == 429 and "credits are depleted" in said):
        return Outage("credit_spent", said, RECHECK, pauses=True)
    if code == 403 or (code == 400 and error.get("status") == "FAILED_PRECONDITION"):
        return Outage("access_denied", said, RECHECK, pauses=True)
    if code == 404:
        return Outage("unknown_model", said, RECHECK, pauses=True)
    if code == 429 and any("PerDay" in violation for violation in violations):
        return Outage("daily_quota", said, until_pacific_midnight(), pauses=True)
    if code == 429:
        return Outage("rate_limited", said, _retry_delay(details))
    if code in (408, 409, 499) or code >= 500:
        return Outage("model_unavailable", said, _retry_delay(details))
    return None


def _retry_delay(details: list[dict[str, Any]]) -> float | None:
    for detail in details:
        try:
            return min(float(detail["retryDelay"].removesuffix("s")), 3600) + 1  # It is rounded down.
        except (KeyError, AttributeError, ValueError):
            continue
    return None


def until_pacific_midnight() -> float:
    now = datetime.now(ZoneInfo("America/Los_Angeles"))
    midnight = (now + timedelta(days=1)).replace(hour=0, minute=0, second=0, microsecond=0)
    return midnight.timestamp() - now.timestamp()


def backoff(failures: int, at_least: float | None = None, most: float = 60) -> float:
    """Seconds until the next attempt, with jitter."""
    if at_least is not None:
        return at_least + random.uniform(0, min(at_least / 4, 30))
    return min(most, 2.0 ** min(failures, 20)) * random.uniform(0.5, 1)


class Health:
    """This process's recent calls to each model and tool."""

    def __init__(self) -> None:
        self._calls: defaultdict[str, deque[tuple[float, str, bool]]] = defaultdict(lambda: deque(maxlen=200))

    def note(self, source: str, run_id: str, succeeded: bool) -> None:
        self._calls[source].append((time.monotonic(), run_id, succeeded))

    def fails_alone(self, source: str, run_id: str, within: float) -> bool:
        """Whether nearly all other runs that called in the last `within` seconds got through."""
        since = time.monotonic() - within
        others = {
            run: succeeded for at, run, succeeded in self._calls[source] if at >= since and run != run_id
        }
        failed = {run for at, run, succeeded in self._calls[source] if at >= since and not succeeded} - {
            run_id
        }
        return bool(others) and len(failed) <= len(others) / 10
