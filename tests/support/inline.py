"""The engine in the test's own process, on either database. `Harness` is simpler where SQLite will do."""

from contextlib import closing, contextmanager
from types import SimpleNamespace

from stepward import Client
from stepward.flow.loading import by_name
from stepward.models.migrations import migrate
from stepward.models.store.database import Database
from stepward.producers.backend import Backend
from stepward.settings import Settings
from stepward.testing import OfflineGemini
from stepward.workers.inline import InlineWorker


@contextmanager
def inline(flows, folder, postgres=None, script=()):
    settings = Settings.isolated(home=folder)
    url = postgres.create_database() if postgres else settings.database
    with OfflineGemini(script) as gemini, closing(Database(url)) as database:
        migrate(database)
        options = {"base_url": gemini.url, "api_key": "offline", "enterprise": False}
        with closing(InlineWorker(by_name(flows), settings, database, gemini=options)) as worker:
            client = Client.on(Backend(settings, database, worker.publish))
            yield SimpleNamespace(client=client, work=worker.work, gemini=gemini, database=database)
