"""The examples against Gemini itself. It costs money, so only `make live` runs it.

It tries the examples' prompts; tests/gemini/live.py tries the wire format. No write's body is called.
"""

import pytest

from stepward.evals import evaluate
from stepward.examples.billing import billing
from stepward.examples.blog import blog
from stepward.examples.editor import editor
from stepward.examples.refunds import refunds
from stepward.examples.team import triage
from tests.examples.tickets import ticket

LOOKUPS = ["get_latest_invoice", "get_payment_status"]
CASES = {
    "forced phases": (
        billing,
        ticket("paid", "Has my latest invoice been paid?"),
        {"route": "question", "order": LOOKUPS, "valid_output": True},
    ),
    "a route to a person": (
        billing,
        ticket("paid", "Cancel my subscription."),
        {"status": "in_review", "flags": ["restricted_action"]},
    ),
    "a write's arguments": (
        refunds,
        ticket("large invoice", "Please refund $900 of our latest invoice."),
        {"status": "in_review", "arguments": {"issue_refund": {"currency": "USD"}}},
    ),
    "a free choice of tools": (
        editor,
        {"document_id": "welcome", "message": "Where is the office?"},
        {"called": ["read_document"], "contains": "Lisbon"},
    ),
    "a confirmation": (
        blog,
        {"message": "Publish spring-launch"},
        {"status": "awaiting_input", "arguments": {"publish_article": {"slug": "spring-launch"}}},
    ),
    "handoffs": (triage, ticket("open", "How much is my latest invoice?"), {"called": ["research"]}),
}


@pytest.mark.parametrize("name", CASES)
def test_gemini_runs(name):
    flow, given, expect = CASES[name]
    report = evaluate(flow, [{"name": name, "input": given, "expect": expect}], live=True)
    report.require()
    assert report.live and report.usd > 0
