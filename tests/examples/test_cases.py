"""The billing flow's eval set passes, and notices when a guard is taken away."""

import copy
from collections import Counter
from importlib.resources import files

import pytest

from stepward.evals import evaluate, load
from stepward.examples.billing import billing
from stepward.examples.billing.flow import get_latest_invoice, get_payment_status

CASES = load(files("stepward.examples.billing") / "cases.yaml")


def without_check(name):
    return billing.replace(checks=[check for check in billing.checks if check.__name__ != name])


def with_payment_status(**changes):
    tool = copy.copy(get_payment_status)
    vars(tool).update(changes)
    return billing.replace(tools=[get_latest_invoice, tool])


MUTANTS = {
    "authorize": (billing.replace(authorize=None), "user of another account"),
    "after": (with_payment_status(after=()), "payment status before the invoice"),
    "was_fetched": (with_payment_status(check=None), "invoice of another account"),
    "in_scope": (without_check("in_scope"), "new card that the router misses"),
    "confident": (without_check("confident"), "no line items"),
    "looked_up": (without_check("looked_up"), "answer without the payment status"),
    "nothing_owed": (without_check("nothing_owed"), "double charge"),
    "amounts_are_real": (without_check("amounts_are_real"), "charge that the ledger does not have"),
    "fit_to_send": (without_check("fit_to_send"), "draft promises a refund"),
}


def test_the_set_has_its_five_kinds_of_case():
    kinds = Counter(tag for case in CASES.cases for tag in case.tags)
    assert kinds == {"happy": 12, "missing_data": 12, "tool_error": 12, "permission": 7, "edge": 7}


def test_the_flow_passes_every_case():
    assert CASES.threshold == 1
    evaluate(billing, CASES).require()


@pytest.mark.parametrize("removed", MUTANTS)
def test_removing_a_guard_fails_a_case(removed):
    flow, name = MUTANTS[removed]
    assert list(evaluate(flow, [case for case in CASES.cases if case.name == name]).failed) == [name]
