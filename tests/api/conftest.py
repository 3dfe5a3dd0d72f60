"""A real server on a thread, over the real engine. Tests share both, each with a tenant of its own."""

from contextlib import ExitStack, contextmanager

import pytest

from stepward import Approval, write
from stepward.producers.api import create_app
from stepward.testing import call
from tests.support import sites
from tests.support.inline import inline
from tests.support.shop import DONE, TICKET, refund_tool, shop
from tests.support.sites import connected, serving

client, tenant = sites.client, sites.tenant

RUNS = "/v1/flows/shop/runs"
SCRIPTS = {
    "refund": [call("get_invoice"), call("refund", cents=500), DONE],
    "ask": [call("ask_customer", question="Which month?"), DONE],
    "confirm": [call("get_invoice"), call("credit", cents=5), DONE],
    "stuck": [call("escalate", reason="I cannot see the contract."), DONE],
}


def script(request):
    """The ticket's message names its script."""
    contents = request.body["contents"]
    turns = next((turns for word, turns in SCRIPTS.items() if f"#{word}" in str(contents[0])), [DONE])
    return turns[min(sum(each["role"] == "model" for each in contents), len(turns) - 1)]


def desk(ledger, **options):
    @write(confirm="Credit {cents} cents?")
    def credit(cents: int) -> None:
        """Credit the account."""
        ledger.append(("credit", cents))

    return shop(refund_tool(ledger, approval=Approval(queue="finance")), credit, ask=True, **options)


def ticket(kind="plain"):
    return TICKET | {"message": f"I was charged twice. #{kind}"}


@contextmanager
def open_site(folder, postgres=None):
    ledger = []
    with inline([desk(ledger)], folder, postgres, script) as site:
        site.ledger, site.app = ledger, create_app(site.client)
        with serving(site.app, site.client) as site.url:
            yield site


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def site(request, tmp_path_factory):
    postgres = request.getfixturevalue("postgres") if request.param == "postgres" else None
    with open_site(tmp_path_factory.mktemp("site"), postgres) as site:
        yield site


@pytest.fixture
def sign_in(site, tenant):
    """Gives an HTTP client with a new token, by default of this test's tenant."""
    with ExitStack() as exits:

        def sign_in(role, tenant=tenant, name="ana"):
            secret = site.client.tokens.create(name, role=role, tenant=tenant).secret
            return exits.enter_context(connected(site.url, secret))

        yield sign_in


@pytest.fixture
def http(sign_in):
    return sign_in("admin")


def waiting(site):
    return len(site.client.backend.poller._waiters)


def fields(response, status=422):
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert response.json()["status"] == status
    return [each["field"] for each in response.json()["errors"]]
