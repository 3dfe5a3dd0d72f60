"""Claims, fences and checkpoints, on both databases."""

import asyncio
from types import SimpleNamespace

import pytest

from stepward.models.migrations import migrate
from stepward.models.runs import Job, Request
from stepward.models.steps import Authorized, Cancelling, Started
from stepward.models.store import checkpoints, inbox, leases, runs
from stepward.models.store.checkpoints import Checkpoint, Consequences
from stepward.models.store.database import Database
from stepward.models.wakeups import Stream
from stepward.workers.commits import Committer

STEP = Started(release="r")


@pytest.fixture
def database(servers, tmp_path):
    database = Database(servers["postgres"].create_database() if servers else f"sqlite:///{tmp_path}/x.db")
    migrate(database)
    jobs = [Job(id=name, tenant="t", flow="f", input={}, request=Request()) for name in "abc"]
    with database.write() as tx:
        runs.insert(tx, jobs, {Stream.of(jobs[0]): 3})
    yield database
    database.close()


def commit(database, claims=(), saves=(), lease=60):
    with database.write() as tx:
        return checkpoints.commit(tx, claims, saves, lease)


def steps(database, run_id):
    with database.read() as tx:
        return runs.steps(tx, [run_id])[run_id]


def test_a_duplicate_or_unknown_message_claims_nothing(database):
    first, twin, unknown = commit(database, ["a", "a", "nobody"]).claims
    assert (first.job.id, twin, unknown) == ("a", None, None)
    assert commit(database, ["a"]).claims == [None]


@pytest.mark.parametrize("then", ["hold", "ready", "wait"])
def test_a_checkpoint_that_is_sent_twice_is_stored_once(database, then):
    (claim,) = commit(database, ["a"]).claims
    for _ in range(2):
        assert commit(database, saves=[Checkpoint(claim, 0, [STEP], then)]).saved == ["saved"]
    assert steps(database, "a") == [STEP]


def test_a_worker_that_lost_its_lease_changes_nothing(database):
    (old,) = commit(database, ["a"], lease=-1).claims
    commit(database, ["b"])
    with database.write() as tx:
        assert [wakeup.run_id for wakeup in leases.expire(tx, ["a", "b", "c"])] == ["a"]
    (new,) = commit(database, ["a"]).claims
    assert new.crashes == 1
    with database.write() as tx:
        assert leases.renew(tx, {"a": old.fence}, 60) == []
        assert not leases.hold_subject(tx, "a", old.fence, "account")
    saves = [Checkpoint(old, 0, [Authorized()], "end"), Checkpoint(new, 0, [STEP], "ready")]
    assert commit(database, saves=saves).saved == ["fenced", "saved"]
    (again,) = commit(database, ["a"]).claims
    assert (again.steps, again.crashes) == ([STEP], 0)


def test_trying_a_write_again_does_not_clear_its_crashes(database):
    """Or a write that kills workers would never be a suspect, and its slow neighbours would be blamed."""
    for crashes in range(3):
        (claim,) = commit(database, ["a"]).claims
        assert claim.crashes == crashes
        intent = Checkpoint(claim, len(claim.steps), [STEP], "hold", keep_subject=True)
        commit(database, saves=[intent], lease=-1)
        with database.write() as tx:
            leases.expire(tx, ["a"])


def test_mail_that_is_posted_in_a_claims_own_commit_is_read_once(database):
    child = Job(id="child", tenant="t", flow="f", input={}, request=Request())
    with database.write() as tx:
        runs.insert(tx, [child], {Stream.of(child): 1})
        inbox.post(tx, {"a": Cancelling()})
    (claim,) = commit(database, ["child"]).claims
    claim.job = SimpleNamespace(id="child", ancestors=("a",))
    end = Checkpoint(claim, 0, [STEP], "end", consequences=Consequences(returned=Authorized()))
    (first,) = commit(database, ["a"], [end]).claims
    commit(database, saves=[Checkpoint(first, 0, [STEP], "wait")])
    (second,) = commit(database, ["a"]).claims
    assert first.mail + second.mail == [Cancelling(), Authorized()]


def test_an_ended_run_cannot_be_claimed_or_changed(database):
    (claim,) = commit(database, ["a"]).claims
    commit(database, saves=[Checkpoint(claim, 0, [STEP], "end")])
    late = commit(database, ["a"], [Checkpoint(claim, 1, [Authorized()], "ready")])
    assert (late.claims, late.saved, steps(database, "a")) == ([None], ["fenced"], [STEP])


def test_one_bad_row_does_not_fail_its_neighbours(database):
    a, b, c = commit(database, "abc").claims
    with database.write() as tx:
        tx.run("INSERT INTO stepward_steps VALUES ('b', 0, 'authorized', '{}')")

    async def save_together():
        committer = Committer(database, 60, asyncio.get_running_loop(), lambda wakeups: None)
        saves = [committer.save(Checkpoint(claim, 0, [STEP], "ready")) for claim in (a, b, c)]
        results = await asyncio.gather(*saves, return_exceptions=True)
        committer.close()
        return [isinstance(result, Exception) for result in results]

    assert asyncio.run(save_together()) == [False, True, False]
    assert steps(database, "a") == steps(database, "c") == [STEP]


def test_a_slow_query_is_not_taken_for_a_frozen_server(postgres, monkeypatch):
    monkeypatch.setattr("stepward.models.store.postgres._PATIENCE", 0.1)
    database = Database(postgres.create_database())
    migrate(database)
    with database.read() as tx:
        assert tx.value("SELECT 7 FROM pg_sleep(0.5)") == 7
    database.close()
