import asyncio
import json
import logging
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import pytest

from stepward import Client, Conflict, InvalidInput, NotFound, Submission
from stepward.models.store.database import Database
from stepward.producers.api import create_app, intake, plumbing, runs
from stepward.producers.backend import Backend
from stepward.settings import Settings
from tests.api.conftest import RUNS, fields, open_site, ticket, waiting
from tests.support.sites import connected, serving
from tests.support.waiting import until

JSON = {"Content-Type": "application/json"}


def submit(http, kind="plain", key=None, **options):
    headers = {"Idempotency-Key": key} if key else {}
    return http.post(RUNS, json={"input": ticket(kind)}, headers=headers, **options)


def events(response):
    event = {}
    for line in response.iter_lines():
        name, _, value = line.partition(": ")
        if name:
            event[name] = json.loads(value) if name == "data" else value
        elif event:
            yield event
            event = {}


def test_a_run_is_accepted_and_read_back(site, http, tenant):
    accepted = submit(http)
    run = accepted.json()
    assert (accepted.status_code, run["status"], run["tenant"], run["output"]) == (
        202,
        "queued",
        tenant,
        None,
    )
    site.work()
    done = http.get(accepted.url.join(accepted.headers["location"]))
    assert (done.json()["status"], done.json()["output"]) == ("completed", {"text": "Done."})
    assert done.headers["cache-control"] == "no-store"
    trace = http.get(f"/v1/runs/{run['id']}/trace").json()
    assert (trace["job"]["input"], trace["steps"][-1]["step"]) == (ticket(), "ended")


def test_options_and_origin_are_stored(http, client):
    parent = f"00-{'a' * 32}-{'b' * 16}-01"
    options = {
        "caller": {"id": 7},
        "metadata": {"desk": "eu"},
        "subject": "s1",
        "deadline": "2999-01-01T00:00Z",
    }
    headers = {"X-Request-Id": "req-1", "traceparent": parent, "Idempotency-Key": "clé".encode()}
    response = http.post(RUNS, json={"input": ticket()} | options, headers=headers)
    job = client.run(response.json()["id"]).trace().job
    assert (job.key, job.subject, job.request.caller, job.request.metadata) == (
        "clé",
        "s1",
        {"id": 7},
        {"desk": "eu"},
    )
    assert (job.request.request_id, job.request.traceparent) == ("req-1", parent)
    assert (response.headers["x-request-id"], job.request.deadline) == ("req-1", 32472144000)


def test_a_key_gives_the_same_run_within_its_tenant_alone(http, sign_in):
    first = submit(http, key="k").json()["id"]
    assert submit(http, key="k").json()["id"] == first
    assert fields(submit(http, "other", key="k"), 409) == []
    other = submit(sign_in("producer", f"other-{first}"), "other", key="k")
    assert (other.status_code, other.json()["id"] == first) == (202, False)


def test_waiting(site, http):
    late = submit(http, key="w", params={"wait": 0.05})
    assert (late.status_code, late.json()["status"]) == (202, "queued")
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(submit, http, key="w", params={"wait": 60})
        until(lambda: waiting(site))
        site.work()
    assert (answer.result().status_code, answer.result().json()["status"]) == (200, "completed")


@pytest.mark.parametrize(
    ("request_", "status", "named"),
    [
        ({"json": {"input": {"account_id": 1}}}, 422, ["account_id", "message"]),
        ({"json": {"inputs": {}}}, 422, ["input", "inputs"]),
        ({"json": {"input": ticket(), "webhook_url": "http://127.0.0.1"}}, 422, ["webhook_url"]),
        ({"json": {"input": ticket(), "subject": "a\0"}}, 422, ["subject"]),
        ({"json": {"input": ticket(), "deadline": -1}}, 422, ["deadline"]),
        ({"json": {"input": ticket(), "deadline": "2999-01-01T00:00"}}, 422, ["deadline"]),
        ({"json": {"input": ticket()}, "params": {"wait": "nan"}}, 422, ["wait"]),
        ({"json": {"input": ticket()}, "headers": {"Idempotency-Key": "k" * 256}}, 422, ["Idempotency-Key"]),
        ({"json": {"input": ticket(), "follows": "run_x"}}, 404, []),
        ({"content": b"{", "headers": JSON}, 400, []),
        ({"content": b"\xff", "headers": JSON}, 400, []),
        ({"content": b"[" * 100_000, "headers": JSON}, 400, []),
        ({"content": b'{"input": {"message": NaN}}', "headers": JSON}, 422, []),
        ({"content": b'{"input": {}, "\\ud800": 1}', "headers": JSON}, 422, ["body"]),
        ({"data": {"input": "x"}}, 415, []),
        ({}, 422, ["body"]),
    ],
)
def test_a_bad_request_is_named_and_stores_nothing(http, client, request_, status, named):
    assert sorted(fields(http.post(RUNS, **request_), status)) == named
    assert client.runs.list() == []


def test_the_size_limit_holds_with_and_without_a_declared_length(http):
    body = b" " * (plumbing.MAX_BODY + 1)
    for content in (body, iter([body[:10], body[10:]])):
        assert fields(http.post(RUNS, content=content, headers=JSON), 413) == []


def test_odd_text_is_accepted(http, client):
    body = json.dumps({"input": ticket() | {"message": "a\0\ud800<b>"}})
    run_id = http.post(RUNS, content=body, headers=JSON).json()["id"]
    assert http.get(f"/v1/runs/{run_id}/trace").json()["job"]["input"]["message"] == "a\0\ufffd<b>"


def test_unknown_paths_and_flows_are_problems(http):
    assert "Published flows: shop" in http.post("/v1/flows/shap/runs", json={"input": {}}).json()["detail"]
    assert fields(http.get("/v1/nothing"), 404) == fields(http.delete("/v1/runs"), 405) == []


def test_one_bad_submission_does_not_fail_its_group(site, client):
    def order(input, key=None, flow="shop"):
        return intake.Order(client.backend, flow, Submission(input, key=key), {})

    earlier = client.submit("shop", ticket(), key="old")
    orders = [order(ticket(), "a"), order(ticket("x"), "old"), order({}), order(ticket(), "a")]
    orders += [order(ticket("x"), "a"), order(ticket(), flow="nope"), order(ticket(), "old"), order(ticket())]
    a, clash, bad, again, twin, lost, old, last = intake.accept(site.client.backend, orders)
    assert [type(each) for each in (clash, bad, twin, lost)] == [Conflict, InvalidInput, Conflict, NotFound]
    assert (again.id, old.id) == (a.id, earlier.id)
    assert {each.id for each in client.runs.list()} == {a.id, old.id, last.id}


def test_pages_cover_every_run_once(site, http, client):
    ids = [run.id for run in client.submit_many("shop", [ticket()] * 3 + [ticket("stuck")])]
    site.work()
    first = http.get("/v1/runs", params={"limit": 2}).json()
    second = http.get("/v1/runs", params={"limit": 2, "cursor": first["next_cursor"]}).json()
    assert [run["id"] for run in first["items"] + second["items"]] == sorted(ids, reverse=True)
    assert second["next_cursor"] is None
    assert [run["id"] for run in http.get("/v1/runs?status=in_review").json()["items"]] == ids[3:]
    assert http.get("/v1/runs?until=2000-01-01T00:00Z").json()["items"] == []
    assert fields(http.get("/v1/runs?status=done&cursor=2&limit=501")) == ["status", "cursor", "limit"]


def test_search_takes_text_as_it_is(http, client):
    messages = ['Is "50%" off_peak?', "Is 50 a offXpeak C:\\temp\nÉté?"]
    a, b = (client.submit("shop", ticket() | {"message": m}, key=f"k{len(m)}").id for m in messages)
    wanted = {"is ": [b, a], "50%": [a], "OFF_": [a], '"50': [a], "c:\\t": [b], "p\nÉté": [b], "\0": []}
    for text, ids in (wanted | {a: [a], f"k{len(messages[1])}": [b], "": [b, a]}).items():
        assert [run["id"] for run in http.get("/v1/runs", params={"text": text}).json()["items"]] == ids, text


def test_reply_confirm_and_cancel(site, http):
    asked, confirming, doomed = (
        f"/v1/runs/{submit(http, kind).json()['id']}" for kind in ("ask", "confirm", "ask")
    )
    site.work()
    assert http.get(asked).json()["question"] == "Which month?"
    for _ in range(2):
        assert (
            http.post(f"{asked}/reply", json={"text": "May"}, headers={"Idempotency-Key": "m"}).status_code
            == 202
        )
    assert fields(http.post(f"{confirming}/confirm", json={"yes": "no"})) == ["yes"]
    assert fields(http.post(f"{confirming}/confirm", json={"yes": True, "question": "Credit 9?"}), 409) == []
    http.post(f"{confirming}/confirm", json={"yes": True, "question": "Credit 5 cents?"})
    http.post(f"{doomed}/cancel")
    site.work()
    assert [http.get(run).json()["status"] for run in (asked, confirming, doomed)] == ["completed"] * 2 + [
        "cancelled"
    ]
    assert ("credit", 5) in site.ledger
    assert [http.post(f"{run}/cancel").status_code for run in (doomed, asked)] == [202, 409]
    assert fields(http.post(f"{asked}/reply", json={"text": "Hello?"}), 409) == []


def test_events_follow_a_run_through_a_review_and_resume_from_anywhere(site, http, client):
    run = f"/v1/runs/{submit(http, 'refund').json()['id']}"
    seen = []
    with http.stream("GET", f"{run}/events") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        for event in events(response):
            seen.append(event)
            if event["event"] == "status" and event["data"]["status"] == "in_review":
                client.reviews.approve(client.reviews.list()[0].id, by="ana")
            site.work()
    steps = [event for event in seen if event["event"] == "step"]
    assert [event["data"] for event in steps] == http.get(f"{run}/trace").json()["steps"]
    assert (seen[0]["data"]["status"], seen[-1]["data"]["status"]) == ("queued", "completed")
    for position, step in enumerate(steps, 1):
        rest = list(events(http.get(f"{run}/events", headers={"Last-Event-ID": step["id"]})))
        assert rest == steps[position:] + seen[-1:]
    for last in (seen[-1]["id"], "9" * 30):
        assert http.get(f"{run}/events", headers={"Last-Event-ID": last}).status_code == 204


def test_a_quiet_stream_is_kept_alive_until_its_token_is_revoked(site, http, client, monkeypatch):
    monkeypatch.setattr(runs, "KEEPALIVE", 0.01)
    with http.stream("GET", f"/v1/runs/{submit(http).json()['id']}/events") as response:
        lines = response.iter_lines()
        assert ": ping" in lines
        client.tokens.revoke("ana")
        assert set(lines) <= {": ping", ""}


def test_a_client_that_leaves_is_forgotten(site, http):
    with http.stream("GET", f"/v1/runs/{submit(http).json()['id']}/events"):
        until(lambda: waiting(site))
    until(lambda: not waiting(site))


def test_many_waiters_share_each_query(site, http, client, monkeypatch):
    ids = [run.id for run in client.submit_many("shop", [ticket()] * 4)]
    poller, looks = site.client.backend.poller, []
    look = poller._look
    monkeypatch.setattr(poller, "_look", lambda due: looks.append(len(due)) or look(due))

    async def crowd():
        async with aiohttp.ClientSession(site.url, headers=dict(http.headers)) as session:

            async def get(path):
                async with session.get(path) as response:
                    return await response.text()

            paths = [f"/v1/runs/{id}{end}" for id in ids * 10 for end in ("?wait=60", "/events")]
            answers = asyncio.gather(*map(get, paths))
            await asyncio.to_thread(until, lambda: max(looks, default=0) == 80)
            await asyncio.to_thread(site.work)
            return await answers

    assert ['"status":"completed"' in text for text in asyncio.run(crowd())] == [True] * 80


def test_a_stopping_server_answers_those_who_wait(tmp_path):
    with ThreadPoolExecutor() as threads:

        def call(method, path, **options):
            with connected(site.url, token) as http:
                return http.request(method, path, **options)

        with open_site(tmp_path) as site:
            token = site.client.tokens.create("web", role="producer").secret
            held = threads.submit(call, "POST", f"{RUNS}?wait=120", json={"input": ticket()})
            stream = threads.submit(call, "GET", f"/v1/runs/{site.client.submit('shop', ticket()).id}/events")
            until(lambda: waiting(site) == 2)
    assert (held.result().status_code, held.result().json()["status"]) == (202, "queued")
    assert [event["data"]["status"] for event in events(stream.result())] == ["queued"]


def test_without_its_database_the_server_is_alive_and_not_ready(tmp_path):
    settings = Settings.isolated(home=tmp_path)
    client = Client.on(Backend(settings, Database(settings.database)))
    with serving(create_app(client), client) as url, connected(url, "stw_x") as http:
        assert http.get("/healthz").status_code == 200
        for response in (http.get("/readyz"), submit(http)):
            assert (fields(response, 503), response.headers["retry-after"]) == ([], "1")
            assert str(tmp_path) not in response.text


def test_the_log_has_no_url_and_no_errors_text(site, http, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "stepward.api")
    monkeypatch.setattr(runs, "page", lambda *_: int("jane@example.com"))
    failed = http.get("/v1/runs?subject=jane@example.com")
    http.get("/jane@example.com")

    def lines():
        return [each for each in caplog.records if each.name == "stepward.api"]

    until(lambda: len(lines()) == 3)
    assert (fields(failed, 500), failed.headers["x-request-id"] in failed.text) == ([], True)
    assert {(each.route, each.status) for each in lines() if each.msg == "request"} == {
        ("/v1/runs", 500),
        (None, 404),
    }
    assert "jane" not in str([vars(each) for each in lines()]) + failed.text
