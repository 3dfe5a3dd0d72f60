"""A short run of the fault harness. It covers Celery's reconnect bugs: Redis dies under busy workers."""

import pytest

from benchmarks.faults.storm import FAULTS, Storm


@pytest.mark.timeout(400)
def test_every_kind_of_fault_under_load_breaks_no_promise(open_site):
    report = Storm(open_site(0.2, lease_seconds=2), seed=1, lease=2).run(runs=270, faults=len(FAULTS))
    assert report.broken == []
    assert set(report.faults) == set(FAULTS)
    assert set(report.reviews) <= {"unknown_write"}
