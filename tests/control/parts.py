"""Turns and readings that these tests share."""

from stepward.testing import call

READ = call("get_invoice")


def refunding(cents):
    return call("refund", cents=cents)


def amounts(ledger):
    return [cents for _, cents in ledger]


def stop(outcome):
    return outcome.status, outcome.reason


def errors(harness):
    """The type of each call's error, or None where it succeeded."""
    return [called.error and called.error.type for called in harness.trace().calls]


def told(harness):
    """What the model last heard about its newest call."""
    return harness.gemini.requests[-1].results[-1]


def offers(harness):
    """Each turn's mode and tools, as they went over the wire."""
    requests = [request for request in harness.gemini.requests if not request.is_router]
    for request in requests:
        assert request.allowed == (request.declared if request.mode == "ANY" else [])
    return [(request.mode, *request.declared) for request in requests]
