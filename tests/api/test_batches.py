import csv
import io
import json
import tempfile

import openpyxl
import pytest

from stepward.producers.api import batches
from tests.api.conftest import RUNS, fields, ticket

BATCHES = "/v1/flows/shop/batches"
FILE = "id,Account,Body\n1,acct_1,<p>Hello</p>\n2,,No account\n3,acct_3,Please #refund\n"
MAPPED = {"name": "export", "map": ["account_id=Account", "message=Body"], "html": "message"}


@pytest.fixture
def http(sign_in):
    return sign_in("producer")


def start(http, *kinds, name="today", **options):
    rows = [{"input": ticket(kind), "key": f"zd-{n}"} for n, kind in enumerate(kinds)]
    return http.post(BATCHES, json={"name": name, "rows": rows} | options)


def path(accepted):
    assert accepted.status_code == 202, accepted.text
    return f"/v1/batches/{accepted.json()['id']}"


def results(http, batch):
    return [json.loads(line) for line in http.get(f"{batch}/results").text.splitlines()]


def test_rows_are_rehearsed_and_each_is_accounted_for(site, http):
    rows = [{"input": ticket("refund"), "key": "=1+1"}, {"input": 7}, {"input": ticket(), "key": "=1+1"}]
    paid = len(site.ledger)
    batch = path(http.post(BATCHES, json={"name": "today", "rows": rows}))
    site.work()
    state = http.get(batch).json()
    assert (state["mode"], state["state"], state["at_rest"]) == ("rehearsal", "finished", True)
    first, bad, twin = results(http, batch)
    assert (first["proposed_writes"][0]["tool"], len(site.ledger)) == ("refund", paid)
    assert (first["run_id"][:4], bad["status"], twin["status"]) == ("run_", "rejected", "duplicate")

    table = http.get(f"{batch}/results?format=csv")
    assert table.headers["content-disposition"] == f'attachment; filename="{state["id"]}.csv"'
    assert next(csv.DictReader(io.StringIO(table.content.decode("utf-8-sig"))))["key"] == "'=1+1"
    book = openpyxl.load_workbook(io.BytesIO(http.get(f"{batch}/results?format=xlsx").content))
    assert book.active.max_row == 4


def test_a_request_sent_twice_runs_its_tickets_once(http, client):
    first, again = (start(http, "plain", "stuck", live=True).json() for _ in range(2))
    assert (again["id"], again["carried_on"], again["added"], again["kept"]) == (first["id"], True, 0, 2)
    assert [run.mode for run in client.runs.list()] == ["live"] * 2


def test_a_file_is_read_as_the_command_reads_it(site, http, client, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    first, again = (http.post(f"{BATCHES}/file", params=MAPPED, content=FILE) for _ in range(2))
    assert first.json()["read"]["first"][0]["input"] == {"account_id": "acct_1", "message": "Hello"}
    assert path(first) == path(again)
    site.work()
    assert [row["status"] for row in results(http, path(first))] == ["completed", "rejected", "completed"]
    assert (len(client.runs.list()), list(tmp_path.iterdir())) == (2, [])


def test_a_bad_file_starts_nothing(http, client, monkeypatch):
    def upload(params=MAPPED, **body):
        return http.post(f"{BATCHES}/file", params=params, **body or {"content": FILE})

    assert "Account" in upload({"name": "export"}).json()["detail"]
    assert fields(upload(MAPPED | {"lives": "true"})) == ["lives"]
    assert fields(upload(content=b"PK\x03\x04 cut short")) == fields(upload(content=b"")) == []
    assert fields(upload(files={"file": FILE}), 415) == []
    monkeypatch.setattr(batches, "MAX_FILE", 10)
    assert fields(upload(content=iter([FILE.encode()])), 413) == []
    assert client.batches.list() == []


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"rows": [{"input": ticket()}]}, ["name"]),
        ({"name": "a"}, ["rows"]),
        ({"name": "a", "rows": [], "from_runs": {}}, ["rows"]),
        ({"name": "a", "rows": [{"input": ticket()}], "live": "yes"}, ["live"]),
        ({"name": "a", "rows": [{"input": ticket()}], "live": True}, []),
        ({"name": "a", "rows": "/etc/hostname"}, ["rows"]),
    ],
)
def test_a_bad_request_starts_nothing(http, client, body, named):
    assert (fields(http.post(BATCHES, json=body)), client.batches.list()) == (named, [])


def test_pause_resume_cancel_and_retry(site, http):
    batch = path(start(http, "plain", "plain", max_usd=5))
    assert http.post(f"{batch}/pause").json()["state"] == "paused"
    site.work()
    resumed = http.post(f"{batch}/resume", json={"max_usd": 9}).json()
    assert (resumed["state"], resumed["done"], resumed["max_usd"]) == ("running", 0, 9)
    assert http.post(f"{batch}/cancel").json()["counts"] == {"cancelled": 2}
    assert fields(http.post(f"{batch}/resume"), 409) == []
    assert http.post(f"{batch}/retry").json() == {"retried": 2}
    site.work()
    assert http.get(batch).json()["counts"] == {"completed": 2}


def test_batches_are_listed_and_compared(site, http):
    a, b = (start(http, "plain", kind, name=kind).json()["id"] for kind in ("plain", "stuck"))
    site.work()
    first = http.get("/v1/batches?limit=1").json()
    rest = http.get("/v1/batches", params={"cursor": first["next_cursor"]}).json()
    assert [each["id"] for each in first["items"] + rest["items"]] == [b, a]
    diff = http.get(f"/v1/batches/{a}/diff/{b}").json()
    assert (diff["compared"], [change["b"]["key"] for change in diff["changes"]]) == (2, ["zd-1"])


def test_stored_runs_are_taken_from_the_callers_tenant_alone(site, http, sign_in, tenant):
    body = {"name": "again", "from_runs": {"status": "completed", "since": "2020-01-01T00:00Z"}}
    http.post(RUNS, json={"input": ticket()})
    site.work()
    assert http.post(BATCHES, json=body).json()["added"] == 1
    assert fields(sign_in("producer", f"not-{tenant}").post(BATCHES, json=body)) == []


def test_a_producer_cannot_choose_the_release_of_a_live_batch(site, http, sign_in):
    release = site.client.releases.list("shop")[0].id
    assert fields(start(http, "plain", release=release, live=True), 403) == []
    assert start(http, "plain", release=release).status_code == 202
    assert start(sign_in("admin", None), "plain", release=release, live=True).status_code == 202
