"""`transaction=`: a run is stored with the caller's own rows, or neither is."""

import asyncio
from contextlib import contextmanager

import pytest
from django.conf import settings as django_settings
from django.db.utils import ConnectionHandler
from sqlalchemy import NullPool, create_engine, text
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session, async_sessionmaker, create_async_engine
from sqlalchemy.orm import Session

from stepward import AsyncClient, Conflict, InvalidInput, Submission
from stepward.errors import ConfigurationError
from stepward.models.migrations import migrate
from stepward.models.store.database import Database
from tests.api.conftest import ticket
from tests.api.django_settings import django_database

pytestmark = pytest.mark.filterwarnings("ignore:Accessing the database during app initialization")

TEXT = "100% :name %(name)s ? 'x'"
ORDER = text("INSERT INTO orders VALUES (:tenant)")


@pytest.fixture(autouse=True)
def orders(site, tenant):
    """Counts the application's own rows."""
    with site.database.write() as tx:
        tx.run("CREATE TABLE IF NOT EXISTS orders (tenant text)")

    def count():
        with site.database.read() as tx:
            return tx.value("SELECT count(*) FROM orders WHERE tenant = :tenant", tenant=tenant)

    return count


def engine_of(database, **options):
    url = database.url.set(drivername="postgresql+psycopg") if database.postgres else database.url
    return create_engine(url, poolclass=NullPool, **options)


@contextmanager
def django_connection(database):
    if not django_settings.configured:
        django_settings.configure()
    connection = ConnectionHandler({"default": django_database(database)})["default"]
    try:
        yield connection
    finally:
        connection.close()


@pytest.fixture(params=["session", "connection", "django"])
def own(request, site, tenant):
    """The caller's connection, and a function that stores a row of the application's through it."""
    if request.param == "django":
        with django_connection(site.database) as connection:
            connection.set_autocommit(False)
            yield connection, lambda: connection.cursor().execute("INSERT INTO orders VALUES (%s)", [tenant])
    else:
        engine = engine_of(site.database)
        with Session(engine) if request.param == "session" else engine.connect() as connection:
            yield connection, lambda: connection.execute(ORDER, {"tenant": tenant})


def test_a_rollback_leaves_no_run_and_a_commit_starts_it(site, client, own, orders):
    connection, order = own
    client.submit("shop", ticket("other"), key="k", transaction=connection)
    order()
    assert client.runs.list() == []
    connection.rollback()
    assert (client.runs.list(), orders()) == ([], 0)

    order()
    run = client.submit("shop", ticket() | {"message": TEXT}, key="k", transaction=connection)
    assert client.submit("shop", ticket() | {"message": TEXT}, key="k", transaction=connection).id == run.id
    connection.commit()
    site.work()
    assert (run.outcome().status, run.trace().job.input["message"], orders()) == ("completed", TEXT, 1)


def test_after_a_conflict_the_transaction_goes_on_without_that_calls_runs(client, own, orders):
    (connection, order), old = own, client.submit("shop", ticket(), key="old")
    order()
    with pytest.raises(Conflict):
        client.submit_many("shop", [ticket(), Submission(ticket("other"), key="old")], transaction=connection)
    order()
    connection.commit()
    assert ([run.id for run in client.runs.list()], orders()) == ([old.id], 2)


@pytest.mark.parametrize("kind", ["session", "scoped session", "connection"])
def test_async_sqlalchemy(site, client, tenant, orders, kind):
    async def rolled_back_then_committed(driver):
        engine = create_async_engine(site.database.url.set(drivername=driver), poolclass=NullPool)
        own = {
            "session": lambda: AsyncSession(engine),
            "scoped session": lambda: async_scoped_session(async_sessionmaker(engine), asyncio.current_task),
            "connection": engine.connect,
        }[kind]()
        own = await own if kind == "connection" else own
        with pytest.raises(InvalidInput, match="use AsyncClient"):
            client.submit("shop", ticket(), transaction=own)
        for end in (own.rollback, own.commit):
            run = await AsyncClient.on(client).submit("shop", ticket(), key=driver, transaction=own)
            await own.execute(ORDER, {"tenant": tenant})
            await end()
        await own.close()
        return run.id

    drivers = ["postgresql+psycopg", "postgresql+asyncpg"] if site.database.postgres else ["sqlite+aiosqlite"]
    ids = [asyncio.run(rolled_back_then_committed(driver)) for driver in drivers]
    site.work()
    assert ([run.id for run in client.runs.list(status="completed")], orders()) == (ids[::-1], len(ids))


def test_a_connection_that_cannot_roll_back_is_refused(site, client):
    with (
        engine_of(site.database, isolation_level="AUTOCOMMIT").connect() as sqlalchemy,
        django_connection(site.database) as django,
    ):
        for connection in (sqlalchemy, django):
            with pytest.raises(InvalidInput, match="autocommit"):
                client.submit("shop", ticket(), transaction=connection)
    with pytest.raises(InvalidInput, match="not a bool"):
        client.submit("shop", ticket(), transaction=True)
    assert client.runs.list() == []


def test_another_database_is_refused_even_with_stepwards_tables(site, client, tmp_path, request):
    postgres = site.database.postgres and request.getfixturevalue("postgres")
    other = Database(postgres.create_database() if postgres else f"sqlite:///{tmp_path}/other.db")
    for prepare in (lambda _: None, migrate):
        prepare(other)
        with engine_of(other).begin() as connection, pytest.raises(ConfigurationError, match="own database"):
            client.submit("shop", ticket(), transaction=connection)
    other.close()
