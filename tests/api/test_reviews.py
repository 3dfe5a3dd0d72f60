import pytest
from prometheus_client.parser import text_string_to_metric_families

from stepward.producers.api import create_app
from stepward.testing import Harness
from tests.api.conftest import desk, fields, script, ticket
from tests.support.docs import ROOT
from tests.support.sites import connected, serving


@pytest.fixture
def item(site, client):
    def item(kind):
        run = client.submit("shop", ticket(kind))
        site.work()
        return run, f"/v1/reviews/{client.reviews.list(run_id=run.id)[0].id}"

    return item


def test_an_edited_approval_is_recorded_under_the_tokens_name(site, sign_in, item):
    (run, review), ana, ben = item("refund"), sign_in("reviewer"), sign_in("reviewer", name="ben")
    assert ana.post("/v1/reviews/next?queue=finance").json()["claimed_by"] == "ana"
    assert ben.post("/v1/reviews/next").status_code == 204
    assert fields(ben.post(f"{review}/approve"), 409) == []
    shown = ana.get(review).json()
    assert (shown["arguments"], shown["evidence"][0]["tool"]) == ({"cents": 500}, "get_invoice")
    assert fields(ana.post(f"{review}/approve", json={"arguments": {"cents": -1}})) == ["cents"]
    assert fields(ana.post(f"{review}/approve", json={"by": "ben"})) == ["by"]
    assert ana.post(f"{review}/approve", json={"arguments": {"cents": 321}}).json()["decided_by"] == "ana"
    assert fields(ana.post(f"{review}/approve"), 409) == []
    site.work()
    assert (run.outcome().status, site.ledger[-1][1]) == ("completed", 321)
    assert [(act["by"], act["action"]) for act in ana.get(review).json()["audit"]] == [
        ("ana", "claim"),
        ("ana", "approve"),
    ]


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        ({"json": {"argument": {"cents": 1}}}, 422),
        ({"content": '{"arguments": {"cents": 1}}'}, 415),
        ({"content": '{"arguments": {"cents": 1}', "headers": {"Content-Type": "application/json"}}, 400),
    ],
)
def test_an_edit_that_cannot_be_read_approves_nothing(http, item, request_, status):
    _, review = item("refund")
    assert http.post(f"{review}/approve", **request_).status_code == status
    assert http.get(review).json()["action"] is None


@pytest.mark.parametrize(
    ("verb", "body", "status", "output"),
    [
        ("resolve", {"output": {"text": "By hand."}}, "completed", {"text": "By hand."}),
        ("send-back", {"guidance": "It is on file."}, "completed", {"text": "Done."}),
        ("reject", {"reason": "Spam."}, "failed", None),
    ],
)
def test_answers_to_an_escalation(site, http, item, verb, body, status, output):
    run, review = item("stuck")
    assert fields(http.post(f"{review}/settle", json={"happened": True})) == []
    assert http.post(f"{review}/{verb}", json=body).status_code == 200
    site.work()
    assert (run.outcome().status, run.outcome().output) == (status, output)
    assert [len(http.get(f"/v1/reviews?decided={each}").json()["items"]) for each in ("false", "true")] == [
        0,
        1,
    ]


def test_claims_pages_and_stats(http, item):
    first, second = item("stuck")[1], item("refund")[1]
    assert [http.post(f"{first}/{verb}").json()["claimed_by"] for verb in ("claim", "release")] == [
        "ana",
        None,
    ]
    cursor = http.get("/v1/reviews?limit=1").json()["next_cursor"]
    rest = http.get("/v1/reviews", params={"cursor": cursor}).json()
    assert [f"/v1/reviews/{each['id']}" for each in rest["items"]] == [second]
    assert http.get("/v1/stats?since=1h").json()["total"]["reviews"]["open"] == 2
    assert fields(http.get("/v1/stats?since=soon")) == ["since"]


def test_releases_and_metrics():
    with Harness(desk([], version="v1"), script) as harness:
        harness.deploy(desk([], version="v2", prompt="Be brief."))
        harness.run(ticket())
        harness.run(ticket("stuck"))
        harness.client.submit("shop", ticket())
        token = harness.client.tokens.create("ops", role="admin").secret
        with serving(create_app(harness.client), harness.client) as url, connected(url, token) as http:
            new, old = http.get("/v1/releases").json()["items"]
            assert "+Be brief." in str(http.get("/v1/flows/shop/diff").json()["differences"])
            assert http.get("/v1/flows/shop/releases/v2").json()["prompt"] == "Be brief."
            back, again = (http.post("/v1/flows/shop/rollback", json={"to": "v1"}) for _ in range(2))
            assert (back.json()["release"], again.status_code) == (old["id"], 409)
            assert (
                http.post("/v1/flows/shop/promote", json={"release": "v2", "percent": 10}).json()["by"]
                == "ops"
            )
            assert http.post("/v1/flows/shop/unpin", json={"note": "Fine."}).json()["release"] == new["id"]
            changes = [each["action"] for each in http.get("/v1/flows/shop/history").json()["items"]]
            assert changes[:3] == ["unpin", "promote", "rollback"]
            assert http.get("/v1/fleet").json()["backlog"][0]["waiting"] == 1
            families = list(text_string_to_metric_families(http.get("/metrics").text))
    values = {
        (s.name.removeprefix("stepward_"), *s.labels.values()): s.value for f in families for s in f.samples
    }
    assert values["backlog_runs", "shop", "live", "waiting"] == values["reviews_open", "shop"] == 1
    assert values["runs_total", "shop", "live", "completed"] == values["escalations_total", "shop"] == 1
    assert values["backlog_runs", "shop", "batch", "waiting"] == 0
    assert values["review_age_seconds", "shop"] > 0 < values["backlog_age_seconds", "shop", "live"]
    assert values["spend_usd_total", "shop", "live"] > 0
    manual = (ROOT / "docs/api.md").read_text()
    assert [family.name for family in families if f"`{family.name}" not in manual] == []
