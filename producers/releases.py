"""Listing and comparing releases, and choosing which one new runs get."""

import builtins
import difflib
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from stepward.errors import Conflict, InvalidInput, NotFound
from stepward.flow import fit
from stepward.models.encoding import label, plain
from stepward.models.evals import EvalRecord
from stepward.models.promotions import Change, Diff, Difference, Listed, Stranded, served
from stepward.models.release import Release
from stepward.models.store import evals, promotions, registry
from stepward.models.store.database import Transaction
from stepward.producers.backend import Backend

if TYPE_CHECKING:
    from stepward.flow.flow import Flow

SHORTEST_PREFIX = 4
MAX_NOTE = 2000


class Releases:
    """A release is named by its id, the start of its id, or its version label.

    Releases belong to the whole fleet, so a client that is scoped to a tenant can only read them.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def list(self, flow: str | None = None) -> builtins.list[Listed]:
        """By flow, newest first."""
        with self._backend.database.read() as tx:
            stored = registry.releases(tx, None if flow is None else known_flow(tx, flow))
            pins, workers = promotions.pins(tx), registry.workers(tx)
            alive = Counter(id for worker in workers for id in worker.releases.values())
            promoted = {
                c.release: c for c in promotions.history(tx, flow) if c.action in ("promote", "rollback")
            }
            shares: dict[str, float] = {}
            judged = {}
            for name in {release.flow for release, _ in stored}:
                shares |= pins[name].shares if name in pins else registry.in_code(tx, name)
                for id, last in {each.release: each for each in reversed(evals.records(tx, name))}.items():
                    judged[id] = evals.failing(tx, name, id) or last
        return [
            Listed(
                **release.model_dump(include={"id", "flow", "version", "model"}),
                prompt_hash=release.prompt_hash,
                schema_hash=release.schema_hash,
                created_at=created_at,
                percent=shares.get(release.id, 0),
                pinned=release.flow in pins and release.id in shares,
                workers=alive[release.id],
                eval_passed=judged[release.id].passed if release.id in judged else None,
                eval_summary=judged[release.id].summary if release.id in judged else None,
                promoted_by=promoted[release.id].by if release.id in promoted else None,
                promoted_at=promoted[release.id].at if release.id in promoted else None,
            )
            for release, created_at in stored
        ]

    def get(self, flow: str, name: str) -> Release:
        """Raises NotFound, or Conflict if the name could mean several."""
        with self._backend.database.read() as tx:
            return find(tx, flow, name)

    def resolve(self, flow: str, name: str) -> str:
        """The whole id."""
        return self.get(flow, name).id

    def history(self, flow: str | None = None) -> builtins.list[Change]:
        """Deploys, promotions, rollbacks and unpins, newest first within each flow."""
        with self._backend.database.read() as tx:
            changes = promotions.history(tx, None if flow is None else known_flow(tx, flow))
        return changes[::-1]

    def evals(self, flow: str, release: str | None = None) -> builtins.list[EvalRecord]:
        """The release records, newest first."""
        with self._backend.database.read() as tx:
            id = None if release is None else find(tx, flow, release).id
            return evals.records(tx, known_flow(tx, flow), id)

    def diff(self, flow: str, old: str | None = None, new: str | None = None) -> Diff:
        """`new` is by default the canary, or else the present release, and `old` the one before that."""
        with self._backend.database.read() as tx:
            order = served(promotions.history(tx, known_flow(tx, flow)))
            if (pin := promotions.pins(tx).get(flow)) and pin.canary:
                order.append(pin.canary)
            if len(order) < (old is None) + (new is None):
                raise NotFound(f"{flow} has had no two releases to compare. Name them.")
            after = find(tx, flow, order.pop() if new is None else new)
            before = find(tx, flow, order.pop() if old is None else old)
        return Diff(flow=flow, old=before.id, new=after.id, differences=tuple(_differences(before, after)))

    def add(self, flow: "Flow[Any, Any]") -> Release:
        """Store the release in this code without deploying it, so that it can be named and promoted."""
        self._require_fleet()
        release = flow.release(self._backend.settings.router_model)
        with self._backend.database.write() as tx:
            registry.store_release(tx, release)
        return release

    def promote(
        self,
        flow: str,
        name: str,
        *,
        by: str,
        percent: float = 100,
        note: str | None = None,
        override_eval: bool = False,
    ) -> Change:
        """Give new runs to this release until `unpin`. Under 100 percent, the rest are held where they are.

        Raises Conflict if its last eval failed, or if no worker could serve it.
        """
        if isinstance(percent, bool) or not isinstance(percent, int | float) or not 0 < percent <= 100:
            raise InvalidInput("The share is not valid", {"percent": "must be over 0 and at most 100"})
        with self._changing(flow, by, note) as (tx, signed):
            release = find(tx, flow, name)
            failed = evals.failing(tx, flow, release.id)
            if failed and not override_eval:
                raise Conflict(
                    f"The last eval of {release.id} {failed.summary}. To promote it anyway, "
                    "pass --override-eval (override_eval=True)."
                )
            _require_fit(tx, release)
            if percent < 100:
                others = [id for id in served(promotions.history(tx, flow)) if id != release.id]
                if not others:
                    raise Conflict(f"{flow} has had no other release to take the rest of its runs")
                _require_fit(tx, find(tx, flow, others[-1]))
                signed |= {"percent": percent, "baseline": others[-1]}
            change = Change(action="promote", release=release.id, overrode_eval=bool(failed), **signed)
            return promotions.record(tx, change)

    def previous(self, flow: str) -> str | None:
        """The release that `rollback` would go to now."""
        with self._backend.database.read() as tx:
            return _previous(tx, known_flow(tx, flow))

    def rollback(self, flow: str, *, by: str, note: str | None = None, to: str | None = None) -> Change:
        """End the canary, or else go back to the release before the present one. It holds until `unpin`.

        With `to`, it raises Conflict unless it lands there, so that sending it twice goes back only once.
        """
        with self._changing(flow, by, note) as (tx, signed):
            if (back := _previous(tx, flow)) is None:
                raise Conflict(f"{flow} has no earlier release to go back to")
            if to is not None and (wanted := find(tx, flow, to).id) != back:
                raise Conflict(f"A rollback of {flow} would now go to {back}, not {wanted}. Nothing changed.")
            _require_fit(tx, find(tx, flow, back))
            return promotions.record(tx, Change(action="rollback", release=back, **signed))

    def unpin(self, flow: str, *, by: str, note: str | None = None) -> Change:
        """Let new runs get the release in the workers' code again."""
        with self._changing(flow, by, note) as (tx, signed):
            if flow not in promotions.pins(tx):
                raise Conflict(f"{flow} is not pinned: new runs already get the release in the code")
            release = next(iter(registry.in_code(tx, flow)))
            return promotions.record(tx, Change(action="unpin", release=release, **signed))

    def check(self, flows: Iterable["Flow[Any, Any]"], *, partial: bool = False) -> builtins.list[Stranded]:
        """What workers with these flows could not carry on. With `partial`, others keep the other flows."""
        code = {member.name: member for flow in flows for member in flow.family()}
        with self._backend.database.read() as tx:
            waiting = registry.open_runs(tx, self._backend.tenant)
            pinned = {(flow, id) for flow, pin in promotions.pins(tx).items() for id in pin.shares}
            wanted = sorted(waiting.keys() | pinned, key=str)
            stored = registry.releases_by_id(tx, [id for _, id in wanted if id])
        found = []
        for flow, id in wanted:
            inputs = waiting.get((flow, id), {})
            if flow not in code:
                reason = "the flow is gone" if inputs and not partial else None
            else:
                reason = fit.misfit(stored[id], code[flow]) if id and id in stored else None
            if reason:
                held = (flow, id) in pinned
                found.append(Stranded(flow=flow, release=id, reason=reason, runs=tuple(inputs), pinned=held))
            elif flow in code:
                for reason, runs in _invalid_inputs(code[flow], inputs).items():
                    found.append(Stranded(flow=flow, release=id, reason=reason, runs=runs, pinned=False))
        return found

    def _require_fleet(self) -> None:
        if self._backend.tenant is not None:
            raise InvalidInput("Releases serve every tenant, so a client scoped to one cannot change them")

    @contextmanager
    def _changing(self, flow: str, by: str, note: str | None) -> Iterator[tuple[Transaction, dict[str, Any]]]:
        self._require_fleet()
        if note is not None and (not isinstance(note, str) or len(note) > MAX_NOTE):
            raise InvalidInput(
                "The note is not valid", {"note": f"must be text of at most {MAX_NOTE} characters"}
            )
        signed = {"flow": flow, "by": label(by, "by"), "note": plain(note)}
        with self._backend.database.write() as tx:
            promotions.lock(tx, known_flow(tx, flow))
            if not registry.in_code(tx, flow):
                raise Conflict(f"No worker has published {flow} yet. Start one first.")
            if release := registry.still_deployed(tx, flow):
                promotions.deployed(tx, flow, release)
            yield tx, signed


def known_flow(tx: Transaction, flow: str) -> str:
    names = registry.flows_with_releases(tx)
    if flow not in names:
        raise NotFound(f"There is no flow named {plain(str(flow))}. Flows: {', '.join(names) or 'none'}.")
    return flow


def find(tx: Transaction, flow: str | None, name: str) -> Release:
    name = label(name, "release")
    if (exact := registry.release(tx, name)) and flow in (None, exact.flow):
        return exact
    stored = [each for each, _ in registry.releases(tx, None if flow is None else known_flow(tx, flow))]
    found = [each for each in stored if each.version == name] or [
        each for each in stored if len(name) >= SHORTEST_PREFIX and each.id.startswith(name)
    ]
    if not found:
        raise NotFound(
            f"There is no release {name}{f' of {flow}' if flow else ''}. See `stepward releases list`."
        )
    if len(found) > 1:
        raise Conflict(f"{name} could mean {' or '.join(each.id for each in found[:10])}. Give the id.")
    return found[0]


def _previous(tx: Transaction, flow: str) -> str | None:
    history, pin = promotions.history(tx, flow), promotions.pins(tx).get(flow)
    if release := registry.still_deployed(tx, flow):
        history.append(Change(flow=flow, action="deploy", release=release))
    order = served(history)
    return next(reversed(order if pin and pin.canary else order[:-1]), None)


def _invalid_inputs(flow: "Flow[Any, Any]", inputs: dict[str, str]) -> dict[str, tuple[str, ...]]:
    """Run ids, by what this code would find wrong with their input."""
    found = defaultdict(list)
    for run_id, stored in inputs.items():
        try:
            flow.contract.input_model.model_validate_json(stored)
        except ValidationError as error:
            first = error.errors()[0]  # Its message could quote a customer.
            field = first["loc"][0] if first["loc"] else "the whole"
            found[f"their input is no longer valid ({field}: {first['type']})"].append(run_id)
    return {reason: tuple(ids) for reason, ids in found.items()}


def _require_fit(tx: Transaction, release: Release) -> None:
    """Or every new run would wait for a worker that is not there."""
    code = registry.releases_by_id(tx, registry.in_code(tx, release.flow))
    reasons = [fit.between(release, today) for today in code.values()]
    if all(reasons):
        raise Conflict(f"No worker could serve {release.id}: {reasons[0]}. Deploy code that fits it first.")


def _differences(old: Release, new: Release) -> Iterator[Difference]:
    before, after = _parts(old), _parts(new)
    for part in before | after:
        if lines := tuple(difflib.unified_diff(before.get(part, []), after.get(part, []), lineterm=""))[2:]:
            yield Difference(part=part, lines=lines)


def _parts(release: Release) -> dict[str, builtins.list[str]]:
    parts = release.model_dump(mode="json", exclude={"id", "flow"}, exclude_none=True)
    parts |= {f"tools.{name}": tool for name, tool in parts.pop("tools").items()}
    routes = parts.pop("routes")
    parts |= {"routes": [route["name"] for route in routes]} | {f"routes.{r['name']}": r for r in routes}
    return {
        part: (value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)).split(
            "\n"
        )
        for part, value in parts.items()
    }
