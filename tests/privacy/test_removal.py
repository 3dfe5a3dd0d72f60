"""Erasure and retention, judged by reading every table."""

import time

import pytest
from pydantic import BaseModel
from typer.testing import CliRunner

from stepward import Context, Contract, Flow, InvalidInput, NotFound, write
from stepward.cli import build
from stepward.models.store import removal
from stepward.models.tables import metadata
from stepward.producers.submission import Submission
from stepward.testing import call, conversation
from stepward.workers.sweeper import prune
from tests.support.inline import inline
from tests.support.shop import DONE, SHOP, Reply, Ticket, shop


class Task(BaseModel):
    about: str


@write
def pay(ctx: Context[Ticket]) -> str:
    """Pay."""
    if ctx.input.message == "doubt":
        raise OSError
    return ctx.input.account_id


def hook(ctx, outcome):
    if ctx.input.message == "undelivered":
        raise OSError


RESEARCH = Flow(Contract("research", input=Task, output=Reply), prompt="Research.", description="Research.")
FLOW = shop(pay, RESEARCH, on_outcome=hook)


def first_turn(request):
    if "about" in request.input:
        return DONE
    return {
        "review": call("escalate", reason=request.input["account_id"]),
        "child": call("research", about=request.input["account_id"]),
    }.get(request.input["message"], call("pay"))


@pytest.fixture
def site(servers, tmp_path):
    script = conversation(first_turn, DONE, DONE)
    with inline([FLOW], tmp_path, servers.get("postgres"), script) as site:

        def submit(tenant, account, message, **options):
            ticket = {"account_id": account, "message": message}
            return site.client.for_tenant(tenant).submit(SHOP, ticket, key=f"{account}-{message}", **options)

        site.submit = submit
        yield site


def dump(site):
    """Without the statistics' `first_id` and `last_id`, which only bound a range of ids."""
    with site.database.read() as tx:
        tables = {name: tx.all(f"SELECT * FROM {name}") for name in metadata.tables}
    for row in tables["stepward_tallies"]:
        del row["first_id"], row["last_id"]
    return {name: repr(rows) for name, rows in tables.items()}


def tables_with(site, *needles):
    return {name for name, rows in dump(site).items() if any(needle in rows for needle in needles)}


def fill(site, tenant, account):
    runs = [site.submit(tenant, account, message) for message in ("paid", "child", "review", "undelivered")]
    site.work()
    (item,) = site.client.reviews.list(run_id=runs[2].id)
    site.client.reviews.claim(item.id, by="desk")
    runs += [
        site.submit(tenant, account, "follower", follows=runs[2].id),
        site.submit(tenant, account, "new"),
    ]
    return [run.id for run in runs] + [item.id, runs[1].trace().children[0].id]


def test_erasing_a_subject_leaves_nothing_of_it_and_all_of_the_others(site, tmp_path):
    others = [fill(site, "acme", "acct_stays"), fill(site, "globex", "acct_other")]
    ids = fill(site, "acme", "acct_marker")
    assert len(tables_with(site, "acct_marker", *ids)) >= 7
    erased = site.client.erase(tenant="acme", subject="acct_marker")
    assert (erased.runs, erased.kept) == (7, ())
    site.work()  # The wake-up of the run that had not started is still on its way.
    assert tables_with(site, "acct_marker", *ids) == set()
    assert not any(b"acct_marker" in path.read_bytes() for path in tmp_path.glob("*.db*"))
    assert all(tables_with(site, id) for kept in others for id in kept)


def test_erasing_a_tenant_takes_its_tokens_and_spares_the_same_subject_elsewhere(site):
    kept = fill(site, "globex", "acct_1")
    ids = fill(site, "acme", "acct_1")
    site.client.tokens.create("shop", role="producer", tenant="acme")
    with pytest.raises(InvalidInput, match="acme, globex"):
        site.client.erase(subject="acct_1")
    with pytest.raises(InvalidInput, match="not this client's"):
        site.client.for_tenant("globex").erase(tenant="acme")
    with pytest.raises(InvalidInput, match="Name the tenant or the subject"):
        site.client.for_tenant("globex").erase()
    site.client.erase(tenant="acme")
    assert tables_with(site, "acme", *ids) == set()
    assert all(tables_with(site, id) for id in kept)


def rows(account, *keys):
    return [Submission({"account_id": account, "message": "paid"}, key=key) for key in keys]


def test_erasure_reaches_the_rows_of_batches_and_the_same_command_does_not_undo_it(site):
    acme = site.client.for_tenant("acme").batches
    given = rows("acct_marker", "t_marker_1", "t_marker_1", "t_marker_2") + rows("acct_stays", "t_stays")
    id = acme.create(SHOP, given, name="old", live=True, max_usd=1).id
    acme.create(SHOP, given, limit=1)
    site.work()
    run_id = next(acme.results(id)).run_id
    site.client.erase(tenant="acme", subject="acct_marker")
    assert tables_with(site, "marker", run_id) == set()

    assert acme.create(SHOP, given + rows("acct_stays", "t_new"), name="old", live=True).added == 1
    assert [row.status for row in acme.results(id)] == ["erased"] * 3 + ["completed", "queued"]
    assert tables_with(site, "marker") == set()
    site.client.erase(tenant="acme")
    assert tables_with(site, "acme", "t_stays", id) == set()


def test_erasure_does_not_hide_a_write_of_unknown_outcome(site):
    run = site.submit(None, "acct_marker", "doubt")
    site.work()
    assert site.client.erase(subject="acct_marker").kept == (run.id,)
    (item,) = site.client.reviews.list()
    site.client.reviews.settle(item.id, by="desk", happened=True)
    site.work()
    assert site.client.erase(subject="acct_marker").runs == 1
    assert tables_with(site, "acct_marker") == set()


def test_the_command_asks_first(tmp_path):
    with inline([FLOW], tmp_path, script=[DONE]) as site:
        run = site.client.submit(SHOP, {"account_id": "acct_1", "message": "Hello"})

        def erase(*arguments, **options):
            env = {"STEPWARD_DATABASE_URL": None, "STEPWARD_HOME": str(tmp_path)}
            return CliRunner().invoke(build(), ["erase", *arguments], env=env, **options)

        assert erase("--yes").exit_code == 2
        assert erase("--subject", "acct_1", input="n\n").exit_code == 1
        assert run.outcome().status == "queued"
        assert erase("--subject", "acct_1", "--yes").output == "Runs erased: 1\n"
        with pytest.raises(NotFound):
            run.outcome()


def prune_all(site, days):
    pruner = prune.Pruner(site.database, days)
    while pruner() != prune.EVERY:
        pass


def test_retention_takes_old_ended_runs_and_nothing_that_is_still_needed(site, monkeypatch):
    monkeypatch.setattr(prune, "_AT_ONCE", 2)
    runs = {
        message: site.submit(None, message, message) for message in ("paid", "child", "review", "undelivered")
    }
    runs["first"] = site.submit(None, "talk", "first")
    runs["second"] = site.submit(None, "talk", "second", follows=runs["first"].id)
    runs["asked"] = site.submit(None, "open", "asked")
    site.work()
    runs["waiting"] = site.submit(None, "open", "waiting", follows=runs["asked"].id)
    before = dump(site)
    prune_all(site, days=1)
    assert dump(site) == before

    time.sleep(0.01)
    prune_all(site, days=1e-9)
    left = {each.id for each in site.client.runs.list()}
    assert left == {runs[name].id for name in ("review", "undelivered", "asked", "waiting")}
    assert tables_with(site, runs["paid"].id, runs["child"].id) == {"stepward_writes"}

    again = site.submit(None, "paid", "paid")  # The key is free again, and the ledger still knows the ticket.
    site.work()
    assert again.outcome().reason == "repeat_write"


def test_retention_takes_a_batch_after_its_last_run_and_leaves_the_ledger(site, monkeypatch):
    monkeypatch.setattr(removal, "_BATCH_ROWS_AT_ONCE", 2)
    batches, given = site.client.batches, rows("acct_1", "t_1", "t_1", "t_1")
    ended = batches.create(SHOP, given, name="ended", live=True, max_usd=1).id
    mixed = [*rows("acct_2", "t_2"), Submission({"account_id": "acct_3", "message": "review"}, key="t_3")]
    waiting = batches.create(SHOP, mixed, name="waiting", live=True).id
    site.work()
    time.sleep(0.01)
    prune_all(site, days=1e-9)
    assert tables_with(site, ended, "'t_1'") == {"stepward_writes"}
    assert batches.get(waiting).counts == {"erased": 1, "in_review": 1}
    assert batches.create(SHOP, [*mixed, *rows("acct_4", "t_4")], name="waiting", live=True).added == 1

    again = batches.create(SHOP, given, name="ended", live=True).id
    site.work()
    assert batches.get(again).reasons == {"repeat_write": 1}
