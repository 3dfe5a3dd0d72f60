"""Callers who act on runs while workers do."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from stepward import Conflict, NotFound
from tests.faults import crowd
from tests.support.fleet import Fleet
from tests.support.inline import inline
from tests.support.shop import TICKET
from tests.support.waiting import until

ORPHANS = dict.fromkeys(("steps", "inbox", "work", "reviews", "deliveries"), "run_id") | {"runs": "root_id"}


def test_approvals_cancellations_followers_and_erasure_at_once_leave_nothing_stuck(tmp_path, postgres, redis):
    with Fleet(tmp_path, crowd.__name__, crowd.model, postgres=postgres, redis=redis, record=False) as fleet:
        for worker in [fleet.start_worker(wait=False) for _ in range(2)]:
            fleet.wait_for_worker(worker)
        client, recent = fleet.client, []

        def count(rows):
            with fleet.database.read() as tx:
                return tx.value(f"SELECT count(*) FROM {rows}")

        def submit(account, follows=None):
            ticket = TICKET | {"account_id": account}
            recent.append((account, client.submit(crowd.FRONT, ticket, subject=account, follows=follows)))

        def approve():
            for item in client.reviews.list():
                with suppress(Conflict, NotFound):
                    client.reviews.approve(item.id, by="ana")

        def act(seed):
            draw = random.Random(seed)
            for _ in range(20):
                submit(f"a{draw.randrange(12)}")
                account, run = draw.choice(recent[-40:])
                with suppress(NotFound):
                    submit(account, follows=run.id)
                with suppress(NotFound):
                    draw.choice(recent[-40:])[1].cancel()
                approve()
                if draw.random() < 0.2:
                    client.erase(subject=account)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(act, range(4)))
        until(lambda: approve() or not count("stepward_work"), 120, fleet.log)

        for table, column in ORPHANS.items():
            assert not count(f"stepward_{table} WHERE {column} NOT IN (SELECT id FROM stepward_runs)"), table
        assert not count("stepward_runs WHERE status NOT IN ('completed', 'cancelled')")
        assert not count("stepward_inbox") + count("stepward_reviews WHERE action IS NULL")
        assert '"level": "error"' not in fleet.log()
        assert "deadlock" not in fleet.log()


def test_erasure_finds_a_subject_that_only_a_child_names(tmp_path):
    with inline([crowd.flow, crowd.clerk], tmp_path, script=crowd.model) as site:
        site.client.submit(crowd.FRONT, TICKET)
        site.work()
        assert site.client.erase(subject=TICKET["account_id"]).runs == 2
