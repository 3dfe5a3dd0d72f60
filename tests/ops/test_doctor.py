"""The fleet's state as values, and what `doctor` makes of it."""

import json
import socket
from datetime import UTC, datetime

import pytest

from stepward import Client, Unavailable, read
from stepward.errors import StepwardError
from stepward.models.migrations import migrate
from stepward.models.store import quotas, registry
from stepward.testing import Harness, call
from tests.support.fleet import Fleet
from tests.support.servers import free_port
from tests.support.shop import DONE, SHOP, TICKET, shop


def diagnose(cli, status):
    return {
        each["name"]: (each["level"], each["detail"])
        for each in json.loads(cli("doctor", "--json", status=status).stdout)["checks"]
    }


def beat(database, name="elsewhere:1"):
    with database.write() as tx:
        registry.beat(tx, name, 10, 0, {"shop": "release"})


def test_the_backlog_counts_each_run_once_and_only_for_its_tenant(tmp_path, servers):
    with Fleet(tmp_path, "unused", **servers) as fleet:
        migrate(fleet.database)
        ids = [run.id for run in fleet.client.for_tenant("a").submit_many(SHOP, [TICKET] * 6)]
        fleet.client.for_tenant("b").submit(SHOP, TICKET)
        states = [
            "admitted = false, due_at = :now - 500",
            "admitted = true, lease_until = :now - 5",
            "admitted = true, lease_until = :now + 500",
            "admitted = false, due_at = :now + 500",
            "admitted = false, due_at = NULL",
        ]
        with fleet.database.write() as tx:
            for run_id, state in zip(ids, states, strict=False):
                tx.run(f"UPDATE stepward_work SET {state} WHERE run_id = :id", id=run_id)
        [everyone] = fleet.client.fleet.backlog()
        assert everyone.model_dump(exclude={"oldest_seconds"}) == {
            "flow": "shop",
            "lane": "live",
            "waiting": 4,
            "running": 1,
            "parked": 2,
        }
        [theirs] = fleet.client.for_tenant("b").fleet.backlog()
        assert (theirs.waiting, theirs.parked) == (1, 0)
        assert fleet.client.fleet.stalled() == []
        assert theirs.oldest_seconds < 500 <= everyone.oldest_seconds
        assert fleet.client.for_tenant("b").fleet.undelivered() == []

        def level():
            return next(each.level for each in fleet.client.fleet.health() if each.name == "backlog")

        assert level() == "fault"
        beat(fleet.database)
        assert level() == "warning"


def test_doctor_before_and_after_migrating(cli, monkeypatch, tmp_path):
    found = diagnose(cli, 1)
    assert "stepward migrate" in found["database"][1]
    assert found["credentials"][0] == "fault"
    assert not json.loads(cli("doctor", "--worker", "--json", status=1).stdout)["healthy"]
    assert list(tmp_path.iterdir()) == []
    assert cli("migrate").stdout == cli("migrate").stdout
    monkeypatch.setenv("GEMINI_API_KEY", "dummy-key")
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", f"http://127.0.0.1:{free_port()}")
    assert [name for name, (level, _) in diagnose(cli, 1).items() if level != "ok"] == ["workers"]
    assert "dummy-key" not in cli("doctor", status=1).output


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("sqlite:///junk", "not a database"),
        ("sqlite:///junk/inner.db", "junk"),
        ("postgresql://me:hunter2@127.0.0.1:{}/db?nonsense=1", "nonsense"),
    ],
)
def test_a_database_that_cannot_be_opened_is_an_error_with_its_cause(cli, monkeypatch, tmp_path, url, cause):
    (tmp_path / "junk").write_text("junk" * 500)
    monkeypatch.setenv("STEPWARD_DATABASE_URL", url.format(free_port()))
    monkeypatch.setenv("STEPWARD_BROKER_URL", f"redis+socket://{tmp_path}/none")
    with pytest.raises(StepwardError, match=cause) as failure:
        cli("migrate")
    level, detail = next(iter(diagnose(cli, 1).values()))
    assert (level, cause in detail) == ("fault", True)
    assert "hunter2" not in f"{detail} {failure.value}"


def test_doctor_names_a_bad_setting(cli, monkeypatch):
    monkeypatch.setenv("STEPWARD_CONCURRENCY", "many")
    assert "STEPWARD_CONCURRENCY" in diagnose(cli, 1)["settings"][1]


@pytest.mark.parametrize("url", ["redis://:hunter2@{}/0", "redis://{}/0?password=hunter2"])
def test_unreachable_servers_are_faults_and_show_no_password(cli, monkeypatch, url):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setenv("STEPWARD_DATABASE_URL", f"postgresql://me:hunter2@{place}/db")
        monkeypatch.setenv("STEPWARD_BROKER_URL", url.format(place))
        found = diagnose(cli, 1)
    assert (found["database"][0], found["broker"][0]) == ("fault", "fault")
    assert "hunter2" not in str(found)


def test_a_paused_model_shows_its_reason(cli, monkeypatch, redis):
    monkeypatch.setenv("STEPWARD_BROKER_URL", redis.url)
    cli("migrate")
    now = datetime.now(UTC)
    with Client() as client:
        database = client.backend.database
        for shared, status, level in [(True, 0, "warning"), (False, 1, "fault")]:
            pause = quotas.Pause(
                model="m", reason="why", message="Said.", since=now, until=now, shared=shared
            )
            with database.write() as tx:
                quotas.report(tx, "elsewhere:1", [pause])
            beat(database)
            found = diagnose(cli, status)["models"]
            assert (found[0], found[1].endswith("(why): Said.")) == (level, True)
        cli("doctor", "--worker", status=1)
        beat(database, f"{socket.gethostname()}:1")
        cli("doctor", "--worker")


def test_runs_that_wait_for_a_tool_are_a_warning_until_it_is_back():
    outage = ["A customer's words"]

    @read
    def ledger() -> str:
        """Look."""
        if outage:
            raise Unavailable(outage[0])
        return "Paid."

    with Harness(shop(ledger), [call("ledger"), DONE]) as harness:
        harness.run(TICKET)
        [check] = [each for each in harness.client.fleet.health() if each.name == "retries"]
        assert (check.level, check.detail) == ("warning", "shop: 1 waiting for ledger (tool_unavailable)")
        assert harness.client.for_tenant("other").fleet.stalled() == []
        outage.clear()
        harness.advance(600)
        assert harness.client.fleet.stalled() == []


def test_a_failing_hook_is_a_warning_until_it_is_given_up():
    def helpdesk(ctx, outcome):
        raise ConnectionError("A customer's words")

    with Harness(shop(on_outcome=helpdesk), [call("get_invoice"), DONE]) as harness:
        harness.run(TICKET)

        def check():
            return next(each for each in harness.client.fleet.health() if each.name == "deliveries")

        assert (check().level, check().detail) == (
            "warning",
            "on_outcome of shop: 1 being retried, 0 given up",
        )
        assert harness.client.for_tenant("other").fleet.undelivered() == []
        with harness.database.write() as tx:
            tx.run("UPDATE stepward_deliveries SET attempts = 1000")
        harness.advance(7200)
        assert check().level == "fault"
