"""Testing without a key."""

from stepward.testing.gemini import OfflineGemini
from stepward.testing.request import Request, Result
from stepward.testing.script import (
    Script,
    Turn,
    answer,
    blocked,
    call,
    conversation,
    drop,
    empty,
    fault,
    finish,
    hang,
    parallel,
    raw,
    route,
    say,
)

__all__ = [
    "OfflineGemini",
    "Request",
    "Result",
    "Script",
    "Turn",
    "answer",
    "blocked",
    "call",
    "conversation",
    "drop",
    "empty",
    "fault",
    "finish",
    "hang",
    "parallel",
    "raw",
    "route",
    "say",
]
