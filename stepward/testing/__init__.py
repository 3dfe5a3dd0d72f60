"""Testing without a key."""

from stepward.testing.gemini import OfflineGemini
from stepward.testing.harness import Harness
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
    "Harness",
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
