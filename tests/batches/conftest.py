from contextlib import closing
from functools import partial

import pytest

from stepward import Client
from stepward.flow.loading import by_name
from stepward.models.migrations import migrate
from stepward.models.store.database import Database
from stepward.producers.backend import Backend
from stepward.settings import Settings
from stepward.testing import OfflineGemini
from stepward.workers.inline import InlineWorker
from tests.batches.desk import WORLD, desk, model, on_escalate, on_outcome, tickets


class Site:
    """The engine in the test's own process, which can be given other flows as a deploy would."""

    def __init__(self, folder, database, gemini):
        self.settings = Settings.isolated(home=folder, concurrency=40)
        self.database, self.gemini, self.worker = database, gemini, None
        self.client = Client.on(Backend(self.settings, database, lambda each: self.worker.publish(each)))
        self.batches = self.client.batches
        self.file = partial(tickets, folder / "tickets.csv")
        self.deploy(desk(on_outcome=on_outcome, on_escalate=on_escalate))

    def deploy(self, *flows):
        self.close()
        options = {"base_url": self.gemini.url, "api_key": "offline", "enterprise": False}
        self.worker = InlineWorker(by_name(flows), self.settings, self.database, gemini=options)
        self.engine, self.work = self.worker.engine, self.worker.work

    def run(self, source, **options):
        accepted = self.batches.create("shop", source, **options)
        self.work()
        return self.batches.get(accepted.id)

    def outcomes(self, batch):
        return [(row.status, row.reason) for row in self.batches.results(batch.id)]

    def close(self):
        if self.worker:
            self.worker.close()


@pytest.fixture
def site(servers, tmp_path):
    WORLD.clear()
    url = servers["postgres"].create_database() if servers else Settings.isolated(home=tmp_path).database
    with OfflineGemini(model) as gemini, closing(Database(url)) as database:
        migrate(database)
        with closing(Site(tmp_path, database, gemini)) as site:
            yield site
