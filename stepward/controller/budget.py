"""What a run may still spend."""

from dataclasses import dataclass
from typing import Literal

from stepward.controller.state import State
from stepward.models.release import Budget, Release


@dataclass(slots=True)
class Room:
    model_calls: int
    tool_calls: int
    seconds: float
    usd: float | None


def left(release: Release, state: State) -> Room:
    """A child has the lesser of its own budget and what its parent had left."""
    limit, used = release.budget, state.stint.spent
    if lineage := state.job.request.lineage:
        limit = _lesser(limit, lineage.budget)
    return Room(
        limit.model_calls - used.model_calls,
        limit.tool_calls - used.tool_calls,
        limit.seconds - used.seconds,
        None if limit.usd is None else limit.usd - used.usd,
    )


def for_child(release: Release, state: State) -> Budget:
    room = left(release, state)
    return Budget(
        model_calls=room.model_calls, tool_calls=room.tool_calls, seconds=room.seconds, usd=room.usd
    )


def _lesser(one: Budget, other: Budget) -> Budget:
    return Budget(
        model_calls=min(one.model_calls, other.model_calls),
        tool_calls=min(one.tool_calls, other.tool_calls),
        seconds=min(one.seconds, other.seconds),
        usd=min(one.usd, other.usd) if one.usd and other.usd else one.usd or other.usd,
    )


def spent(
    release: Release, state: State, *needs: Literal["model_calls", "tool_calls"]
) -> tuple[str, str] | None:
    """The reason and message, if there is no room for one more call of each of these kinds."""
    room = left(release, state)
    for name in ("usd", "seconds", *needs):
        amount = getattr(room, name)
        if amount is not None and amount <= 0:
            unit = "dollars" if name == "usd" else name.replace("_", " ")
            used = getattr(state.stint.spent, name)
            return f"budget_{name}", f"The run has used its budget of {unit} ({used:g})."
    return None
