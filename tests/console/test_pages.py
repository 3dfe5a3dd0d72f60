"""What pages say and refuse, over HTTP."""

import re
import shlex
import subprocess
import sys
from html import unescape

from stepward import Approval, Client, console, write
from stepward.console import charts, tickets, words
from stepward.models.migrations import migrate
from stepward.models.store import registry
from stepward.models.store.database import Database
from stepward.producers import backend
from stepward.producers.api import create_app
from stepward.settings import Settings
from tests.console.conftest import hidden
from tests.console.world import ticket
from tests.support.docs import examples
from tests.support.shop import shop
from tests.support.sites import connected, serving


def text(response):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def test_a_page_cannot_decide_another_item_or_one_that_a_colleague_holds(client, sign_in, hand_over):
    (_, one), (_, other) = hand_over("refund"), hand_over("order")
    http = sign_in("reviewer")
    form = hidden(http.get(f"/reviews/{one.id}").text) | {"action": "approve"}
    assert http.post(f"/reviews/{other.id}", data=form).status_code == 409
    client.reviews.claim(one.id, by="ben")
    refused = http.post(f"/reviews/{one.id}", data=form | {"action": "reject", "reason": "Typed with care"})
    assert refused.status_code == 409
    assert "ben is working on this" in text(refused) and "Typed with care" in text(refused)
    assert [client.reviews.get(each.id).action for each in (one, other)] == [None, None]

    client.reviews.claim(other.id, by="ben")
    assert "no next item for you" in text(http.post("/reviews/next", data=form, follow_redirects=True))

    client.reviews.release(one.id, by="ben")
    assert http.post(f"/reviews/{one.id}", data=form | {"by": "ben"}).status_code == 303
    assert client.reviews.get(one.id).decided_by == "ana"
    assert "You had already decided" in text(http.post(f"/reviews/{one.id}", data=form))


def test_a_deploy_that_changes_the_write_makes_an_open_page_stale(site, sign_in, hand_over, monkeypatch):
    @write(approval=Approval())
    def refund(cents: int, currency: str = "JPY") -> None:
        """Refund."""

    def publish(flow):
        with site.database.write() as tx:
            registry.publish(tx, flow.interface(), site.client.releases.get("shop", "v2"))

    monkeypatch.setattr(backend, "_INTERFACE_AGE", -1)
    _, item = hand_over("refund")
    http = sign_in("reviewer")
    form = hidden(http.get(f"/reviews/{item.id}").text) | {"action": "approve"}
    publish(shop(refund))
    refused = http.post(f"/reviews/{item.id}", data=form)
    publish(site.flow)
    assert refused.status_code == 409 and "has changed since you opened it" in text(refused)


def test_an_unknown_write_takes_only_its_own_answers(site, client, sign_in, hand_over, ledger):
    run, item = hand_over("lost")
    http = sign_in("reviewer")
    form = hidden(http.get(f"/reviews/{item.id}").text)
    assert http.post(f"/reviews/{item.id}", data=form | {"action": "approve"}).status_code == 422
    http.post(f"/reviews/{item.id}", data=form | {"action": "did_not_happen"})
    site.work()
    assert (run.trace().calls[0].error.type, len(ledger)) == ("not_applied", 1)


def test_the_reviewer_reads_the_whole_conversation(site, client, sign_in, hand_over):
    http = sign_in("reviewer")

    def shown(run):
        site.work()
        return text(http.get(f"/reviews/{client.reviews.list(run_id=run.id)[0].id}"))

    asking = client.submit("shop", ticket("ask"))
    first = client.submit("shop", ticket(message="Hello.") | {"account_id": "acct_plea"})
    site.work()
    asking.reply("March.")
    assert "Assistant Which month? Customer March." in shown(asking)
    second = client.submit("shop", ticket("plea", "And this."), follows=first.id)
    assert "Customer Hello. #plain Assistant Done. Customer And this." in shown(second)
    assert "In my own words." in shown(client.submit("shop", ticket("child", "In my own words.")))


def test_lists_page_and_filter(site, client, sign_in, monkeypatch):
    monkeypatch.setattr("stepward.console.reviews.ROWS", 2)
    monkeypatch.setattr("stepward.console.runs.ROWS", 2)
    kinds = ("plea", "plea", "refund", "plea", "plain")
    runs = [client.submit("shop", ticket(kind, f"Ticket {n}.")) for n, kind in enumerate(kinds)]
    site.work()
    http = sign_in("reviewer")

    def walk(path):
        page = http.get(path).text
        more = re.search(r'rel="next" href="([^"]*)"', page)
        return "".join(re.findall(r"Ticket (\d)\.", page)) + (walk(unescape(more[1])) if more else "")

    assert (walk("/reviews"), walk("/reviews?queue=default")) == ("0123", "013")
    assert (walk("/runs?text=&period=24h"), walk("/runs?status=in_review&text=%23PLEA")) == ("43210", "310")
    assert http.get("/runs", params={"text": f" {runs[1].id} "}).headers["location"] == f"/runs/{runs[1].id}"


def test_the_overview_shows_the_numbers_and_resends_a_failed_hook(site, client, sign_in, hand_over):
    for _ in range(3):
        client.submit("hooked", ticket())
    hand_over("stuck")
    http = sign_in("admin")
    for period in words.PERIODS:
        shown = text(http.get("/overview", params={"period": period}))
        assert "Runs 4" in shown and "Completed 75%" in shown and "The assistant asked for help 1" in shown
        assert "get_invoice 1 call 100%" in shown and "The helpdesk is down" in shown
    failed = client.deliveries.list()[0]
    http.post(f"/deliveries/{failed.id}/resend", data={"csrf": http.csrf})
    assert client.deliveries.get(failed.id).attempts == 0


def test_a_capped_batch_needs_a_higher_cap_and_cancelling_works(site, client, sign_in):
    batch = client.batches.create("shop", [ticket(message=f"No. {n}") for n in range(3)], max_usd=1e-9)
    site.work()
    http, here = sign_in("producer"), f"/batches/{batch.id}"
    assert "It has reached its cap" in text(http.get(here))
    refused = http.post(f"{here}/resume", data={"csrf": http.csrf, "cap": "a lot"})
    assert refused.status_code == 422 and 'value="a lot"' in refused.text
    http.post(f"{here}/resume", data={"csrf": http.csrf, "cap": "$7.50"})
    assert client.batches.get(batch.id).max_usd == 7.5

    run = client.submit("shop", ticket())
    for path in (here, f"/runs/{run.id}"):
        http.post(f"{path}/cancel", data={"csrf": http.csrf})
    site.work()
    assert (client.batches.get(batch.id).state, run.outcome().status) == ("cancelled", "cancelled")
    assert "Asked to cancel by ana" in text(http.get(f"/runs/{run.id}"))


def test_a_second_click_does_not_roll_back_twice(site, sign_in):
    http = sign_in("admin", None)
    form = hidden(http.get("/releases?flow=shop").text)
    statuses = [http.post("/releases/shop/rollback", data=form).status_code for _ in range(2)]
    site.client.releases.unpin("shop", by="ben")
    assert statuses == [303, 409]


def test_every_page_of_an_empty_database_says_so(tmp_path):
    settings = Settings.isolated(home=tmp_path, flower_url="https://flower.example")
    with Client.on(backend.Backend(settings, Database(settings.database))) as client:
        migrate(client.backend.database)
        app = create_app(client)
        console.mount(app, client)
        with serving(app, client) as url, connected(url) as http:
            http.get(client.tokens.sign_in_link(url, "dev"))
            for path, said in {
                "/reviews": "All caught up",
                "/reviews/decided": "No decisions yet",
                "/runs": "No runs yet",
                "/overview": "The fleet needs attention",
                "/batches": "No batches yet",
                "/releases": "No releases yet",
            }.items():
                assert said in text(http.get(path))
            assert 'href="https://flower.example"' in http.get("/overview").text
            assert "/reviews" not in http.get("/openapi.json").json()["paths"]


def test_the_manuals_token_signs_in(site):
    (command,) = examples("docs/console.md", "sh")
    home = site.client.backend.settings.home
    arguments = [sys.executable, "-m", *shlex.split(command)]
    token = subprocess.check_output(arguments, env={"STEPWARD_HOME": str(home)}, cwd=home, text=True)
    with connected(site.url) as http:
        assert "Ana Ruiz" in text(http.post("/sign-in", data={"token": token}, follow_redirects=True))


def test_bars_are_in_proportion_to_their_axis():
    chart = charts.stacked([("Mon", {"a": 15, "b": 15}), ("Tue", {"a": 0, "b": 6})], str, str, least=1)
    assert [label for _, label in chart.ticks] == ["0", "10", "20", "30"]
    assert [[(bar.y, bar.height) for bar in column.bars] for column in chart.columns] == [
        [(50, 50), (0, 50)],
        [(80, 20)],
    ]


def test_a_huge_result_is_cut_and_says_so():
    shown = tickets.abridge({"rows": [{"n": n} for n in range(100_000)], "log": "x" * 1_000_000})
    assert shown["rows"][-1] == "… 99,800 more not shown"
    assert shown["log"].endswith("(990,000 more characters not shown)")
