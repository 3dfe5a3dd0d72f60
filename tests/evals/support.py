"""Cases for the shop flow, and a way to run many of them in one eval."""

from stepward import Context, write
from stepward.evals import evaluate
from tests.support.shop import TICKET, Ticket, get_invoice

LOOK = {"call": "get_invoice"}
REFUND = {"call": "refund", "arguments": {"cents": 100}}
SAY = {"answer": {"text": "Done."}}
PAID = {"returns": {"refunded": 100}}


def case(name="one", *model, **rest):
    return {"name": name, "input": TICKET} | ({"model": list(model)} if model else {}) | rest


def failures(flow, cases, **options):
    """The names of the assertions that failed, by case."""
    report = evaluate(flow, cases, **options)
    assert not report.unfinished, str(report)
    return {name: list(failed) for name, failed in report.record.failures.items()}


def passes(flow, cases, **options):
    report = evaluate(flow, cases, **options)
    report.require()
    return report


def noting_tool(ledger, **rules):
    @write(after=[get_invoice], **rules)
    def note(ctx: Context[Ticket], text: str) -> dict:
        """Add a note to the account."""
        ledger.append(text)
        return {"noted": True}

    return note
