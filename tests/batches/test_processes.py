"""Whole commands with real workers."""

import json
import shlex

import pytest

from benchmarks.batches import survive
from stepward.examples import standin
from tests.batches.test_results import read
from tests.support.docs import examples
from tests.support.fleet import Fleet
from tests.support.shop import DONE


def test_the_manuals_commands_need_no_worker_and_wake_no_other_batch(tmp_path):
    export, preview, sample, whole = map(shlex.split, examples("docs/batches.md", "sh")[0].splitlines())
    (tmp_path / "tickets.csv").write_text(examples("docs/batches.md", "csv")[0])
    with Fleet(tmp_path, export[1].removeprefix("STEPWARD_APP="), standin.script) as fleet:
        assert "3 valid, 1 rejected" in fleet.cli(*preview[1:]).stdout
        assert "for all 3 rows" in fleet.cli(*sample[1:]).stdout
        stopped = fleet.client.batches.create("refunds", tmp_path / "tickets.csv", live=True).id

        said = fleet.cli(*whole[1:]).stderr
        assert "2 runs kept, 1 new" in said and f"{stopped} is set aside" in said
        rows = read(tmp_path / "results.csv")
        assert [bool(row["run_id"]) for row in rows] == [True, True, False, True]
        assert json.loads(rows[1]["proposed_writes"])[0]["applied"] is False
        assert fleet.workers() == []

        assert fleet.client.batches.get(stopped).counts == {"queued": 3, "rejected": 1}
        fleet.client.batches.create("refunds", tmp_path / "tickets.csv", live=True)
        assert fleet.client.batches.get(stopped).state == "running"


@pytest.mark.parametrize(
    ("servers", "name", "rows"),
    [("postgres", "banking77_test.csv", 3080), ("sqlite", "clinc150_money_and_oos_test.jsonl", 1900)],
    indirect=["servers"],
)
def test_real_messages_survive_a_killed_worker_and_an_interrupted_command(
    servers, name, rows, test_data, tmp_path
):
    with Fleet(tmp_path, "tests.support.shop", lambda request: DONE, lease_seconds=4, **servers) as fleet:
        figures = survive(fleet, "shop", test_data / "messages" / name)
    assert (figures["rows"], figures["counts"]) == (rows, {"completed": rows})
    assert 0 <= figures["repeated"] <= 100  # The calls in flight on the worker that was killed.
