"""Which release a run is on, and whether this process can serve it."""

import asyncio
from dataclasses import dataclass
from typing import Any

from stepward.errors import ConfigurationError
from stepward.flow import fit
from stepward.flow.flow import Flow
from stepward.models.release import Release
from stepward.models.runs import Job
from stepward.models.store import registry
from stepward.models.store.database import Database
from stepward.workers.pricing import Prices


@dataclass(frozen=True, slots=True)
class Served:
    release: Release
    misfit: str | None = None


class Releases:
    def __init__(
        self, flows: dict[str, Flow[Any, Any]], router_model: str, prices: Prices, database: Database
    ) -> None:
        self._flows = flows
        self._prices = prices
        self._database = database
        self.in_code = {name: flow.release(router_model) for name, flow in flows.items()}
        self._known = {release.id: Served(release) for release in self.in_code.values()}
        for flow in flows.values():
            for member in flow.family():  # A child is paid from its parent's budget.
                prices.require(self.in_code[member.name], limited=flow.budget.usd is not None)

    def publish(self) -> None:
        with self._database.write() as tx:
            for name in sorted(self._flows):
                registry.publish(tx, self._flows[name].interface(), self.in_code[name])

    def refresh(self) -> float | None:
        """Read the promotions again."""
        return None

    def choose(self, job: Job) -> str:
        """The release of a run that has not started."""
        return job.request.release or self.in_code[job.flow].id

    async def get(self, flow: str, release_id: str) -> Served:
        if release_id not in self._known:
            served = await asyncio.to_thread(self._load, self._flows[flow], release_id)
            if served is None:
                return Served(self.in_code[flow], f"the release {release_id} is not stored")
            self._known[release_id] = served
        return self._known[release_id]

    def _load(self, flow: Flow[Any, Any], release_id: str) -> Served | None:
        with self._database.read() as tx:
            release = registry.release(tx, release_id)
        if release is None or release.flow != flow.name:
            return None
        try:
            self._prices.require(release, limited=release.budget.usd is not None)
        except ConfigurationError as error:
            return Served(release, str(error))
        return Served(fit.under_todays_rules(release, flow), fit.misfit(release, flow))
