"""A reviewer's whole job, in Chromium."""

from decimal import Decimal

from playwright.sync_api import expect

from tests.console import world


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def choose(page, tab):
    page.get_by_role("radio", name=tab, exact=True).check()


def title(page):
    return expect(page.get_by_role("heading", level=1))


def test_a_shift_from_signing_in_to_an_empty_inbox(site, client, tenant, browser, hand_over, ledger):
    kinds = ("refund", "draft", "stuck", "lost", "order", "plea")
    runs, items = zip(*map(hand_over, kinds), strict=True)
    ledger.clear()
    with browser.new_context(base_url=site.url) as context:
        page = context.new_page()
        page.goto("/")
        token = site.client.tokens.create("Ana Ruiz", role="reviewer", tenant=tenant)
        page.get_by_label("Your access token").fill(token.secret)
        button(page, "Sign in").click()
        expect(page.get_by_text("6 items waiting")).to_be_visible()
        expect(page.get_by_role("link", name="Finance 1")).to_be_visible()
        button(page, "Start reviewing").click()

        title(page).to_have_text("Approve “Refund”?")
        for shown in (
            "I was charged twice.",
            "in_acct_refund",
            "Needs approval",
            "Cents 500",
            "claimed by you",
        ):
            expect(page.get_by_role("main")).to_contain_text(shown, use_inner_text=True)
        button(page, "Approve and do it").click()

        title(page).to_have_text("Approve this reply?")
        choose(page, "Edit")
        expect(button(page, "Approve the reply")).to_be_hidden()
        page.get_by_label("Text").fill("We are sorry.\nIt is fixed.")
        button(page, "Send my answer").click()

        expect(page.get_by_text("I cannot see the contract.")).to_be_visible()
        choose(page, "Send back")
        page.get_by_label("What should the assistant do differently?").fill("The contract gives 20% off.")
        button(page, "Send back to the assistant").click()

        title(page).to_have_text("Did “Wire” go through?")
        expect(page.get_by_role("radio")).to_have_count(0)
        expect(page.get_by_text(f"{runs[3].id}-0")).to_be_visible()
        button(page, "Yes, it went through").click()

        title(page).to_have_text("Approve “Reship”?")
        choose(page, "Reject")
        button(page, "Reject for good").click()
        expect(page.get_by_role("alert")).to_contain_text("Say why you reject it")
        page.get_by_label("Why are you rejecting it?").fill("They have it already.")
        button(page, "Reject for good").click()

        title(page).to_have_text("Answer this customer")
        page.get_by_label("Text").fill("I have looked into it.")
        button(page, "Send my answer").click()

        expect(page.get_by_text("All caught up")).to_be_visible()
        page.get_by_role("link", name="Recently decided").click()
        expect(page.get_by_text("by Ana Ruiz")).to_have_count(6)
        button(page, "Sign out").click()
        title(page).to_have_text("Sign in to Stepward")

    site.work()
    decided = [client.reviews.get(item.id) for item in items]
    actions = ["approve", "resolve", "send_back", "happened", "reject", "resolve"]
    assert [each.action for each in decided] == actions
    assert {each.decided_by for each in decided} == {"Ana Ruiz"}
    assert [run.outcome().output["text"] for run in runs] == [
        *("Done.", "We are sorry.\nIt is fixed.", "Done.", "Done.", "Done.", "I have looked into it.")
    ]
    assert ledger == [(f"{runs[0].id}-1", 500)]


def test_editing_a_nested_write_and_keeping_what_was_typed(site, client, visit, hand_over, ledger):
    _, item = hand_over("order")
    page = visit(f"/reviews/{item.id}")
    assert "{" not in page.get_by_role("main").inner_text()
    choose(page, "Edit")
    page.get_by_label("Note").fill("")
    expect(page.get_by_text("claimed by you")).to_be_visible()
    button(page, "Remove Lines 1").click()
    expect(page.get_by_label("SKU")).to_have_count(1)
    button(page, "Add to Lines").click()
    expect(page.get_by_label("SKU").nth(1)).to_be_focused()
    page.keyboard.type("C-3\n")  # Enter in a field sends nothing.
    page.get_by_label("Quantity").first.fill("0")
    page.get_by_label("Speed").select_option("Next day")
    page.get_by_role("combobox", name="Delivery").select_option("Pickup")
    page.get_by_label("Store").fill("Mitte")
    page.get_by_label("Fee").fill("1,200")
    button(page, "Add Address").click()
    page.get_by_label("Street").fill("Torstraße 1")
    page.get_by_label("Gift").select_option("Yes")
    button(page, "Approve with my changes").click()

    expect(page.get_by_role("alert")).to_contain_text("Nothing was done.")
    expect(page.locator(".error")).to_contain_text(["Must be more than 0.", "Enter a number", "Choose one."])
    expect(page.get_by_label("Fee")).to_have_value("1,200")
    expect(page.get_by_label("Quantity").first).to_be_focused()
    assert client.reviews.get(item.id).action is None
    page.get_by_label("Quantity").first.fill("4")
    page.get_by_label("Fee").fill("12.10")
    page.get_by_label("Country").select_option("DE")
    button(page, "Approve with my changes").click()

    expect(page.get_by_text("All caught up")).to_be_visible()
    page.goto(f"/reviews/{item.id}")
    expect(page.get_by_role("status")).to_contain_text("Approved with changes by ana")
    site.work()
    assert ledger == [
        {
            "lines": [("B-2", 4), ("C-3", 1)],
            "speed": "next_day",
            "delivery": world.Pickup(by="pickup", store="Mitte"),
            "fee": Decimal("12.10"),
            "address": world.Address(street="Torstraße 1", country="DE"),
            "note": None,
            "gift": True,
        }
    ]


def test_the_keyboard_alone(client, visit, hand_over):
    (_, skipped), (_, approved), (_, rejected) = map(hand_over, ("stuck", "refund", "draft"))
    page = visit()
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    page.wait_for_url(f"**/{skipped.id}")
    page.keyboard.press("c")
    expect(page.get_by_text("claimed by you")).to_be_visible()
    page.wait_for_load_state()
    page.keyboard.press("n")
    page.wait_for_url(f"**/{approved.id}")
    page.keyboard.press("a")
    expect(button(page, "Approve and do it")).to_be_focused()
    assert client.reviews.get(approved.id).action is None
    page.keyboard.press("Enter")
    page.wait_for_url(f"**/{rejected.id}?*")
    page.keyboard.press("r")
    page.keyboard.type("an answer")
    expect(button(page, "Reject for good")).to_be_enabled()
    page.keyboard.press("Control+Enter")
    page.wait_for_url(f"**/{skipped.id}?*")
    assert client.reviews.get(approved.id).action == "approve"
    assert client.reviews.audit(rejected.id)[-1].detail == {"text": "an answer"}
    assert [act.action for act in client.reviews.audit(skipped.id)] == ["claim", "release", "claim"]


def test_an_open_page_learns_that_a_colleague_has_decided(client, visit, hand_over):
    _, item = hand_over("refund")
    page = visit(f"/reviews/{item.id}")
    client.reviews.reject(item.id, by="ben", reason="No.")
    expect(page.get_by_text("This item is closed.")).to_be_visible()
    expect(button(page, "Approve and do it")).to_be_disabled()


def test_an_answer_outlives_the_session_in_which_it_was_typed(site, client, tenant, visit, hand_over):
    _, item = hand_over("stuck")
    page = visit(f"/reviews/{item.id}")
    page.get_by_label("Text").fill("A long answer.")
    site.client.tokens.revoke(page.token.token.id)
    expect(button(page, "Send my answer")).to_be_disabled()
    token = site.client.tokens.create("ana", role="reviewer", tenant=tenant)
    page.context.request.post("/sign-in", form={"token": token.secret})
    button(page, "Send my answer").click()
    expect(page.get_by_text("All caught up")).to_be_visible()
    assert client.reviews.audit(item.id)[-1].detail == {"output": {"text": "A long answer."}}


def test_without_scripts_a_stale_page_approves_nothing(site, client, visit, hand_over, ledger):
    run, item = hand_over("order")
    page = visit(f"/reviews/{item.id}", java_script_enabled=False)
    choose(page, "Edit")
    button(page, "Add Address").click()
    page.get_by_label("Street").fill("Torstraße 1")
    page.get_by_label("Country").select_option("DE")
    client.reviews.send_back(item.id, by="ben", guidance="Ask first.")
    button(page, "Approve with my changes").click()
    expect(page.get_by_role("alert")).to_contain_text("closed before your decision arrived")
    expect(page.get_by_label("Street")).to_have_value("Torstraße 1")
    site.work()
    assert (run.outcome().status, ledger) == ("completed", [])


def test_a_message_that_arrives_meanwhile_must_be_read_before_approving(client, visit, hand_over):
    run, item = hand_over("refund")
    page = visit(f"/reviews/{item.id}")
    later = client.submit("shop", world.ticket("refund", "Wait."), follows=run.id)
    client.submit("shop", world.ticket("refund", "Do not refund it!"), follows=later.id)
    button(page, "Approve and do it").click()
    expect(page.get_by_role("alert")).to_contain_text("has changed since you opened it")
    expect(page.get_by_text("Do not refund it!")).to_be_visible()
    assert client.reviews.get(item.id).action is None
    button(page, "Approve and do it").click()
    expect(page.get_by_text("All caught up")).to_be_visible()
