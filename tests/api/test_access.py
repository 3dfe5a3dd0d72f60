"""The walks take their routes from the app, so a new route fails here until its access is stated."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi.routing import iter_route_contexts
from typer.testing import CliRunner

from stepward import Conflict, InvalidInput, NotFound, Submission, cli
from stepward.models.store import deliveries
from stepward.producers import tokens
from stepward.testing import Harness
from tests.api.conftest import RUNS, fields, ticket
from tests.support.shop import flow
from tests.support.sites import connected

PUBLIC = {"/healthz", "/readyz", "/openapi.json"}
# The roles besides admin.
ACCESS = {
    "producer": """submit_run cancel_run reply_to_run confirm_run create_batch upload_batch pause_batch
        resume_batch cancel_batch retry_batch""",
    "producer reviewer": """get_flow list_runs get_run get_trace follow_run list_batches get_batch
        get_batch_results diff_batches""",
    "reviewer": """list_reviews claim_next_review get_review claim_review release_review approve_review
        reject_review resolve_review send_back_review settle_review""",
    "reviewer monitor": "get_stats",
    "monitor": "get_fleet get_metrics",
    "": """list_deliveries resend_delivery list_releases get_release list_release_changes diff_releases
        promote_release roll_back_release unpin_release""",
}
ROLES = {name: {*roles.split(), "admin"} for roles, names in ACCESS.items() for name in names.split()}
FLEET_WIDE = {"get_fleet", "get_metrics", *ACCESS[""].split()[2:]}
BODIES = {
    "submit_run": {"input": ticket()},
    "create_batch": {"name": "theirs", "rows": [{"input": ticket(), "key": "1"}]},
    "upload_batch": [ticket() | {"id": "1"}],
    "reply_to_run": {"text": "May"},
    "confirm_run": {"yes": True},
    "reject_review": {"reason": "No."},
    "resolve_review": {"output": {"text": "Yes."}},
    "send_back_review": {"guidance": "Again."},
    "settle_review": {"happened": True},
    "promote_release": {"release": "none"},
}


class Names(dict):
    def __missing__(self, name):
        return "none"


def walk(site, http, ids=(), params=None, **options):
    routes = [route for route in iter_route_contexts(site.app.routes) if route.path not in PUBLIC]
    assert {route.name for route in routes} == set(ROLES)
    for route in routes:
        for method in route.methods:
            body = {} if "content" in options else {"json": BODIES.get(route.name)}
            query = {"name": "theirs"} if route.name == "upload_batch" else params or {}
            query = query | {name: params[name] for name in {"tenant"} & set(params or ())}
            path = route.path.format_map(Names(ids))
            yield route, http.request(method, path, params=query, **body, **options)


def test_every_route_needs_a_token(site, client):
    revoked = client.tokens.create("old", role="admin")
    session = client.tokens.sign_in(client.tokens.create("ana", role="admin").secret)
    client.tokens.revoke("old")
    for secret in (None, "stw_wrong", revoked.secret, session.secret):
        with connected(site.url, secret) as http:
            for route, response in walk(
                site, http, content="{", headers={"Content-Type": "application/json"}
            ):
                assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer"), (
                    route.name
                )
            assert {http.get(path).status_code for path in PUBLIC} == {200}


@pytest.mark.parametrize("role", ["producer", "reviewer", "monitor", "admin"])
def test_every_route_needs_its_role(site, sign_in, role):
    answers = {route.name: response.status_code for route, response in walk(site, sign_in(role, None))}
    assert {name for name, status in answers.items() if status != 403} == {
        n for n in ROLES if role in ROLES[n]
    }
    assert max(answers.values()) < 500


@pytest.fixture
def theirs(site, client, tenant):
    """One of everything, in this test's tenant."""
    run = client.submit("shop", ticket("refund"), key="their-key", subject="their-subject")
    batch = client.batches.create("shop", [Submission(ticket(), key="1")], name="theirs")
    site.work()
    row = {
        "id": f"msg_{tenant}",
        "run_id": run.id,
        "seq": 0,
        "tenant": tenant,
        "flow": "shop",
        "target": "webhook",
    }
    with site.database.write() as tx:
        deliveries.record(
            tx, [row | {"payload": json.dumps({"outcome": run.outcome().model_dump(mode="json")})}]
        )
        deliveries.fail(tx, row["id"], "Refused", None)
    return {
        "flow": "shop",
        "run_id": run.id,
        "review_id": client.reviews.list()[0].id,
        "delivery_id": row["id"],
        "batch_id": batch.id,
        "other_id": batch.id,
    }


def test_no_route_reaches_another_tenant(site, client, sign_in, tenant, theirs):
    def state():
        return client.runs.list(), client.reviews.list(), client.deliveries.list(), client.batches.list()

    before, other = state(), sign_in("admin", "other")
    for params in (
        {},
        {"key": "their-key", "subject": "their-subject", "run_id": theirs["run_id"]},
        {"batch_id": theirs["batch_id"]},
    ):
        for route, response in walk(site, other, theirs, params=params):
            if route.name in FLEET_WIDE:
                assert response.status_code == 403, route.name
            elif "_id}" in route.path:
                assert all(name in theirs for name in route.param_convertors), route.name
                assert response.status_code == 404, route.name
            else:
                assert response.is_success, route.name
                assert not any(
                    word in response.text for word in (tenant, theirs["run_id"], theirs["batch_id"])
                ), route.name
    assert {response.status_code for _, response in walk(site, other, theirs, params={"tenant": tenant})} == {
        403
    }
    assert fields(other.post(RUNS, json={"input": ticket(), "follows": theirs["run_id"]}), 404) == []
    assert sign_in("admin", f"new-{tenant}").get("/v1/stats").json()["total"]["runs"] == 0
    assert state() == before


def test_a_token_for_every_tenant_can_act_for_one(sign_in, tenant, theirs):
    http, only = sign_in("admin", None), {"tenant": tenant}
    assert [run["id"] for run in http.get("/v1/runs", params=only | {"mode": "live"}).json()["items"]] == [
        theirs["run_id"]
    ]
    assert [http.post(RUNS, json={"input": ticket()}, params=p).json()["tenant"] for p in (only, {})] == [
        tenant,
        "default",
    ]
    assert http.get("/v1/deliveries", params=only).json()["items"][0]["due_at"] is None
    assert http.post(f"/v1/deliveries/{theirs['delivery_id']}/resend").json()["due_at"]
    assert fields(http.get("/v1/runs?tenant=")) == ["tenant"]


def test_tokens_are_hashed_scoped_and_revocable(site, client, tenant):
    made, twin = (client.tokens.create("ana", role="reviewer") for _ in range(2))
    session = client.tokens.sign_in(made.secret)
    assert (client.tokens.verify(made.secret).tenant, client.tokens.session(session.secret)) == (
        tenant,
        session,
    )
    with site.database.read() as tx:
        stored = str(
            tx.tuples("SELECT * FROM stepward_tokens") + tx.tuples("SELECT * FROM stepward_sessions")
        )
    assert not any(each.secret in stored + repr(each) for each in (made, session))
    stranger = site.client.for_tenant("stranger").tokens
    assert (stranger.verify(made.secret), stranger.session(session.secret), stranger.list()) == (
        None,
        None,
        [],
    )
    with pytest.raises(NotFound):
        stranger.revoke(made.token.id)
    with pytest.raises(Conflict, match=twin.token.id):
        client.tokens.revoke("ana")
    client.tokens.revoke(made.token.id)
    assert (client.tokens.verify(made.secret), client.tokens.session(session.secret)) == (None, None)
    assert (client.tokens.list(), len(client.tokens.list(revoked=True))) == ([twin.token], 2)
    assert client.tokens.sign_in(client.tokens.create("scraper", role="monitor").secret) is None


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"name": " "}, "name"),
        ({"name": "Stepward"}, "name"),
        ({"role": "root"}, "role"),
        ({"tenant": "x"}, "tenant"),
    ],
)
def test_a_bad_token_is_refused(client, options, field):
    with pytest.raises(InvalidInput) as refused:
        client.tokens.create(**{"name": "ana", "role": "admin"} | options)
    assert list(refused.value.fields) == [field]


def test_a_link_signs_in_once(client):
    base, _, code = client.tokens.sign_in_link("http://127.0.0.1:8000/", "dev").partition("?code=")
    assert (base, client.tokens.session(code), client.tokens.verify(code)) == (
        "http://127.0.0.1:8000/sign-in",
        None,
        None,
    )
    with ThreadPoolExecutor(4) as threads:
        (session,) = filter(None, threads.map(client.tokens.redeem, [code] * 4))
    assert (session.token.name, session.token.role, client.tokens.redeem(session.secret)) == (
        "dev",
        "admin",
        None,
    )
    client.tokens.sign_in_link("http://127.0.0.1:8000", "dev")
    assert client.tokens.list() == [session.token]
    client.tokens.sign_out(session.secret)
    assert client.tokens.session(session.secret) is None


def test_links_and_sessions_expire():
    with Harness(flow) as harness:
        desk = harness.client.tokens
        late, prompt = (desk.sign_in_link("", "dev").partition("=")[2] for _ in range(2))
        session = desk.redeem(prompt)
        harness.database.clock_offset = tokens.LINK_SECONDS + 1
        assert (desk.redeem(late), desk.session(session.secret)) == (None, session)
        harness.database.clock_offset = tokens.SESSION_SECONDS + 1
        assert desk.session(session.secret) is None


def test_the_commands():
    with Harness(flow) as harness:

        def run(*words):
            env = {"STEPWARD_DATABASE_URL": harness.settings.database, "COLUMNS": "120"}
            return CliRunner().invoke(cli.build(), ["tokens", *words], env=env, catch_exceptions=False).stdout

        plain = run("create", "web\x1b[2J", "--role", "producer").strip()
        made = json.loads(run("create", "ana", "--role", "reviewer", "--tenant", "acme", "--json"))
        assert [harness.client.tokens.verify(each).tenant for each in (plain, made["token"])] == [
            None,
            "acme",
        ]
        assert "Revoked" in run("revoke", "ana")
        assert "acme" not in run("list")
        assert "acme" in (listed := run("list", "--all"))
        assert not any(text in listed + run("list", "--json") for text in (plain, "\x1b"))
