"""Customer text lives in the database only, and secrets nowhere that we show."""

import base64
import json
import re
import socket
import subprocess
import threading
import urllib.request
from contextlib import suppress
from functools import partial

import pytest

from stepward import Flow
from stepward.broker import Broker, BrokerUnavailable
from stepward.models.encoding import dumps
from stepward.models.wakeups import Stream, Wakeup
from stepward.settings import Settings
from stepward.testing import Harness, answer, call, conversation, fault
from tests.support.docs import examples
from tests.support.fleet import Fleet
from tests.support.servers import Redis, free_port
from tests.support.shop import SHOP
from tests.support.waiting import until

MARKER = "zebra7marker"
SECRETS = {"database": "dbsecret9", "broker": "brokersecret9", "key": "keysecret9"}
TASKS = (
    "tasks/datatable?draw=1&start=0&length=5000&search[value]="
    "&order[0][column]=0&columns[0][data]=name&order[0][dir]=asc"
)
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture
def locked_redis():
    if reason := Redis.missing():
        pytest.skip(reason)
    with Redis("--requirepass", SECRETS["broker"]) as server:
        yield server


def monitor(server):
    """Everything that Redis is told from now on, with message bodies decoded."""
    connection, heard = socket.create_connection(("127.0.0.1", server.port)), []
    connection.sendall(f"AUTH {SECRETS['broker']}\r\nMONITOR\r\n".encode())

    def listen():
        with connection, suppress(OSError):
            for line in connection.makefile(errors="replace"):
                bodies = re.findall(r'body\\": ?\\"([\w+/=]+)', line)
                heard.append(line + "".join(base64.b64decode(body).decode() for body in bodies))

    threading.Thread(target=listen, daemon=True).start()
    return heard


def test_a_marker_reaches_the_database_and_nothing_else(tmp_path, postgres, locked_redis):
    def last_turn(request):
        return {
            "answer": answer(text=MARKER),
            "escalate": call("escalate", reason=MARKER),
            "refused": fault(400, f"Bad request: {MARKER}"),
        }[request.input["account_id"]]

    heard, port = monitor(locked_redis), free_port()
    with Fleet(
        tmp_path,
        "tests.privacy.leaky",
        conversation(call("look", note=MARKER), call("fail"), last_turn),
        database_url=re.sub("@", f":{SECRETS['database']}@", postgres.create_database()),
        broker_url=locked_redis.url.replace("//", f"//:{SECRETS['broker']}@"),
        log_level="debug",
        env={"GEMINI_API_KEY": SECRETS["key"]},
    ) as fleet:

        def page(path):
            with suppress(OSError), direct.open(f"http://127.0.0.1:{port}/{path}", timeout=30) as response:
                return response.read().decode()
            return ""

        def flower_is_listening():
            fleet.client.backend.publish([Wakeup("run_probe", Stream("live", "shop", "", "default"), "turn")])
            return "task-succeeded" in page("metrics")

        fleet.start_worker()
        fleet.spawn("-m", "stepward", "flower", f"--port={port}")
        until(flower_is_listening, 90, fleet.log)

        runs = [
            fleet.client.submit(SHOP, {"account_id": how, "message": MARKER}, metadata={"note": MARKER})
            for how in ("answer", "escalate", "refused")
        ]
        assert [run.wait(60).status for run in runs] == ["completed", "in_review", "failed"]
        until(lambda: all(any(each.error for each in run.trace().deliveries) for run in runs), 60)
        for run in runs:
            stored = dumps(run.trace().as_json())
            assert MARKER in stored
            assert "4242 4242 4242 4242" not in stored

        def steps_in_flower():
            found = [task for task in json.loads(page(TASKS))["data"] if "run_probe" not in task["uuid"]]
            return [task["state"] for task in found] == ["SUCCESS"] * 9 and found

        tasks = until(steps_in_flower, 60, lambda: page(TASKS))
        paths = [TASKS, "workers?json=1", "broker", "metrics", f"worker/{tasks[0]['worker']}"]
        paths += [f"task/{task['uuid']}" for task in tasks]
        shown = {path: until(partial(page, path), 60, path) for path in paths}
        shown |= {"log": fleet.log(), "doctor": fleet.cli("doctor", check=False).stdout}

    assert "about to fail" in shown["log"]
    assert all(run.id in "".join(heard) for run in runs)
    for where, text in (shown | {"broker": "".join(heard)}).items():
        for secret in (MARKER, *SECRETS.values()):
            assert secret not in text, f"{where}: {text[text.index(secret) - 300 :][:400]}"


def test_the_manuals_rules_mask_what_they_name():
    names = {}
    exec(examples("docs/privacy.md")[0], names)
    ticket = {
        "account_id": "4242424242424242",
        "message": "4242 4242 4242 4242, 078-05-1120",
        "password": "x",
    }
    with Harness(Flow(names["SUPPORT"], prompt="Help."), [answer(text="Hello")]) as harness:
        harness.run(ticket)
        masked = ticket | {"message": "[card ending 4242], [redacted]", "password": "[redacted]"}
        assert harness.trace().job.input == harness.gemini.requests[0].input == masked


def test_tls_to_the_broker_checks_the_certificate_and_its_name(tmp_path):
    if reason := Redis.missing():
        pytest.skip(reason)
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -days 1"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*make.split(), *files], check=True, capture_output=True)

    def depth(url):
        return Broker(Settings.isolated(broker_url=url)).depth("live.shop")

    tls = ["--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"]
    with Redis("--tls-port", port, *tls):
        assert depth(f"rediss://127.0.0.1:{port}/0?ssl_ca_certs={certificate}") == 0
        with pytest.raises(BrokerUnavailable, match=r"self.signed"):
            depth(f"rediss://127.0.0.1:{port}/0")
        with pytest.raises(BrokerUnavailable, match="mismatch"):
            depth(f"rediss://localhost:{port}/0?ssl_ca_certs={certificate}")
