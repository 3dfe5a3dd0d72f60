"""Workers that die or freeze with runs in hand."""

from itertools import product

import pytest

from benchmarks.faults.app import MODES
from stepward.models.store import leases
from tests.support.waiting import until


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_a_write_is_never_repeated_wherever_its_worker_stops(open_site, fault):
    site = open_site(embedded=True, shares=("postgres", "redis") if fault == "freeze" else ())
    (first,) = site.start_workers(1)
    runs = {
        (mode, point): site.submit(f"{mode}-{point}", mode=mode, hold=point)
        for mode, point in product(MODES, ("check", "before", "after", "answer"))
    }
    until(lambda: all(map(site.world.is_held, site.tickets.values())), 60, site.fleet.log)
    first.kill() if fault == "kill" else site.freeze(first)
    site.start_workers(1)

    outcomes = {case: run.wait(90) for case, run in runs.items()}
    assert {case: each.reason for case, each in outcomes.items() if each.status != "completed"} == {
        ("reconciled", "before"): "unknown_write",
        ("plain", "before"): "unknown_write",
        ("plain", "after"): "unknown_write",
    }

    if fault == "freeze":  # Its calls land late, and it must not start those that it had only checked.
        for name in site.tickets.values():
            site.world.release(name)
        site.thaw(first)
        until(lambda: site.fleet.log().count("lease was lost") == len(runs), 60, site.fleet.log)
        until(lambda: site.world.payments("plain-before") and site.world.payments("reconciled-before"))
    site.finish(60)
    assert site.audit() == []
    unpaid = {name for name in site.tickets.values() if not site.world.payments(name)}
    assert unpaid == ({"plain-before", "reconciled-before"} if fault == "kill" else set())


@pytest.mark.timeout(400)
def test_a_run_that_kills_its_workers_goes_to_a_person_and_its_neighbours_finish(open_site):
    site = open_site(0.3, shares=("postgres", "redis"), lease_seconds=600)
    workers = site.start_workers(1)
    neighbours = [site.submit(f"t{number}") for number in range(10)]
    poison = site.submit("poison", crash="read")

    def settled():
        if workers[-1].poll() is not None:
            # The test above waits for leases to run out. This one has four deaths to get through.
            with site.fleet.database.write() as tx:
                tx.run("UPDATE stepward_work SET lease_until = 0 WHERE lease_until IS NOT NULL")
                wakeups = leases.expire(tx, list(site.tickets))
            site.client.backend.publish(wakeups)
            workers.append(site.fleet.start_worker(wait=False))  # As a process manager would.
        return all(run.outcome().status.settled for run in [poison, *neighbours])

    until(settled, 350, site.fleet.log)
    assert (poison.outcome().status, poison.outcome().reason) == ("in_review", "worker_crashes")
    assert len(workers) == 5
    del site.tickets[poison.id]
    assert site.audit() == []
