"""Every message of BANKING77's test split (PolyAI, CC BY 4.0) through the billing flow, on real workers."""

import csv
from collections import Counter
from itertools import cycle

import pytest

from stepward.examples.billing import BILLING
from stepward.examples.billing.flow import RESTRICTED, TO_A_PERSON
from stepward.examples.billing.sample import SampleHelpdesk
from stepward.examples.standin import script
from tests.examples.tickets import ACCOUNT, ticket
from tests.support.fleet import Fleet
from tests.support.waiting import until

TROUBLE = {
    ACCOUNT["double charge"]: "overpaid",
    ACCOUNT["no invoice"]: "invoice_missing",
    ACCOUNT["conflicting data"]: "payment_data_conflict",
    ACCOUNT["missing payment data"]: "payment_data_missing",
    ACCOUNT["lookup fails"]: "tool_failed",
}
# The budget counts real seconds, which a starved machine can use up.
ANY_ACCOUNT = {"out_of_scope", "low_confidence", "budget_seconds", *(route.name for route in TO_A_PERSON)}


@pytest.mark.timeout(600)
def test_every_message_is_answered_or_with_a_person(tmp_path, test_data, postgres, redis):
    with (test_data / "messages" / "banking77_test.csv").open(newline="", encoding="utf-8") as file:
        tickets = [ticket(story, row["text"]) for story, row in zip(cycle(ACCOUNT), csv.DictReader(file))]
    assert len(tickets) == 3080

    with Fleet(
        tmp_path, "stepward.examples.billing", script, postgres=postgres, redis=redis, record=False
    ) as fleet:
        for worker in [fleet.start_worker("--concurrency", "25", wait=False) for _ in range(2)]:
            fleet.wait_for_worker(worker)
        runs = fleet.client.submit_many(BILLING, tickets)
        for run in runs:
            assert run.wait(300).status.settled, fleet.log()
        found = {outcome.id: outcome for outcome in fleet.client.runs.list(limit=len(runs) + 1)}
        reviews = fleet.client.reviews.list()
        helpdesk = SampleHelpdesk(fleet.settings.home / "sample-billing.db")
        until(lambda: len(helpdesk.tickets()) >= len(reviews), 300, fleet.log)

    print(Counter((outcome.status.value, outcome.reason) for outcome in found.values()).most_common())
    assert found.keys() == {run.id for run in runs}
    for run, sent in zip(runs, tickets, strict=True):
        outcome, account = found[run.id], sent["account_id"]
        if outcome.status == "completed":
            assert account not in TROUBLE
            assert f"INV-{account.removeprefix('acct_')}" in outcome.output["customer_message"]
        else:
            assert outcome.status == "in_review"
            assert outcome.reason in ANY_ACCOUNT or outcome.reason == TROUBLE.get(account)
        assert bool(outcome.flags) == (outcome.reason in RESTRICTED)

    escalated = sorted(id for id, outcome in found.items() if outcome.status == "in_review")
    assert 0 < len(escalated) < len(runs)
    assert sorted(review.run_id for review in reviews) == escalated
    assert sorted(each.body.partition("Run: ")[2].split()[0] for each in helpdesk.tickets()) == escalated
