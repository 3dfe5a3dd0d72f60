"""What the Gemini tests share."""

from collections import Counter

from stepward.models.steps import Stalled
from stepward.models.store import quotas
from stepward.testing import fault
from tests.support.shop import DONE, TICKET, shop

MODEL = "gemini-3.8-flash"
BAD_KEY = fault(400, reason="API_KEY_INVALID")
DAILY = fault(429, quota_id="GenerateRequestsPerDayPerProjectPerModel-FreeTier", retry_delay=47)

flow = shop(model=MODEL)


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
