"""The docs' examples, on a real `stepward serve` and a real worker, with PostgreSQL and Redis."""

import base64
import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from stepward.examples import standin
from stepward.models.migrations import migrate
from tests.api.conftest import fields
from tests.support.docs import examples
from tests.support.fleet import Fleet
from tests.support.sites import connected, serving
from tests.support.waiting import until

PROJECT = Path(__file__).parent / "project"
SECRET = f"whsec_{base64.b64encode(b'0123456789abcdef0123').decode()}"
TICKET = {"account_id": "acct_1001", "user_id": "u_1001", "message": "Was my last invoice paid?"}


def example(page, word):
    names = {}
    exec(next(block for block in examples(f"docs/{page}.md") if word in block), names)
    return names


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, postgres, redis):
    folder = tmp_path_factory.mktemp("serve")
    with (
        Fleet(folder, "stepward.examples.billing", standin.script, postgres=postgres, redis=redis) as fleet,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.chdir(folder)
        patch.syspath_prepend(PROJECT)
        for name, value in (fleet.env | {"STEPWARD_WEBHOOK_SECRET": SECRET}).items():
            if name.startswith("STEPWARD_"):
                patch.setenv(name, value)
        migrate(fleet.database)
        with serving(example("api", "webhook.verify")["app"], fleet.client) as receiver:
            hook = {"STEPWARD_WEBHOOK_URL": f"{receiver}/hooks/stepward", "STEPWARD_WEBHOOK_SECRET": SECRET}
            worker = fleet.start_worker(env=hook, wait=False)
            fleet.server = fleet.spawn("-m", "stepward", "serve", "--port", "0")
            fleet.url = until(lambda: re.search(r"Serving on (http://[\d.:]+)", fleet.log()), 90, fleet.log)[
                1
            ]
            fleet.wait_for_worker(worker)
            yield fleet


def test_a_token_a_request_and_a_signed_webhook(fleet):
    from myapp.jobs import handled

    (fleet.folder / "tickets.csv").write_text("id,account_id,user_id,Description\n1,acct_1001,u_1001,Paid?\n")
    script = "echo\n".join(examples("docs/api.md", "sh")).replace("http://127.0.0.1:8000", fleet.url)
    env = fleet.env | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["sh", "-ec", script], cwd=fleet.folder, env=env, capture_output=True, check=True)
    submitted, batch = map(json.loads, done.stdout.splitlines())
    assert fleet.client.batches.wait(batch["id"], 60).counts == {"completed": 1}
    run = fleet.client.run(submitted["id"]).wait(60)
    assert (run.status, run.key) == ("completed", "zd-4821")
    (event,) = until(lambda: [each for each in list(handled.values()) if each["data"]["id"] == run.id])
    assert event["type"] == "run.completed"
    assert not re.search("stw_|invoice paid|zd-4821", fleet.log())


def test_it_listens_on_loopback_and_answers_probes(fleet):
    assert fleet.url.startswith("http://127.0.0.1:")
    with connected(fleet.url) as http:
        assert [http.get(path).json()["status"] for path in ("/healthz", "/readyz")] == ["ok", "ready"]
        assert fields(http.get("/metrics"), 401) == []
    with connected(fleet.url, fleet.client.tokens.create("prometheus", role="monitor").secret) as http:
        assert "\nstepward_workers 1.0\n" in http.get("/metrics").text


def test_the_python_client(fleet):
    names = example("web-backends", "print(outcome")
    with names["client"]:
        assert names["run"].wait(60).status == "completed"


def test_the_fastapi_backend(fleet):
    names = example("web-backends", "AsyncClient()")
    with names["stepward"].sync, TestClient(names["app"], headers={"X-User": "{}"}) as http:

        def ask(id, message=TICKET["message"]):
            return http.post("/questions", json={"id": id, "message": message})

        first = until(lambda: (answer := ask("1").json())["answer"] and answer, 90)
        assert first["answer"] == fleet.client.run(first["run"]).outcome().output["customer_message"]
        assert [ask("1", "Another?").status_code, ask("2", "x" * 1_000_000).status_code] == [409, 422]


def test_the_django_backend(fleet):
    command = [sys.executable, PROJECT / "django_site.py"]
    done = subprocess.run(command, cwd=fleet.folder, env=fleet.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    runs = [run.id for run in fleet.client.runs.list(text="From Django")]
    assert json.loads(done.stdout) == {"statuses": [202, 422, 500], "runs": runs}
    assert [fleet.client.run(id).wait(60).status for id in runs] == ["completed"]


def test_the_router_in_a_users_app_takes_their_authentication(fleet):
    acme = fleet.client.for_tenant("acme")
    run = acme.submit("billing", TICKET | {"message": "Refund my last invoice."})
    assert run.wait(60).status == "in_review"
    review = f"/agents/v1/reviews/{acme.reviews.list()[0].id}"

    def user(**given):
        return {"X-User": json.dumps({"is_staff": True, "organisation": "acme"} | given)}

    token = {"Authorization": f"Bearer {fleet.client.tokens.create('root', role='admin').secret}"}
    with TestClient(example("web-backends", "create_router")["app"]) as http:
        for headers, status in ((token, 401), (user(is_staff=False), 403), (user(organisation="b"), 404)):
            assert fields(http.get(review, headers=headers), status) == []
        http.headers.update(user())
        assert fields(http.post("/agents/v1/flows/billing/runs", json={"input": TICKET}), 403) == []
        assert fields(http.post(f"{review}/reject", json={"reason": "No.", "by": "eve"})) == ["by"]
        assert http.post(f"{review}/reject", json={"reason": "No."}).json()["decided_by"] == "ana@example.com"
        assert "/agents/v1/runs" in http.get("/openapi.json").json()["paths"]


def test_a_port_in_use_is_named(fleet):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = fleet.cli("serve", "--port", taken.getsockname()[1], check=False)
    assert refused.returncode
    assert "--port" in refused.stderr
    assert "Traceback" not in refused.stderr


def test_it_stops_cleanly(fleet):
    fleet.server.send_signal(signal.SIGTERM)
    assert fleet.server.wait(60) == 0
    assert "Traceback" not in fleet.log()
