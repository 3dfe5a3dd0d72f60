"""A short run of the fault harness. It covers Celery's reconnect bugs: Redis dies under busy workers."""

import pytest

from benchmarks.faults.storm import FAULTS, Storm


@pytest.mark.timeout(400)
def test_every_kind_of_fault_under_load_breaks_no_promise(open_site):
    report = Storm(open_site(0.2), seed=1, lease=3).run(runs=270, faults=len(FAULTS))
    assert report.broken == []
    assert set(report.faults) == set(FAULTS)
    assert set(report.reviews) <= {"unknown_write"}


def test_the_audit_notices_a_second_payment_and_a_repeated_call(open_site):
    site = open_site(embedded=True)
    site.start_workers(1)
    assert site.submit("one").wait(60).status == "completed"
    assert site.audit() == []
    site.world.pay("one")
    site.world.mark("one", "model1")
    assert site.audit() == [
        "one was paid 2 times, and says {'refunded': True}",
        "one: model1 was repeated after its checkpoint",
    ]
