"""A worse prompt goes out as a canary under load, shows in the numbers, and is rolled back."""

import json
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from stepward.logs import origin
from stepward.models.store import tallies
from stepward.testing import call
from tests.support.collector import Collector
from tests.support.fleet import Fleet
from tests.support.shop import DONE, SHOP, shop
from tests.support.waiting import until

WORSE = "When in doubt, escalate."


def test_a_worse_canary_is_seen_and_rolled_back(tmp_path, servers, cli):
    prompts = defaultdict(set)

    def model(request):
        number, worse = int(request.input["message"]), WORSE in request.system
        prompts[number].add(worse)
        if not request.model_turns:
            return call("get_invoice")
        gives_up = worse and number % 3 and request.model_turns == 1
        return call("escalate", reason="In doubt.") if gives_up else DONE

    with (
        Collector() as collector,
        Fleet(tmp_path, "tests.support.shop", model, env=collector.env, **servers) as fleet,
        ThreadPoolExecutor() as pool,
    ):
        for worker in [fleet.start_worker(wait=False) for _ in range(2)]:
            fleet.wait_for_worker(worker)
        client, runs, stop = fleet.client, [], threading.Event()

        def load():
            while not stop.is_set():
                tickets = [{"account_id": f"acct_{n}", "message": str(len(runs) + n)} for n in range(10)]
                with origin(request_id="req-load"):
                    runs.extend(client.submit_many(SHOP, tickets))
                runs[-10].wait(60)

        def numbers():
            report = json.loads(cli(client, "stats shop --since 1h --json"))
            return {each["release"]: each for each in report["releases"]}

        def heard():
            return fleet.log().count("Releases pinned")

        good, bad = client.releases.list("shop")[0].id, client.releases.add(shop(prompt=WORSE)).id
        loading = pool.submit(load)
        try:
            cli(client, f"releases promote shop {bad} --percent 25 --by ada")
            until(lambda: heard() == 2, 60, fleet.log)
            until(
                lambda: any(r.settled >= 25 for r in client.stats.report(release=bad).releases), 90, fleet.log
            )
            seen = numbers()
            assert seen[good]["escalation_rate"] == 0 < 0.25 < seen[bad]["escalation_rate"]
            assert seen[bad]["escalation_reasons"].keys() == {"model_escalated"}
            assert seen[bad]["usd_per_resolved"] > seen[good]["usd_per_resolved"]
            cli(client, "releases rollback shop --by ada")
            until(lambda: heard() == 4, 60, fleet.log)
            afterwards = len(runs) + 10  # The next ten may have been submitted already.
            until(lambda: len(runs) >= afterwards + 40, 60, fleet.log)
        finally:
            stop.set()
        loading.result()

        # These began on the canary, and carry on only now that it is gone.
        waiting = [each for each in (run.wait(60) for run in runs) if each.status == "in_review"]
        for outcome in waiting:
            (item,) = client.reviews.list(run_id=outcome.id)
            client.reviews.send_back(item.id, by="ada", guidance="Answer it.")
        outcomes = [run.wait(60) for run in runs]
        assert {each.status for each in outcomes} == {"completed"}
        assert [prompts[n] for n in range(len(runs))] == [{each.release == bad} for each in outcomes]
        assert {each.release for each in outcomes[afterwards:]} == {good}

        def folded():
            with fleet.database.read() as tx:
                return not tallies.waiting(tx)

        until(folded)
        assert sum(each["outcomes"]["completed"] for each in numbers().values()) == len(runs)
        assert numbers()[bad]["escalated"] == len(waiting)

        stops = len(runs) + len(waiting)
        until(lambda: sum(span.name == "invoke_agent shop" for span in collector.spans) == stops)
        traces = {(span.attributes["stepward.run.id"], span.trace) for span in collector.spans}
        assert len(traces) == len({trace for _, trace in traces}) == len(runs)
        lines = [json.loads(line) for line in fleet.log().splitlines() if line.startswith("{")]
        told = [line for line in lines if line["logger"] == "stepward.run"]
        assert len(told) == stops and {line["request_id"] for line in told} == {"req-load"}
        assert len(lines) < stops + 30 and "acct_" not in fleet.log()
