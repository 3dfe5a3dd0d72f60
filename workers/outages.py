"""Telling a provider's trouble from a run's own, and how long to wait for it."""

import random
import re
import time
from collections import defaultdict, deque
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from stepward.models.encoding import plain

LONGEST_DELAY = 3600
# Outages that a wait of minutes does not mend.
LASTING = ("bad_key", "credit_spent", "access_denied", "unknown_model", "daily_quota", "account_restricted")


@dataclass(frozen=True, slots=True)
class Outage:
    reason: str
    message: str
    delay: float | None = None  # The least to wait, if that is known.
    pauses: bool = False  # No call with these credentials can succeed until something is mended.


def classify(code: int, body: Any, retry_after: str = "") -> Outage | None:
    """By status and typed details, never by digits in the message. None: the request is at fault."""
    error = body.get("error", body) if isinstance(body, dict) else {}
    error = error if isinstance(error, dict) else {}
    details = _objects(error.get("details"))
    # A proxy's page may quote the request, and a pause's message is shown to operators.
    text = error.get("message") if "code" in error else None
    said = f"Gemini answered {code}: {plain(str(text or 'no message'))}"
    quotas = [str(each.get("quotaId")) for detail in details for each in _objects(detail.get("violations"))]
    if code == 401 or any(str(detail.get("reason")).startswith("API_KEY") for detail in details):
        return Outage("bad_key", said, pauses=True)
    if code == 402 or (code == 429 and "credits are depleted" in said):
        return Outage("credit_spent", said, pauses=True)
    if code in (403, 407) or (code == 400 and error.get("status") == "FAILED_PRECONDITION"):
        return Outage("access_denied", said, pauses=True)
    if code == 404:
        return Outage("unknown_model", said, pauses=True)
    if code == 429 and re.search(r"\blimit: 0\b", said):
        return Outage("access_denied", f"The project has no quota for this model. {said}", pauses=True)
    if code == 429 and any("PerDay" in quota for quota in quotas):
        return Outage("daily_quota", said, until_pacific_midnight(), pauses=True)
    if code == 429:
        return Outage("rate_limited", said, _retry_delay(details, retry_after))
    if code in (408, 409, 499) or not 400 <= code < 500:
        return Outage("model_unavailable", said, _retry_delay(details, retry_after))
    return None


def _objects(value: Any) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _retry_delay(details: list[dict[str, Any]], header: str) -> float | None:
    """Google gives it in the body, and gateways in front of it in a header."""
    for given in (*(str(detail.get("retryDelay")) for detail in details), f"{header}s"):
        if delay := re.fullmatch(r"(\d+(\.\d+)?)s", given):
            return min(float(delay[1]), LONGEST_DELAY) + 1  # It is rounded down.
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
        others = [(run, ok) for at, run, ok in self._calls[source] if at >= since and run != run_id]
        failed = {run for run, ok in others if not ok}
        return bool(others) and len(failed) <= len(dict(others)) / 10
