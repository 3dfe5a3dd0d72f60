"""One server and one browser for all these tests. Each test has a tenant of its own."""

import re
import shutil
from contextlib import ExitStack, contextmanager

import pytest

from stepward import console
from stepward.models.store import registry
from stepward.producers.api import create_app
from tests.console import world
from tests.support import sites
from tests.support.inline import inline
from tests.support.sites import connected, serving

client, tenant = sites.client, sites.tenant


@contextmanager
def open_site(folder, postgres=None):
    ledger = []
    flows = world.flows(ledger)
    with inline(flows, folder, postgres, world.script) as site:
        with site.database.write() as tx:
            for flow in (flows[0].replace(prompt="Be brief with the customer.", version="v1"), flows[0]):
                registry.publish(
                    tx, flow.interface(), flow.release(site.client.backend.settings.router_model)
                )
        site.flow, site.ledger, site.app = flows[0], ledger, create_app(site.client)
        console.mount(site.app, site.client)
        with serving(site.app, site.client) as site.url:
            yield site


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    with open_site(tmp_path_factory.mktemp("console")) as site:
        yield site


@pytest.fixture
def ledger(site):
    site.ledger.clear()
    return site.ledger


@pytest.fixture
def hand_over(site, client):
    """Runs a ticket until it needs a reviewer, and gives the run and its item."""

    def hand_over(kind, *message, **options):
        run = client.submit("shop", world.ticket(kind, *message), **options)
        site.work()
        (item,) = client.reviews.list(run_id=run.id)
        return run, item

    return hand_over


def hidden(html):
    """What a browser would send back without being touched. It is enough for forms with no text in them."""
    return dict(re.findall(r'<input type="hidden" name="(csrf|seen|to)" value="([^"]*)"', html))


@pytest.fixture
def sign_in(site, tenant):
    """Gives an HTTP client with a session, by default of this test's tenant. It has the session's `csrf`."""
    with ExitStack() as exits:

        def sign_in(role, tenant=tenant, name="ana"):
            http = exits.enter_context(connected(site.url))
            http.token = site.client.tokens.create(name, role=role, tenant=tenant)
            assert http.post("/sign-in", data={"token": http.token.secret}).status_code == 303
            http.csrf = hidden(http.get("/batches").text)["csrf"]
            return http

        yield sign_in


# Playwright keeps an event loop running in this thread, so it must not outlive these tests.
@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("Chromium is not installed.")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(site, browser, tenant):
    """Gives a signed-in page. A script error, or anything that the content policy blocks, fails the test."""
    faults = []
    with ExitStack() as exits:

        def visit(path="/", role="reviewer", tenant=tenant, **options):
            context = exits.enter_context(browser.new_context(base_url=site.url, **options))
            context.set_default_timeout(60_000)
            token = site.client.tokens.create("ana", role=role, tenant=tenant)
            context.request.post("/sign-in", form={"token": token.secret}, max_redirects=0)
            page = context.new_page()
            page.token = token
            page.on("pageerror", faults.append)
            page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
            page.goto(path)
            return page

        yield visit
    assert faults == []
