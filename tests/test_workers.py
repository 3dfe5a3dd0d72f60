"""Real Celery workers, on the embedded default and on PostgreSQL with Redis."""

from stepward.testing import call, conversation
from tests.support.fleet import Fleet
from tests.support.shop import DONE, SHOP, TICKET


def test_tickets_go_through_a_worker_that_then_stops_cleanly(tmp_path, servers):
    script = conversation(call("get_invoice"), DONE)
    with Fleet(tmp_path, "tests.support.shop", script, **servers) as fleet:
        worker = fleet.start_worker()
        runs = fleet.client.submit_many(SHOP, [TICKET] * 200)
        outcomes = [run.wait(60) for run in runs]
        assert {(each.status, each.output.text, each.tools) for each in outcomes} == {
            ("completed", "Done.", ("get_invoice",))
        }
        assert len(fleet.gemini.requests) == 400
        worker.terminate()
        assert worker.wait(30) == 0, fleet.log()
        assert fleet.workers() == []
