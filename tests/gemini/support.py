"""What the Gemini tests share."""

from collections import Counter
from contextlib import closing, contextmanager

from google.oauth2.credentials import Credentials

from stepward import Client
from stepward.flow.loading import by_name
from stepward.models.migrations import migrate
from stepward.models.steps import Stalled
from stepward.models.store import quotas
from stepward.models.store.database import Database
from stepward.producers.backend import Backend
from stepward.settings import Settings
from stepward.testing import fault
from stepward.workers.inline import InlineWorker
from tests.support.shop import DONE, TICKET, shop

MODEL = "gemini-3.8-flash"
BAD_KEY = fault(400, reason="API_KEY_INVALID")
DAILY = fault(429, quota_id="GenerateRequestsPerDayPerProjectPerModel-FreeTier", retry_delay=47)

# Options for the SDK's client.
BACKENDS = {
    "developer": {"enterprise": False, "api_key": "offline"},
    "vertex": {
        "enterprise": True,
        "project": "p",
        "location": "us-central1",
        "credentials": Credentials("x"),
    },
    "vertex with a key": {"enterprise": True, "api_key": "offline"},
}

flow = shop(model=MODEL)


@contextmanager
def worker_and_client(flow, folder, **options):
    """Unlike a harness, it can be on any backend. Without options the SDK goes by the environment."""
    settings = Settings.isolated(home=folder)
    with closing(Database(settings.database)) as database:
        migrate(database)
        with closing(InlineWorker(by_name([flow]), settings, database, gemini=options)) as worker:
            yield worker, Client.on(Backend(settings, database, worker.publish))


class Switch:
    """A script that plays one turn until it is given another."""

    def __init__(self, turn=DONE):
        self.turn = turn

    def __call__(self, request):
        return self.turn


def pauses(owner):
    with owner.database.read() as tx:
        return quotas.paused(tx)


def reasons(owner):
    return [pause.reason for pause in pauses(owner)]


def statuses(runs):
    return Counter(run.outcome().status for run in runs)


def stalls(run):
    return [step for step in run.trace().steps if isinstance(step, Stalled)]


def claims(owner):
    """How often the open runs have been taken up by a worker."""
    with owner.database.read() as tx:
        return tx.value("SELECT sum(fence) FROM stepward_work")


def submit(harness, count, **options):
    """Submit without working. The last of them is the harness's newest run."""
    runs = [harness.client.submit(harness.flow, TICKET, **options) for _ in range(count)]
    harness.last = runs[-1]
    return runs


def pass_time(harness, seconds, step):
    for _ in range(int(seconds / step)):
        harness.advance(step)
