"""Every route with no session, the wrong role, the wrong tenant and no CSRF value, on both databases."""

import re

import pytest

from stepward.console import batches, overview, releases, reviews, runs, sessions
from tests.console.conftest import hidden, open_site
from tests.console.world import ticket
from tests.support.sites import connected

ANYONE, REVIEWER, PRODUCER = {"producer", "reviewer", "admin"}, {"reviewer", "admin"}, {"producer", "admin"}
# Which roles of one tenant may. An admin of every tenant always may.
ROUTES = {
    "GET /": ANYONE,
    "GET /reviews": REVIEWER,
    "GET /reviews/decided": REVIEWER,
    "POST /reviews/next": REVIEWER,
    "GET /reviews/{review_id}": REVIEWER,
    "POST /reviews/{review_id}": REVIEWER,
    "POST /reviews/{review_id}/claim": REVIEWER,
    "GET /runs": ANYONE,
    "GET /runs/{run_id}": ANYONE,
    "GET /runs/{run_id}/trace": ANYONE,
    "POST /runs/{run_id}/cancel": PRODUCER,
    "GET /overview": REVIEWER,
    "POST /deliveries/{delivery_id}/resend": {"admin"},
    "GET /batches": ANYONE,
    "GET /batches/{batch_id}": ANYONE,
    "GET /batches/{batch_id}/results": ANYONE,
    "POST /batches/{batch_id}/pause": PRODUCER,
    "POST /batches/{batch_id}/resume": PRODUCER,
    "POST /batches/{batch_id}/cancel": PRODUCER,
    "GET /releases": set(),
    "GET /releases/{flow}/{release}": set(),
    "POST /releases/{flow}/rollback": set(),
    "POST /releases/{flow}/unpin": set(),
    "POST /sign-out": ANYONE,
}
SECRET = "Only my tenant may read this."


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def site(request, tmp_path_factory):
    postgres = request.getfixturevalue("postgres") if request.param == "postgres" else None
    with open_site(tmp_path_factory.mktemp("access"), postgres) as site:
        yield site


@pytest.fixture
def ids(site, client, hand_over):
    client.submit("hooked", ticket(message=SECRET))
    batch = client.batches.create("shop", [ticket(message=SECRET)], name=SECRET)
    client.reviews.reject(hand_over("stuck", SECRET)[1].id, by="ben", reason="No.")
    run, item = hand_over("refund", SECRET)
    ids = {"run_id": run.id, "review_id": item.id, "batch_id": batch.id, "flow": "shop", "release": "v2"}
    return ids | {"delivery_id": client.deliveries.list()[0].id}


def send(http, route, ids, **options):
    method, path = route.split()
    data = {"csrf": getattr(http, "csrf", ""), "action": "approve"} if method == "POST" else None
    return http.request(method, path.format(**ids), **{"data": data} | options)


def untouched(client, ids):
    item = client.reviews.get(ids["review_id"])
    status = client.run(ids["run_id"]).outcome().status
    return (item.action, item.claimed_by, status) == (None, None, "in_review")


def test_the_table_has_every_route():
    routers = [sessions.private, *(each.router for each in (reviews, runs, overview, batches, releases))]
    found = {f"{m} {route.path}" for router in routers for route in router.routes for m in route.methods}
    assert found == set(ROUTES)


def test_no_session_no_csrf_and_another_site_get_nowhere(site, client, ids, sign_in):
    admin, revoked = sign_in("admin", None), sign_in("admin", None)
    site.client.tokens.revoke(revoked.token.token.id)
    with connected(site.url) as nobody, connected(site.url, admin.token.secret) as bearer:
        for route in ROUTES:
            for http in (nobody, bearer, revoked):
                assert send(http, route, ids).headers["location"].startswith("/sign-in"), route
            if route.startswith("POST"):
                for options in (
                    {"data": {"action": "approve"}},
                    {"data": {"action": "approve", "csrf": revoked.csrf}},
                    {"data": {"csrf": "é"}},
                    {"headers": {"sec-fetch-site": "same-site"}},
                    {"headers": {"origin": "https://elsewhere.example"}},
                ):
                    assert send(admin, route, ids, **options).status_code == 403, (route, options)
    assert untouched(client, ids)


def test_each_role_opens_its_own_routes_and_no_others(ids, sign_in):
    for role in ("producer", "reviewer", "admin"):
        http = sign_in(role)
        for route, allowed in ROUTES.items():
            response = send(http, route, ids)
            assert (response.status_code == 403) == (role not in allowed), (role, route)
            assert response.status_code in (200, 303, 403, 409), (role, route)
            assert "default-src 'none'" in response.headers["content-security-policy"]
            assert "unsafe" not in response.headers["content-security-policy"]
            assert response.headers["cache-control"] == "no-store"


def test_a_tenant_sees_and_changes_nothing_of_another(client, tenant, ids, sign_in):
    own, other = sign_in("admin"), sign_in("admin", f"{tenant}-not")
    for path in ("/reviews", "/reviews/decided", "/runs", "/runs?text=only+my", "/batches"):
        assert SECRET in own.get(path).text
    assert "Failed hooks" in own.get("/overview").text
    filters = {"text": ids["run_id"], "batch_id": ids["batch_id"], "done": ids["review_id"]}
    for name, value in filters.items():
        assert SECRET not in other.get("/runs", params={name: value}, follow_redirects=True).text
    assert other.get("/runs", params={"tenant": tenant}).status_code == 403
    assert other.post("/reviews/next", data={"csrf": other.csrf, "skip": ids["review_id"]}).status_code == 404
    shown = other.get("/overview").text
    assert "No runs in this period" in shown and "Failed hooks" not in shown and "Fleet" not in shown
    assert "Finance" not in other.get("/reviews").text
    for route, allowed in ROUTES.items():
        response = send(other, route, ids)
        assert SECRET not in response.text, route
        if "{" in route:
            assert response.status_code == (404 if allowed else 403), route
    assert untouched(client, ids)


def test_the_numbers_count_a_run_once_however_many_reviews_it_had(site, client, hand_over):
    run, item = hand_over("plea")
    client.reviews.send_back(item.id, by="ben", guidance="Again.")
    hand_over("child")
    for still_open in (2, 0):
        total = client.stats.report(since="7d", every="day").total
        assert (total.runs, total.escalated, total.escalation_reasons) == (3, 1, {"model_escalated": 2})
        assert (total.reviews.open, total.reviews.decided) == (still_open, 3 - still_open)
        for each in client.reviews.list():
            client.reviews.resolve(each.id, by="ben", output={"text": "Done."})
        site.work()
    assert run.outcome().status == "completed"


def test_odd_addresses_and_forms_get_a_page_and_never_a_fault(ids, sign_in):
    http = sign_in("admin", None)
    names = "queue after done text status flow period before against format release skip to cap change"
    for route in list(ROUTES)[:-1]:
        odd = dict.fromkeys(names.split(), "\0é%")
        data = odd | {"csrf": http.csrf} if route.startswith("POST") else None
        for response in (
            send(http, route, dict.fromkeys(ids, "%00é"), data=data),
            send(http, route, ids, params=odd, data=data),
        ):
            assert response.status_code < 500, route
            assert response.status_code < 400 or "text/html" in response.headers["content-type"], route
    assert "There is nothing here" in http.get("/nowhere", headers={"accept": "text/html"}).text
    assert http.get("/v1/nowhere", headers={"accept": "text/html"}).json()["status"] == 404


def test_a_link_signs_in_once_and_signing_out_ends_the_session(site):
    link = site.client.tokens.sign_in_link(site.url, "dev")
    with connected(site.url) as first, connected(site.url) as second:
        page = first.get(link, follow_redirects=True)
        assert page.url.path == "/reviews"
        assert first.get(link).headers["location"] == "/"
        assert "That link has been used" in second.get(link).text
        second.cookies = dict(first.cookies)
        assert second.get("/reviews").status_code == 200
        first.post("/sign-out", data=hidden(page.text))
        assert second.get("/reviews").headers["location"] == "/sign-in?next=%2Freviews"


def test_signing_in(site):
    token = site.client.tokens.create("ana", role="reviewer").secret
    with connected(site.url) as http:

        def post(headers=None, **data):
            return http.post("/sign-in", data={"token": token} | data, headers=headers)

        assert post(token="stw_wrong").status_code == 401
        assert post(token=site.client.tokens.create("scraper", role="monitor").secret).status_code == 401
        assert post({"sec-fetch-site": "cross-site"}).status_code == 403
        assert post(next="/runs?status=failed").headers["location"] == "/runs?status=failed"
        for away in ("//elsewhere.example", "/\\elsewhere.example", "https://elsewhere.example", "/\t/x"):
            assert post(next=away).headers["location"] == "/"
        assert re.search("HttpOnly.*SameSite=lax", post().headers["set-cookie"])
        for headers in ({"host": "desk.example"}, {"x-forwarded-for": "127.0.0.1"}):
            assert re.fullmatch("__Host-stepward=.*HttpOnly.*Secure", post(headers).headers["set-cookie"])
