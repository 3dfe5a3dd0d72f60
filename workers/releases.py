"""Which release a run is on, and whether this process can serve it."""

import asyncio
import logging
from dataclasses import dataclass
from typing import Any

from stepward.errors import ConfigurationError
from stepward.flow import fit
from stepward.flow.flow import Flow
from stepward.models.promotions import Pin
from stepward.models.release import Release
from stepward.models.runs import Job
from stepward.models.store import promotions, registry
from stepward.models.store.database import Database
from stepward.workers.pricing import Prices

log = logging.getLogger("stepward.worker")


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
        self._pins: dict[str, Pin] = {}
        self.in_code = {name: flow.release(router_model) for name, flow in flows.items()}
        self._known = {release.id: Served(release) for release in self.in_code.values()}
        for flow in flows.values():
            for member in flow.family():  # A child is paid from its parent's budget.
                prices.require(self.in_code[member.name], limited=flow.budget.usd is not None)

    def publish(self) -> None:
        with self._database.write() as tx:
            for name in sorted(self._flows):
                registry.publish(tx, self._flows[name].interface(), self.in_code[name])
        self.refresh()  # Before the first step, or a restart would undo a rollback for a moment.

    def refresh(self) -> None:
        """Read the promotions again."""
        with self._database.read() as tx:
            pins = promotions.pins(tx)
        before, self._pins = self._pins, pins
        for name, release in self.in_code.items():
            if pins.get(name) != before.get(name):
                shares = pins[name].shares if name in pins else {release.id: 100}
                about = {"flow": name, "shares": shares, "in_code": release.id}
                log.info("Releases pinned" if name in pins else "Releases unpinned", extra=about)

    def choose(self, job: Job) -> str:
        """The release of a run that has not started."""
        pin = self._pins.get(job.flow)
        return job.request.release or (pin.choose(job) if pin else self.in_code[job.flow].id)

    async def get(self, flow: str, release_id: str) -> Served:
        if release_id not in self._known:
            served = await asyncio.to_thread(self._load, self._flows[flow], release_id)
            if served is None:
                return Served(self.in_code[flow], f"the release {release_id} is not stored")
            if served.misfit and release_id not in self._known:
                about = {"flow": flow, "release": release_id, "why": served.misfit}
                log.warning("This worker does not fit a release, and leaves its runs to others", extra=about)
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
