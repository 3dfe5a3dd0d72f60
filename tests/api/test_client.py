import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime

import psycopg
import pytest

from stepward import AsyncClient, Client, Conflict, InvalidInput, NotFound, Submission
from stepward.errors import ConfigurationError, DatabaseUnavailable
from stepward.models.migrations import migrate
from stepward.models.store.database import Database
from tests.api.conftest import ticket, waiting
from tests.support.fleet import Fleet
from tests.support.shop import SHOP, Reply, Ticket
from tests.support.waiting import until


def test_a_contract_types_the_output_and_a_name_does_not(site, client):
    run = client.submit(SHOP, Ticket(**ticket()))
    assert run.wait(0.01).status == "queued"
    site.work()
    assert run.wait().output == client.run(run.id, SHOP).outcome().output == Reply(text="Done.")
    assert client.run(run.id).wait().output == {"text": "Done."}


def test_a_key_gives_the_same_run_however_the_input_is_spelt(site, client):
    first = client.submit(SHOP, Ticket(**ticket()), key="7")
    site.work()
    again = [
        ("shop", ticket()),
        (SHOP, ticket() | {"locale": None}),
        ("shop", dict(reversed(ticket().items()))),
    ]
    assert {client.submit(*each, key=key).id for each in again for key in ("7", 7)} == {first.id}
    with pytest.raises(Conflict, match=first.id):
        client.submit("shop", ticket() | {"locale": "fr"}, key="7")
    assert [run.id for run in client.runs.list()] == [first.id]


@pytest.mark.parametrize("flow", [SHOP, "shop"], ids=["contract", "name"])
def test_bad_input_is_named_without_being_quoted(client, flow):
    with pytest.raises(InvalidInput) as refused:
        client.submit(flow, {"account_id": ["jane@example.com"], "locale": {"to": "jane@example.com"}})
    assert sorted(refused.value.fields) == ["account_id", "locale", "message"]
    assert "jane" not in str(refused.value)
    for value in (None, "text", [ticket()], ticket() | {"message": object()}):
        with pytest.raises(InvalidInput):
            client.submit(flow, value)
    assert client.runs.list() == []


def test_bad_options_are_named(client):
    bad = [
        ("key", ""),
        ("key", "a\0"),
        ("subject", 1.5),
        ("metadata", [1]),
        ("deadline", datetime(2999, 1, 1)),
    ]
    for name, value in bad:
        with pytest.raises(InvalidInput) as refused:
            client.submit("shop", ticket(), **{name: value})
        assert list(refused.value.fields) == [name]
    with pytest.raises(NotFound, match="Published flows: shop"):
        client.submit("shap", ticket())


def test_a_misspelt_filter_is_refused(client):
    lists = {"runs": "status mode before", "reviews": "kind after", "deliveries": "before"}
    for group, names in lists.items():
        for name in names.split():
            with pytest.raises(InvalidInput) as refused:
                getattr(client, group).list(**{name: "junk"})
            assert list(refused.value.fields) == [name]


def test_many_are_accepted_together_or_not_at_all(client):
    old = client.submit("shop", ticket(), key="old")
    with pytest.raises(InvalidInput, match=r"1\.message"):
        client.submit_many("shop", [ticket(), {"account_id": "a"}])
    with pytest.raises(Conflict):
        client.submit_many("shop", [ticket(), Submission(ticket("other"), key="old")])
    assert len(client.runs.list()) == 1
    a, same, b = client.submit_many("shop", (Submission(ticket(), key=key) for key in ("a", "old", "a")))
    assert (a.id, same.id, len(client.runs.list()), client.submit_many("shop", [])) == (b.id, old.id, 2, [])


def test_a_tenant_reaches_nothing_of_another(site, client, tenant):
    run, other = client.submit("shop", ticket("stuck"), key="k"), site.client.for_tenant(f"not-{tenant}")
    site.work()
    review = client.reviews.list()[0].id
    for verb in (
        lambda: other.run(run.id),
        lambda: other.runs.progress(run.id),
        lambda: other.submit("shop", ticket(), follows=run.id),
        lambda: other.reviews.get(review),
        lambda: other.reviews.reject(review, by="eve", reason="No."),
    ):
        with pytest.raises(NotFound):
            verb()
    assert other.runs.list() == other.runs.list(text=run.id) == other.reviews.list() == []
    assert other.submit("shop", ticket("other"), key="k").id != run.id
    assert site.client.run(run.id).outcome().tenant == tenant


def test_threads_that_race_for_keys_get_one_run_each(client):
    def submit(n):
        keys = "abcd" if n % 2 else "dcba"
        runs = client.submit_many("shop", [Submission(ticket(), key=key) for key in keys])
        return frozenset(zip(keys, (run.id for run in runs), strict=True))

    with ThreadPoolExecutor(16) as threads:
        assert set(threads.map(submit, range(32))) == {frozenset((r.key, r.id) for r in client.runs.list())}


def test_no_run_is_lost_across_a_fork(tmp_path, servers):
    with Fleet(tmp_path, "tests.support.shop", **servers) as fleet:
        with closing(Database(fleet.settings.database)) as database:
            migrate(database)
        assert fleet.spawn("-m", "tests.api.forking").wait(120) == 0, fleet.log()
        assert [run.key for run in fleet.client.runs.list()] == ["child alone", "parent", "child", "before"]


def test_a_wait_ends_when_its_run_is_erased(site, client, tenant):
    run = client.submit("shop", ticket())
    with ThreadPoolExecutor() as threads:
        waited = threads.submit(run.wait, 60)
        until(lambda: waiting(site))
        site.client.erase(tenant=tenant)
        with pytest.raises(NotFound, match="erased"):
            waited.result()


def test_the_async_client_has_the_same_verbs(site, client):
    async def main():
        stepward = AsyncClient.on(client)
        run = await stepward.submit(SHOP, ticket("ask"), key="k")
        with pytest.raises(Conflict):
            await stepward.submit("shop", ticket(), key="k")
        asked, _ = await asyncio.gather(run.wait(60), asyncio.to_thread(site.work))
        await (await stepward.run(run.id)).reply("May")
        done, _ = await asyncio.gather(run.wait(60), asyncio.to_thread(site.work))
        assert (asked.question, done.output) == ("Which month?", Reply(text="Done."))
        assert [each.id for each in await stepward.runs.list()] == [run.id]

        (doomed,) = await stepward.submit_many("shop", [ticket()])
        await doomed.cancel()
        await asyncio.to_thread(site.work)
        assert (await (await doomed.retry()).wait(0.01)).status == "queued"
        batch = await stepward.batches.create("shop", [ticket()])
        assert [each.row for each in await stepward.batches.results(batch.id)] == [1]

    asyncio.run(main())


def test_a_client_creates_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "DATABASE_URL", "BROKER_URL"):
        monkeypatch.setenv(f"STEPWARD_{name}", "")
    for url in (None, f"sqlite:///{tmp_path}/mine.db"):
        with Client(url) as client, pytest.raises(DatabaseUnavailable, match="stepward migrate"):
            client.submit(SHOP, ticket())
    assert list(tmp_path.iterdir()) == []


def test_a_client_creates_no_table_and_needs_a_broker_for_postgresql(postgres, redis, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STEPWARD_BROKER_URL", "")
    url = postgres.create_database()
    with Client(url, redis.url) as client, pytest.raises(DatabaseUnavailable, match="stepward migrate"):
        client.submit(SHOP, ticket())
    with psycopg.connect(url) as connection:
        assert connection.execute("SELECT count(*) FROM pg_stat_user_tables").fetchone() == (0,)
    with pytest.raises(ConfigurationError, match="STEPWARD_BROKER_URL"):
        Client(url)
