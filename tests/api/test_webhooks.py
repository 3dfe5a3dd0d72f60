import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from standardwebhooks.webhooks import Webhook, WebhookVerificationError
from typer.testing import CliRunner

from stepward import Conflict, cli
from stepward.errors import ConfigurationError
from stepward.settings import Settings
from stepward.testing import Harness
from stepward.workers import webhooks
from stepward.workers.sweeper import deliver
from tests.api.conftest import desk, script, ticket
from tests.support.docs import examples

OLD, NEW, WRONG = (f"whsec_{base64.b64encode(word * 8).decode()}" for word in (b"old", b"new", b"bad"))
HOUR = 3600


class Endpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.received.append((dict(self.headers), body))
        status, headers = self.server.answer
        if status is None:
            self.server.closing.wait()
            return
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def endpoint():
    with ThreadingHTTPServer(("127.0.0.1", 0), Endpoint) as server:
        server.received, server.answer, server.closing = [], (204, {}), threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/hook?secret=hush"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
def harness(endpoint, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Harness(desk([]), script, webhook_url=endpoint.url, webhook_secret=f"{OLD} {NEW}") as harness:
        webhooks.attach(harness.worker.engine, harness.worker.courier)
        yield harness


def types(endpoint):
    return [json.loads(body)["type"] for _, body in endpoint.received]


def command(harness, *words):
    env = {"STEPWARD_DATABASE_URL": harness.settings.database, "COLUMNS": "160"}
    return CliRunner().invoke(cli.build(), ["webhooks", *words], env=env, catch_exceptions=False)


def test_each_event_is_signed_with_every_secret_and_holds_no_text(harness, endpoint):
    run, review = harness.run(ticket("refund"), key="zd-1"), harness.review.id
    harness.reviews.approve(review, by="ana")
    harness.resume()
    harness.run(ticket("ask"))
    harness.cancel()
    assert types(endpoint) == ["run.in_review", "run.completed", "run.awaiting_input", "run.cancelled"]
    for headers, body in endpoint.received:
        assert Webhook(OLD).verify(body, headers) == Webhook(NEW).verify(body, headers)
        with pytest.raises(WebhookVerificationError):
            Webhook(WRONG).verify(body, headers)
        assert not any(text in body for text in (b"charged", b"Done.", b"month", b"acct_1"))
    shown = json.loads(next(block for block in examples("docs/api.md", "json") if "run.in_review" in block))
    sent = json.loads(endpoint.received[0][1])
    ours = {"id": run.id, "flow": "shop", "key": "zd-1", "review_id": review}
    assert sent == shown | {"timestamp": sent["timestamp"], "data": shown["data"] | ours}


def test_a_rehearsal_sends_none(harness, endpoint):
    batch = harness.client.batches.create("shop", [ticket(), ticket("stuck")])
    harness.work()
    assert (harness.client.batches.get(batch.id).done, endpoint.received) == (2, [])


def test_a_failure_is_retried_later_under_its_id_and_holds_back_the_next(harness, endpoint):
    endpoint.answer = (503, {"Retry-After": "600"})
    harness.run(ticket("stuck"))
    harness.cancel()
    harness.advance(300)
    assert types(endpoint) == ["run.in_review"]
    assert [each.error for each in harness.client.deliveries.list()] == ["The endpoint answered 503"]
    endpoint.answer = (200, {})
    harness.advance(301)
    assert types(endpoint) == ["run.in_review", "run.in_review", "run.cancelled"]
    first, again, other = (headers["webhook-id"] for headers, _ in endpoint.received)
    assert (first == again != other, harness.client.deliveries.list()) == (True, [])


def test_one_that_was_given_up_is_listed_and_can_be_resent(harness, endpoint, monkeypatch, caplog):
    monkeypatch.setattr(deliver, "ATTEMPTS", 2)
    endpoint.answer = (307, {"Location": endpoint.url})
    harness.run(ticket())
    assert "retrying" in command(harness, "list").stdout
    for _ in range(3):
        harness.advance(HOUR)
    listed, (failed,) = command(harness, "list").stdout, harness.client.deliveries.list()
    assert all(words in listed for words in (failed.id, "given up", "redirects are not followed"))
    assert (len(endpoint.received), "hush" in listed + caplog.text) == (2, False)

    assert command(harness, "resend").exit_code == 2
    assert (
        json.loads(command(harness, "resend", "--all", "--tenant", "other", "--json").stdout)["resent"] == 0
    )
    endpoint.answer = (204, {})
    command(harness, "resend", failed.id)
    harness.work()
    assert [headers["webhook-id"] for headers, _ in endpoint.received] == [failed.id] * 3
    assert "No delivery is failing" in command(harness, "list").stdout
    with pytest.raises(Conflict):
        harness.client.deliveries.resend(failed.id)


def test_an_endpoint_that_hangs_is_a_failure(harness, endpoint, monkeypatch):
    monkeypatch.setattr(webhooks, "TIMEOUT", 0.05)
    endpoint.answer = (None, {})
    assert harness.run(ticket()).status == "completed"
    assert "did not answer" in harness.client.deliveries.list()[0].error


@pytest.mark.parametrize(
    ("url", "secret", "named"),
    [
        ("http://127.0.0.1/hook", None, "SECRET"),
        ("http://127.0.0.1/hook", "whsec_c2hvcnQ=", "SECRET"),
        ("http://127.0.0.1/hook", f"{NEW} not-base64!", "SECRET"),
        ("127.0.0.1/hook", NEW, "URL must"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_sent(url, secret, named):
    with pytest.raises(ConfigurationError, match=f"STEPWARD_WEBHOOK_{named}"):
        webhooks.Sender(Settings.isolated(webhook_url=url, webhook_secret=secret))
