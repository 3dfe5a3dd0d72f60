"""Removing everything about one tenant or subject."""

from stepward.controller.state import State
from stepward.errors import InvalidInput
from stepward.models.encoding import Value, label
from stepward.models.runs import DEFAULT_TENANT
from stepward.models.store import inbox, removal, runs
from stepward.models.store.database import Transaction
from stepward.producers.backend import Backend

_AT_ONCE = 200


class Erased(Value):
    runs: int
    # Runs with a write in flight or of unknown outcome. Erase again once they are settled.
    kept: tuple[str, ...]


def erase(backend: Backend, tenant: str | None, subject: str | None) -> Erased:
    subject = None if subject is None else label(subject, "subject")
    tenant = _tenant(backend, tenant, subject)
    removed, kept, spared, before = 0, list[str](), set[str](), None
    while True:
        with backend.database.write(by_index=True) as tx:
            roots = removal.roots_of(tx, tenant, subject, before, _AT_ONCE)
            if not roots:
                break
            for state in _in_doubt(tx, roots):
                kept.append(state.job.root_id)
                spared.update((state.job.root_id, *state.job.request.earlier))
            removed += removal.remove(tx, [root for root in roots if root not in spared])
        before = roots[-1]
    with backend.database.write() as tx:
        removal.forget(tx, tenant, subject)
    with backend.database.read() as tx:
        removal.overwrite(tx)
    return Erased(runs=removed, kept=tuple(kept))


def _tenant(backend: Backend, tenant: str | None, subject: str | None) -> str:
    if tenant is not None:
        tenant = label(tenant, "tenant")
        if not backend.sees(tenant):
            raise InvalidInput("Nothing was erased", {"tenant": "is not this client's"})
        return tenant
    if subject is None:
        raise InvalidInput("Name the tenant or the subject to erase")
    if backend.tenant:
        return backend.tenant
    with backend.database.read() as tx:
        found = removal.tenants_with(tx, subject)
    if set(found) - {DEFAULT_TENANT}:
        raise InvalidInput("Nothing was erased", {"tenant": f"say which; it is known to {', '.join(found)}"})
    return DEFAULT_TENANT


def _in_doubt(tx: Transaction, roots: list[str]) -> list[State]:
    """Locks the open runs. A worker that holds one finds it gone, and so can record no intent."""
    locked: set[str] = set()
    # A child that was born before its parent was locked shows up only on the next look.
    while more := set(inbox.lock(tx, removal.families(tx, roots))) - locked:
        locked |= more
    states = map(State.of, runs.conversations(tx, list(locked)).values())
    return [state for state in states if state.in_doubt]
