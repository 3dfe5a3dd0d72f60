"""What goes ahead is what the reviewer saw and meant."""

import pytest
from playwright.sync_api import expect

from stepward.console import tickets, words
from stepward.models.store import registry
from stepward.producers import backend
from tests.console.conftest import hidden
from tests.console.test_desk import button, choose
from tests.console.test_pages import text
from tests.console.world import ODD
from tests.support.shop import shop


def test_a_browser_changes_only_the_field_that_was_edited(site, client, visit, hand_over, ledger):
    _, item = hand_over("odd")
    page = visit(f"/reviews/{item.id}")
    choose(page, "Edit")
    page.get_by_label("Cents").fill("7")
    button(page, "Approve with my changes").click()
    expect(page.get_by_text("All caught up")).to_be_visible()
    site.work()
    assert repr(ledger[-1]) == repr(ODD | {"cents": 7})


def test_all_of_a_write_can_be_seen_on_a_phone(visit, hand_over):
    _, item = hand_over("odd")
    page = visit(f"/reviews/{item.id}", viewport={"width": 360, "height": 700})
    shown = page.locator(".proposal").inner_text()
    assert "DE[U+202E]0012[U+200B]" in shown and "acct_9f" in shown
    expect(page.get_by_text("characters that cannot be seen").first).to_be_visible()
    cut = "all => all.filter(each => each.clientWidth && each.scrollWidth > each.clientWidth + 1).length"
    assert page.locator(".proposal, .proposal *").evaluate_all(cut) == 0


@pytest.mark.parametrize("prose", ["می\u200cخواهم", "👩\u200d💻 ❤\ufe0f", "שלום\u200f!", "a\tb\r\nc\xa0d"])
def test_ordinary_writing_is_not_marked(prose):
    assert words.revealed(prose) == prose


@pytest.mark.parametrize("unseen", "\u202e\u2067\u200b\u200d\u200f\xad\0\x1b\u3164\ufe0f\U000e0041")
def test_what_cannot_be_seen_is_spelt_out(unseen):
    for shown in (words.revealed, words.label, tickets.excerpt):
        assert shown(f"1{unseen}2") == f"1[U+{ord(unseen):04X}]2"


def test_a_display_text_stands_in_for_money_and_nothing_else():
    money = {"amount": 500, "currency": "usd", "display": "$5.00"}
    charge = {"status": "refunded", "display": "March"}
    assert tickets.abridge({"paid": money, "charge": charge}) == {"paid": "$5.00", "charge": charge}


def test_approving_does_not_quietly_drop_an_edit(client, sign_in, hand_over):
    _, item = hand_over("refund")
    http, path = sign_in("reviewer"), f"/reviews/{item.id}"
    form = hidden(http.get(path).text) | {"action": "approve", "f:on": "1"}
    refused = http.post(path, data=form | {"f.cents": "50"})
    assert refused.status_code == 422 and 'value="50"' in refused.text
    assert client.reviews.get(item.id).action is None
    assert http.post(path, data=form | {"f.cents": "500"}).status_code == 303


def test_the_reason_for_a_refusal_stays_in_sight(visit, hand_over):
    _, item = hand_over("order")
    page = visit(f"/reviews/{item.id}", viewport={"width": 360, "height": 700})
    choose(page, "Edit")
    page.get_by_label("Fee").fill("1.00")
    choose(page, "Approve")
    button(page, "Approve and do it").click()
    expect(page.get_by_role("alert")).to_contain_text("You have changed a field")
    expect(button(page, "Approve with my changes")).to_be_enabled()
    expect(page.get_by_role("alert")).to_be_in_viewport()


def test_nothing_can_be_approved_while_a_row_is_being_removed(visit, hand_over):
    _, item = hand_over("order")
    page, held = visit(f"/reviews/{item.id}"), []
    page.route(
        f"**/reviews/{item.id}", lambda r: held.append(r) if r.request.method == "POST" else r.continue_()
    )
    choose(page, "Edit")
    button(page, "Remove Lines 1").click()
    assert button(page, "Approve with my changes").is_disabled()
    expect(page.get_by_text("claimed by you")).to_be_visible()
    held[0].continue_()
    expect(button(page, "Approve with my changes")).to_be_enabled()
    assert page.get_by_label("SKU").count() == 1


def test_redrawing_the_form_does_not_freshen_a_stale_page(sign_in, hand_over):
    _, item = hand_over("order")
    http, path = sign_in("reviewer"), f"/reviews/{item.id}"
    form = hidden(http.get(path).text) | {"seen": "stale", "change": "add f.lines"}
    assert hidden(http.post(path, data=form).text)["seen"] == "stale"


def test_an_edit_counts_when_a_deploy_has_removed_the_tool(site, client, sign_in, hand_over, monkeypatch):
    def publish(flow):
        with site.database.write() as tx:
            registry.publish(tx, flow.interface(), site.client.releases.get("shop", "v2"))

    monkeypatch.setattr(backend, "_INTERFACE_AGE", -1)
    _, item = hand_over("refund")
    http, path = sign_in("reviewer"), f"/reviews/{item.id}"
    publish(shop())
    http.post(path, data=hidden(http.get(path).text) | {"action": "edit", "f.4.0.1": "50"})
    publish(site.flow)
    assert client.reviews.audit(item.id)[0].detail == {"arguments": {"cents": 50}}


def test_the_screen_says_whose_ticket_it_is_and_what_a_child_was_given(tenant, sign_in, hand_over):
    _, item = hand_over("child")
    shown = text(sign_in("reviewer", None).get(f"/reviews/{item.id}"))
    assert tenant in shown and "Pay it back." in shown
