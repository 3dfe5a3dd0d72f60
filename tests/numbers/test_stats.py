"""The numbers, against runs whose every figure is known and against the runs' own rows."""

import json
import math
import random
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from benchmarks import seed
from stepward import Approval, Context, Route, read
from stepward.errors import InvalidInput, NotFound
from stepward.models.store import tallies
from stepward.testing import Harness, blocked, call, conversation, route
from stepward.workers.sweeper.prune import Pruner
from stepward.workers.sweeper.tally import tally
from tests.support.docs import examples
from tests.support.shop import DONE, TICKET, Ticket, get_invoice, refund_tool, shop

LOOK, REFUND, STUCK = call("get_invoice"), call("refund", cents=100), call("escalate", reason="Too hard.")


@read
def get_plan(ctx: Context[Ticket]) -> str:
    """Return the plan."""
    raise OSError("The plan service is down")


def test_each_number_before_and_after_it_is_tallied(store):
    script = [LOOK, DONE, LOOK, REFUND, DONE, LOOK, REFUND, DONE, *[call("get_plan")] * 2, STUCK, blocked()]
    flow = shop(refund_tool([], approval=Approval()), get_plan, version="v1")
    with Harness(flow, script, **store) as harness:
        client, reviews = harness.client, harness.reviews
        harness.run(TICKET)
        for arguments in (None, {"cents": 50}):
            harness.run(TICKET)
            reviews.approve(harness.review.id, by="ada", arguments=arguments)
            harness.resume()
        harness.run(TICKET)
        reviews.resolve(harness.review.id, by="ada", output={"text": "Done by hand."})
        harness.resume()
        harness.run(TICKET)
        failed = harness.run(TICKET)
        client.for_tenant("acme").submit("shop", TICKET)
        outcomes = list(client.runs.list())
        for _ in range(2):
            report = client.stats.report()
            total = report.total
            assert total.outcomes == {"completed": 4, "in_review": 1, "failed": 1, "queued": 1}
            assert (total.settled, total.escalated, total.escalation_rate) == (6, 2, 2 / 6)
            assert total.escalation_reasons == {"tool_failed": 1, "model_escalated": 1}
            assert total.failure_reasons == {failed.reason: 1}
            assert {name: (t.calls, t.success_rate) for name, t in total.tools.items()} == {
                "get_invoice": (3, 1),
                "refund": (2, 1),
                "get_plan": (2, 0),
            }
            assert (total.model_calls_per_run, total.steps_per_run) == (2, 19 / 6)
            assert total.tokens == sum(each.tokens for each in outcomes) > 0
            usd = sum(each.usd for each in outcomes)
            assert (total.usd, total.usd_per_run, total.usd_per_resolved) == pytest.approx(
                (usd, usd / 6, usd / 4)
            )
            assert total.latency.count == 2
            assert (total.reviews.open, total.reviews.decided, total.reviews.edit_rate) == (1, 3, 2 / 3)
            assert [(each.version, each.runs) for each in report.releases] == [("v1", 6)]
            assert client.for_tenant("acme").stats.report().total.outcomes == {"queued": 1}
            assert client.for_tenant("default").stats.report().total.runs == 6
            assert client.stats.report(mode="eval").total.runs == 0
            tally(harness.database)
        with harness.database.read() as tx:
            assert not tallies.waiting(tx)


def test_forced_actions_and_review_age():
    refund = refund_tool([], approval=Approval())
    flow = shop(refund, routes=[Route("refund", "Wants money back", phases=[get_invoice, refund])])
    with Harness(flow, conversation(route("refund"), LOOK, REFUND, DONE)) as harness:
        harness.run(TICKET)
        harness.advance(timedelta(hours=2))
        harness.run(TICKET | {"account_id": "acct_2"})
        harness.run(TICKET | {"account_id": "acct_3"})
        harness.advance(timedelta(hours=1))
        harness.reviews.approve(harness.review.id, by="ada")
        harness.resume()
        total = harness.client.stats.report().total
        assert (total.routes, total.forced, total.not_applied, total.escalated) == ({"refund": 3}, 3, 2, 0)
        ages = (total.reviews.oldest_age, total.reviews.mean_age, total.reviews.wait.p50)
        assert ages == pytest.approx((3 * 3600, 2 * 3600, 3600), rel=0.05)


def test_any_period_agrees_with_the_runs_themselves(store):
    with Harness(seed.flow, **store) as harness:
        seed.seed(harness.database, 1500, 30, days=4, tenants=2)
        with harness.database.read() as tx:
            rows = tx.all(
                """SELECT *, (SELECT count(*) FROM stepward_reviews v WHERE v.root_id = r.id) AS reviews
                FROM stepward_runs r"""
            )
        chance, now = random.Random(1), time.time()
        for _ in range(25):
            since = round(now - chance.uniform(0, 4.5 * 86400)) + 0.5
            since -= since % 3600 * (chance.random() < 0.3)
            until = since + chance.choice([600, 3600, 30_000, 86400, 300_000])
            tenant, release = chance.choice([None, "tenant-1"]), chance.choice([None, rows[0]["release"]])
            period = {
                "since": datetime.fromtimestamp(since, UTC),
                "until": datetime.fromtimestamp(until, UTC),
            }
            stats = harness.client.for_tenant(tenant).stats
            total = stats.report(release=release, **period).total
            wanted = [
                row
                for row in rows
                if since <= row["created_at"] < until
                and tenant in (None, row["tenant"])
                and release in (None, row["release"])
            ]
            assert (total.runs, total.tokens) == (len(wanted), sum(row["tokens"] for row in wanted))
            assert total.reviews.open + total.reviews.decided == sum(row["reviews"] for row in wanted)
            if took := sorted(row["ended_at"] - row["created_at"] for row in wanted if not row["reviews"]):
                assert total.latency.p95 == pytest.approx(took[math.ceil(len(took) * 0.95) - 1], rel=0.025)
        for every, size in (("hour", 3600), ("day", 86400)):
            series = harness.client.stats.report(since="5d", every=every).series
            assert sum(point.runs for point in series) == 1530
            for point in series:
                assert point.runs == sum(0 <= r["created_at"] - point.start.timestamp() < size for r in rows)
        waiting = harness.reviews.list()[0]
        harness.reviews.resolve(waiting.id, by="ada", output={"text": "Seeded runs carry on."})
        harness.work()
        assert harness.client.run(waiting.run_id).outcome().status == "completed"


def test_no_run_is_missed_or_counted_twice_while_runs_end_and_are_folded(store):
    with Harness(shop(), conversation(DONE), concurrency=5, **store) as harness, ThreadPoolExecutor() as pool:
        harness.client.submit_many("shop", [TICKET] * 100)
        working = pool.submit(harness.work)

        def fold():
            while not working.done():
                tally(harness.database)
                harness.client.stats.report()

        others, seen = [pool.submit(fold) for _ in range(2)], set()
        while not working.done():
            seen.add(harness.client.stats.report(since="10m").total.runs)
        for each in (working, *others):
            each.result()
        assert seen <= {100}
        assert harness.client.stats.report().total.outcomes == {"completed": 100}


@pytest.mark.parametrize("folded", [False, True])
def test_ended_runs_still_count_after_erasure_and_retention(store, folded):
    with Harness(shop(), conversation(LOOK, DONE), **store) as harness:
        client, acme = harness.client, harness.client.for_tenant("acme")
        for whose, account in ((client, "acct_1"), (client, "acct_2"), (acme, "acct_1")):
            whose.submit("shop", TICKET | {"account_id": account})
        harness.work()
        if folded:
            tally(harness.database)

        def counted():
            totals = (client.stats.report(**period).total for period in ({}, {"since": "5m"}))
            return [(each.outcomes, each.tokens, each.tools, each.latency) for each in totals]

        before = counted()
        assert client.for_tenant("default").erase(subject="acct_1").runs == 1
        assert client.erase(tenant="acme").runs == 1
        Pruner(harness.database, days=-1)()
        assert not list(client.runs.list())
        assert counted() == before and before[0][0] == {"completed": 3}
        assert (client.for_tenant("default").stats.report().total.runs, acme.stats.report().total.runs) == (
            2,
            0,
        )


def test_retries_count_again_and_rehearsals_count_apart(store):
    script = [blocked(), DONE, LOOK, STUCK]
    with Harness(shop(), script, **store) as harness:
        failed = harness.client.run(harness.run(TICKET).id)
        failed.retry()
        harness.work()
        failed.fork()
        harness.work()
        for _ in range(2):
            live, rehearsed = (harness.client.stats.report(mode=mode).total for mode in ("live", "rehearsal"))
            assert (live.outcomes, live.escalated, live.tools) == ({"failed": 1, "completed": 1}, 0, {})
            assert (rehearsed.runs, rehearsed.escalation_reasons) == (1, {"model_escalated": 1})
            assert rehearsed.reviews.open == 0
            tally(harness.database)


def test_the_release_that_gets_new_runs_is_shown_however_old_it_is(cli):
    with Harness(shop(version="v1"), conversation(DONE)) as harness:
        for n in range(2, 6):
            harness.run(TICKET)
            harness.deploy(shop(version=f"v{n}"))
        harness.client.releases.promote("shop", "v1", by="ada")
        shown = " ".join(cli(harness.client, "stats").split())
        assert "Version - v1 v4 v3 Runs 4 1 1 1" in shown and "Other releases in `all`: 1." in shown


def test_bad_input_and_extremes(store):
    with Harness(shop(), **store) as harness:
        report = harness.client.stats.report
        for options in (
            {"since": "yesterday"},
            {"since": 5},
            {"since": datetime(2026, 1, 1)},
            {"since": "1h", "until": "2h"},
            {"mode": "real"},
            {"every": "week"},
            {"every": "hour", "since": "52w"},
        ):
            with pytest.raises(InvalidInput):
                report(**options)
        for options in ({"flow": "shpo"}, {"release": "v9"}):
            with pytest.raises(NotFound):
                report(**options)
        total = report(since="0001-01-01", until="9999-12-31T23:59").total
        assert (total.runs, total.usd_per_resolved, total.latency.p50) == (0, None, None)
        assert report(every="day").series == ()


def test_the_manual(cli):
    with Harness(shop(version="v1"), [LOOK, DONE, STUCK]) as harness:
        assert cli(harness.client, "stats") == "No live runs.\n"
        harness.run(TICKET)
        harness.run(TICKET)
        lines = examples("docs/observability.md", "sh")[0].splitlines()
        shown = [cli(harness.client, line.removeprefix("stepward ")) for line in lines]
        assert "Escalated 1 (50.0%) model_escalated 1 (50.0%)" in " ".join(shown[1].split())
        assert len(shown[2].splitlines()) == 10
        assert json.loads(shown[3])["total"]["runs"] == 0
        names = {"client": harness.client}
        for example in examples("docs/observability.md"):
            exec(example, names)
        assert sum(names["runs_by_hour"].values()) == 2
        with harness.database.read() as tx:
            assert harness.client.backend.job(tx, names["run"].id).request.request_id == "req-81"
