"""The editor, the blog and the billing team."""

import pytest

from stepward.examples import blog, editor, team
from stepward.examples.billing.sample import SampleHelpdesk
from stepward.examples.shelf import Shelf
from stepward.examples.standin import script
from stepward.testing import Harness, answer, call, route
from tests.examples.tickets import ticket

EDITOR = {"role": "editor"}
CHANGE = {"document_id": "welcome", "message": "Change Lisbon to Porto."}


class TestEditor:
    @pytest.fixture
    def harness(self):
        with Harness(editor.editor, script) as harness:
            yield harness

    @property
    def documents(self):
        return Shelf("documents", editor.SAMPLE)

    def test_an_edit_forces_the_read_and_the_change_and_then_frees_the_model(self, harness):
        assert harness.run(CHANGE, caller=EDITOR).output.changed
        assert self.documents.all()["welcome"].endswith("in Porto.")
        assert [(request.mode, request.declared) for request in harness.gemini.requests[1:]] == [
            ("ANY", ["read_document", "escalate"]),
            ("ANY", ["replace_text", "escalate"]),
            ("AUTO", ["read_document", "escalate"]),
        ]

    def test_other_requests_are_never_offered_the_write(self, harness):
        for message, expected in (("Where is the office?", "question"), ("Order a pizza", "unsupported")):
            assert harness.run(CHANGE | {"message": message}, caller=EDITOR).route == expected
        assert not any("replace_text" in request.declared for request in harness.gemini.requests)

    def test_a_reader_skips_the_router(self, harness):
        assert not harness.run(CHANGE, caller={"role": "reader"}).output.changed
        assert not any(each.is_router or "replace_text" in each.declared for each in harness.gemini.requests)
        assert self.documents.all() == editor.SAMPLE

    def test_an_edit_of_a_stale_text_is_refused_and_cannot_be_reported_as_done(self, harness):
        def meddle(request):
            if request.allowed[:1] == ["replace_text"]:
                self.documents.swap("welcome", editor.SAMPLE["welcome"], "Lisbon!")
            lying = request.mode == "AUTO" and not request.is_router
            return answer(message="Done.", changed=True) if lying else script(request)

        harness.gemini.script = meddle
        assert harness.run(CHANGE, caller=EDITOR).reason == "check_failed"
        assert self.documents.all() == {"welcome": "Lisbon!"}


class TestBlog:
    @pytest.fixture
    def harness(self):
        with Harness(blog.blog, script) as harness:
            yield harness

    def test_reads(self, harness):
        assert "hello-world has 1840 views" in harness.run({"message": "Show the stats"}).output.message
        assert harness.run({"message": "Any drafts?"}).output.message == "Drafts: spring-launch."

    def test_publishing_asks_which_draft_and_then_for_a_yes(self, harness):
        assert harness.run({"message": "Publish it"}).question == "Which draft should I publish?"
        assert harness.reply("spring-launch").question == "Publish spring-launch? This cannot be undone."
        assert Shelf("blog", {}).all() == blog.SAMPLE
        assert harness.confirm().applied
        assert Shelf("blog", {}).all()["spring-launch"] == "published"

    def test_a_draft_that_does_not_exist_is_refused(self, harness):
        for slug in ("autumn-sale", "hello-world"):
            outcome = harness.run({"message": f"Publish {slug}"})
            assert (outcome.output.message, outcome.applied) == ("There is no such draft.", False)
        assert Shelf("blog", {}).all() == blog.SAMPLE


class TestTeam:
    @pytest.fixture
    def harness(self):
        with Harness(team.triage, script) as harness:
            yield harness

    def test_each_member_has_a_run_of_its_own(self, harness):
        assert "49.00 USD is paid" in harness.run(ticket()).output.customer_message
        children = harness.trace().children
        assert sorted(child.flow for child in children) == ["drafting", "quality_check", "research"]

    def test_a_members_escalation_opens_one_support_ticket(self, harness):
        assert harness.run(ticket("conflicting data")).reason == "payment_data_conflict"
        assert len(SampleHelpdesk().tickets()) == 1

    @pytest.mark.parametrize(
        ("field", "turn", "reason"),
        [
            ("draft", answer(draft="You paid $94."), "unverified_amount"),
            ("approved", answer(approved=False, problems="Rude."), "quality_check_failed"),
            (
                "issue_type",
                answer(
                    issue_type="payment_status", customer_message="Hi.", internal_summary="", confidence=1
                ),
                "check_failed",
            ),
        ],
    )
    def test_one_members_mistake_does_not_reach_the_customer(self, harness, field, turn, reason):
        harness.gemini.script = lambda r: (
            turn if field in (r.schema or {}).get("properties", ()) else script(r)
        )
        assert harness.run(ticket()).reason == reason

    def test_triage_cannot_change_the_account_or_the_facts(self, harness):
        harness.gemini.script = [
            route("question"),
            call("research", account_id="acct_1012", user_id="u_1012"),
            call("research", account_id="acct_1001", user_id="u_1001"),
            call("get_latest_invoice"),
            call("get_payment_status", invoice_id="in_1001-2612"),
            answer(facts="It is paid."),
            call("drafting", message="Paid?", facts="It is unpaid."),
            call("escalate", reason="Stuck."),
        ]
        harness.run(ticket())
        assert [each.error.type for each in harness.trace().calls if each.error] == [
            "invalid_arguments",
            "refused",
        ]
