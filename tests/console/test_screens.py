"""The other pages in Chromium, and what must hold on all of them."""

import csv
import re

from playwright.sync_api import expect

from stepward.evals import evaluate
from tests.console.test_desk import button, choose, title
from tests.console.world import MARKUP, ticket


def test_markup_stays_text_and_every_page_fits_a_phone(site, client, visit, hand_over):
    long = f"{MARKUP} {'W' * 300}"
    handed = {kind: hand_over(kind, long, key=MARKUP + kind) for kind in ("markup", "scrawl", "plea")}
    batch = client.batches.create("shop", [ticket("markup", long)], name=MARKUP)
    site.work()
    client.reviews.reject(handed["plea"][1].id, by=MARKUP, reason=MARKUP)
    site.work()
    # How often the markup is on each page, at least.
    pages = {"/reviews": 2, "/reviews/decided": 2, "/runs": 4, "/batches": 1, f"/batches/{batch.id}": 2}
    for run, item in handed.values():
        pages |= {f"/reviews/{item.id}": 4, f"/runs/{run.id}": 4}
    page = visit(role="admin", viewport={"width": 360, "height": 700}, color_scheme="dark")
    for path, times in (pages | {"/overview": 0}).items():
        assert page.goto(path).ok
        assert page.get_by_role("main").text_content().count(MARKUP) >= times, path
        assert page.locator("#planted, main img, main script").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    page.goto(f"/reviews/{handed['scrawl'][1].id}")
    choose(page, "Edit")
    expect(page.get_by_label("Text")).to_have_value(f"An apology. {MARKUP}")


def test_searching_for_a_run_and_watching_its_timeline_grow(site, client, visit):
    client.submit("shop", ticket())
    site.work()
    run = client.submit("shop", ticket("child", "My Kettle leaks."))
    page = visit("/runs")
    page.keyboard.press("/")
    page.keyboard.type("kettle\n")
    expect(page.locator("a.row")).to_have_count(1)
    page.get_by_role("link", name="My Kettle leaks.").click()
    expect(page.get_by_text("Waiting for a worker")).to_be_visible()
    site.work()
    page.get_by_text("chose clerk").click()
    (item,) = client.reviews.list()
    client.reviews.approve(item.id, by="ben")
    site.work()
    title(page).to_contain_text("Completed")
    expect(page.locator("details[open]")).to_contain_text("Tokens")
    assert run.outcome().status == "completed"

    page.get_by_role("link", name="clerk").first.click()
    for shown in ("Routed to refund", "Confidence 95%", "Approved by ben", "Action Applied"):
        expect(page.get_by_role("main")).to_contain_text(shown, use_inner_text=True)


def test_pausing_resuming_and_downloading_a_batch(site, client, visit):
    batch = client.batches.create("shop", [ticket(message=f"No. {n}") for n in range(3)], name="monday")
    page = visit("/batches", role="producer")
    page.get_by_role("link", name="monday").click()
    button(page, "Pause").click()
    title(page).to_contain_text("Paused")
    site.work()
    assert client.batches.get(batch.id).done == 0
    button(page, "Resume").click()
    title(page).to_contain_text("Running")
    site.work()
    expect(page.get_by_text("3 of 3 tickets done")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    rows = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert [row["text"] for row in rows] == ["Done."] * 3


def test_reading_a_release_and_rolling_it_back(site, visit):
    case = {"name": "greets", "input": ticket(), "model": [{"answer": {"text": "Hi."}}]}
    evaluate(site.flow, [case | {"expect": {"status": "failed"}}], client=site.client)
    page = visit("/releases?flow=shop", role="admin", tenant=None)
    page.get_by_role("link", name="v2").first.click()
    page.get_by_label("Compare with").select_option(site.client.releases.resolve("shop", "v1"))
    expect(page.locator("del mark").last).to_have_text("Be brief with")
    expect(page.locator("ins").last).to_have_text("Help the customer.")
    expect(page.get_by_role("main")).to_contain_text("0% of 1 case")
    expect(page.get_by_role("main")).to_contain_text("greets")
    page.get_by_role("main").get_by_role("link", name="Releases").click()
    button(page, "Roll back").click()
    page.get_by_role("dialog").get_by_label("Why?").fill("Too chatty")
    button(page, "Yes, roll back").click()
    expect(page.get_by_text("Too chatty")).to_be_visible()
    assert {each.version: each.percent for each in site.client.releases.list("shop")} == {"v1": 100, "v2": 0}
    button(page, "Unpin").click()
    button(page, "Yes, unpin").click()
    expect(page.get_by_text(re.compile("Unpinned, to .* by ana"))).to_be_visible()
