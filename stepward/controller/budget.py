"""What a run may still spend."""

from typing import Literal

from stepward.controller.state import State
from stepward.models.release import Budget, Release


def left(release: Release, state: State) -> Budget:
    """A child has the lesser of its own budget and what its parent had left."""
    lineage = state.job.request.lineage
    budgets = (release.budget, lineage.budget) if lineage else (release.budget,)
    used = state.stint.spent
    usd = min((each.usd for each in budgets if each.usd is not None), default=None)
    return Budget.model_construct(
        model_calls=min(each.model_calls for each in budgets) - used.model_calls,
        tool_calls=min(each.tool_calls for each in budgets) - used.tool_calls,
        seconds=min(each.seconds for each in budgets) - used.seconds,
        usd=None if usd is None else usd - used.usd,
        failures=release.budget.failures,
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
            return (
                f"budget_{name}",
                f"The run has used its budget of {unit} ({getattr(state.stint.spent, name):g}).",
            )
    return None
