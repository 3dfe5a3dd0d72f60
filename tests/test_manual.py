"""The README's flow, and the manual's links."""

import re

import pytest

from stepward.testing import Harness, answer, call, route
from tests.support.docs import ROOT, examples

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.M | re.S)


def links(page):
    for target in re.findall(r"\]\(([^):]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def test_the_readmes_flow_refunds_once_approved_and_never_too_much():
    module = {"__name__": "refunds"}
    exec(examples("README.md")[0], module)
    too_much, enough = call("refund", cents=9000), call("refund", cents=4900)
    script = [route("refund"), call("get_invoice"), too_much, enough, answer(text="Done.")]
    with Harness(module["refunds"], script) as harness:
        assert harness.run({"account_id": "acct_1", "message": "Refund me."}).status == "in_review"
        assert module["invoices"]["acct_1"]["refundable_cents"] == 4900
        harness.reviews.approve(harness.review.id, by="reviewer")
        assert harness.resume().status == "completed"
    assert module["invoices"]["acct_1"]["refundable_cents"] == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in links(page):
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(path), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) <= {path for path, _ in links(PAGES[0])}
