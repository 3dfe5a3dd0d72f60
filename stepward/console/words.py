"""Codes, names and numbers as a person would say them."""

import re
import unicodedata
from collections.abc import Container, Iterable
from datetime import UTC, datetime

from stepward.models.promotions import Listed
from stepward.models.release import Release
from stepward.models.reviews import DEFAULT_QUEUE, Kind, Review

STATUSES = {
    "queued": "Queued",
    "running": "Running",
    "awaiting_input": "Waiting for customer",
    "in_review": "In review",
    "completed": "Completed",
    "blocked": "Blocked",
    "failed": "Failed",
    "cancelled": "Cancelled",
}
PERIODS = {"24h": "Last 24 hours", "7d": "Last 7 days", "30d": "Last 30 days"}
ACTIONS = {
    "approve": "Approved",
    "reject": "Rejected",
    "resolve": "Answered",
    "send_back": "Sent back",
    "happened": "Marked as done",
    "did_not_happen": "Marked as not done",
    "reply": "Replied",
    "expire": "Expired",
    "withdraw": "Withdrawn",
    "claim": "Claimed",
    "release": "Put back",
}
# A flow's own reasons are shown as they are spelt.
_REASONS = {
    "approval_required": "Needs approval",
    "approval_expired": "Nobody approved it in time",
    "answer_approval": "Needs approval",
    "budget_model_calls": "The assistant ran out of steps",
    "budget_tool_calls": "The assistant ran out of steps",
    "budget_seconds": "The assistant ran out of time",
    "budget_usd": "It reached its spending limit",
    "repeat_write": "It may have been done before",
    "unknown_write": "No confirmation came back",
    "model_escalated": "The assistant asked for help",
    "no_reply": "The customer did not reply",
    "tool_failed": "A system kept failing",
    "guard_failed": "A safety check broke",
    "check_failed": "The reply failed a check",
    "invalid_output": "The reply was not usable",
    "invalid_calls": "The assistant got stuck",
    "phase_exhausted": "A required step did not work",
    "handoff_failed": "Another assistant could not finish",
    "low_confidence": "The assistant was unsure",
    "human_requested": "The customer asked for a person",
    "deadline": "The deadline passed",
    "waited_too_long": "It waited too long",
    "keeps_failing": "It keeps failing",
    "worker_crashes": "It keeps crashing",
    "release_unfit": "The assistant has changed since",
    "not_authorized": "Not authorised",
    "write_proposed": "Stopped before a write",
}
_FAILURES = {
    "failed": "Did not work",
    "timeout": "Took too long",
    "refused": "Refused",
    "rejected": "Rejected",
    "escalated": "Needs a person",
    "not_applied": "Did not go through",
    "not_run": "Not done",
    "duplicate_write": "Not done twice",
}
_UNITS = ((86400, "d"), (3600, "h"), (60, "min"))
# These shape emoji and many scripts, so one is at home after anything but ASCII.
_SHAPING = "\u061c\u200c\u200d\u200e\u200f\ufe0e\ufe0f"
# Drawn as nothing, although Unicode files them as letters, marks or symbols.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0000-\U000e0fff]"
)


def revealed(text: str) -> str:
    """With each character spelt out that cannot be seen, or that reorders its neighbours."""

    def spell(found: re.Match[str]) -> str:
        char, before = found[0], text[found.start() - 1 : found.start()]
        at_home = before not in _SHAPING or before + char == "\ufe0f\u200d"
        if char in _SHAPING and at_home and not before.isascii():
            return char
        unseen = unicodedata.category(char) in ("Cc", "Cf", "Zl", "Zp") or _BLANK.match(char)
        return f"[U+{ord(char):04X}]" if unseen else char

    return re.sub(r"[^\t\n\r -~]", spell, text)


def label(name: object) -> str:
    """`invoice_id` and `invoiceId` become "Invoice ID". Anything else may be data, and keeps its case."""
    text = str(name)
    if len(text) > 80 or not re.fullmatch(r"[a-z]+([A-Z][a-z]+)*[a-z_]*", text):
        return revealed(text)
    text = re.sub(r"(?<=[a-z])(?=[A-Z])|_+", " ", text).strip().capitalize()
    return re.sub(r"\b(id|url|usd|vat|sku|iban)\b", lambda found: found[0].upper(), text, flags=re.I)


def status(code: str, mode: str = "live") -> str:
    if mode == "rehearsal" and code in ("in_review", "awaiting_input"):
        return "Would need a person"
    return STATUSES.get(code) or label(code)


def reason(code: str | None) -> str:
    return _REASONS.get(code or "") or label(code or "")


def release(stored: Release | Listed) -> str:
    return f"{stored.version} ({stored.id})" if stored.version else stored.id


def pairs(names: Iterable[str]) -> list[tuple[str, str]]:
    """Choices that are shown as they are spelt."""
    return [(name, name) for name in names]


def queue(name: str) -> str:
    return "General" if name == DEFAULT_QUEUE else label(name)


def finding(tool: str) -> str:
    """`get_invoice` found the "Invoice"."""
    return label(re.sub(r"^(get|fetch|read|list|look_?up)_(?=[a-z])", "", tool))


def failure(error: str) -> str:
    return _FAILURES.get(error, "Not allowed")


def task(review: Review) -> str:
    """What the reviewer is asked."""
    tool = label(review.tool)
    return {
        Kind.APPROVAL: f"Approve “{tool}”?",
        Kind.REPEAT_WRITE: f"Do “{tool}” again?",
        Kind.UNKNOWN_WRITE: f"Did “{tool}” go through?",
        Kind.ANSWER_APPROVAL: "Approve this reply?",
    }.get(review.kind, "Answer this customer")


def why(review: Review) -> str:
    """The engine's own messages about a write name functions and keys."""
    if review.action and review.kind is not Kind.ESCALATION:
        return ""  # What follows is true only while the item is open.
    return {
        Kind.APPROVAL: "A person must approve this first. It has not been done yet.",
        Kind.ANSWER_APPROVAL: "A person must approve this reply. The customer has not seen it.",
        Kind.REPEAT_WRITE: "An earlier attempt at this ticket did this already, or may have. "
        "Approving does it a second time.",
        Kind.UNKNOWN_WRITE: "The request was sent, but no answer came back. It may or may not have "
        "happened, and nothing will be tried again until you say which.",
    }.get(review.kind, review.message)


def spelt_out(text: str, tools: Container[str]) -> str:
    """With tools' names as the page shows them. A name of one word may just be that word."""
    return re.sub(r"\w+", lambda w: f"“{label(w[0])}”" if "_" in w[0] and w[0] in tools else w[0], text)


def span(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    for size, unit in _UNITS:
        if seconds >= size * (2 if unit == "d" else 1):
            return f"{seconds // size:.0f} {unit}"
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.{1 if seconds < 10 else 0}f} s"


def since(moment: datetime) -> float:
    return (datetime.now(UTC) - moment).total_seconds()


def age(moment: datetime) -> str:
    """How far from now, either way."""
    seconds = abs(since(moment))
    return span(seconds) if seconds >= 60 else "<1 min"


def ago(moment: datetime) -> str:
    return f"{age(moment)} ago" if since(moment) >= 60 else "just now"


def utc(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%d %b %Y, %H:%M} UTC".lstrip("0")


def dollars(usd: float | None) -> str:
    if usd is None:
        return "–"
    if 0 < usd < 0.00005:
        return "<$0.0001"
    return f"${usd:.4f}" if 0 < usd < 0.1 else f"${usd:,.2f}"


def percent(rate: float | None) -> str:
    """Never rounded to all or nothing."""
    if rate is None:
        return "–"
    return f"{rate:.0%}" if rate in (0, 1) else f"{min(max(rate, 0.001), 0.999):.1%}".replace(".0%", "%")


def number(count: float) -> str:
    return f"{count:,.0f}"


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"
