"""Workers, Flower and `dev` as real processes."""

import signal
import subprocess
import sys

import psutil
import pytest

from stepward.cli.dev import sources
from stepward.cli.processes import ChildFailed, Processes
from stepward.errors import ConfigurationError
from stepward.testing import call, conversation
from tests.ops.support import all_end, descendants, flower_tasks, get, logged, two_ports
from tests.support.fleet import Fleet
from tests.support.servers import free_port
from tests.support.shop import DONE, SHOP, TICKET
from tests.support.waiting import until

APP = "tests.support.shop"
SCRIPT = conversation(call("get_invoice"), DONE)
CELERY = ("-m", "celery", "-A", "stepward.workers")


def test_celerys_own_commands_work(tmp_path, postgres, redis):
    with Fleet(tmp_path, APP, SCRIPT, postgres=postgres, redis=redis) as fleet:
        port = free_port()
        fleet.spawn(*CELERY, "flower", "--address=127.0.0.1", f"--port={port}")
        fleet.wait_for_worker(fleet.spawn(*CELERY, "worker", "--concurrency=7", "--hostname=plain@here"))
        assert fleet.client.submit(SHOP, TICKET).wait(90).status == "completed"
        assert fleet.workers()[0].slots == 7
        until(lambda: "plain@here" in get(f"http://127.0.0.1:{port}/workers?json=1")[1], 90, fleet.log)
        inspect = fleet.spawn(*CELERY, "inspect", "active_queues", "--destination=plain@here", "--timeout=60")
        assert inspect.wait(120) == 0, fleet.log()
        assert "'name': 'live.shop'" in fleet.log()


@pytest.mark.parametrize("pool", ["prefork", "solo"])
def test_a_pool_that_is_not_supported_is_refused(tmp_path, pool):
    with Fleet(tmp_path, APP) as fleet:
        assert fleet.spawn(*CELERY, "worker", f"--pool={pool}").wait(120) == 1
        assert f"cannot use the pool {pool}" in fleet.log()
        assert "Traceback" not in fleet.log()


def test_a_worker_without_credentials_refuses_to_start_and_its_parent_says_why(tmp_path, blank):
    with Fleet(tmp_path, APP) as fleet:
        env = {name: value for name, value in fleet.env.items() if not name.endswith("_API_KEY")}
        with Processes(env, quiet=True) as processes, pytest.raises(ChildFailed) as failure:
            processes.start_worker(fleet.client)
        assert "no Gemini credentials" in str(failure.value)
        assert "Traceback" not in str(failure.value)
        assert fleet.workers() == []


def test_children_end_when_their_parent_is_killed(tmp_path):
    parent = """
import signal, stepward
from stepward.cli.processes import Processes
with Processes() as processes:
    processes.start_worker(stepward.Client())
    print("Ready", flush=True)
    signal.pause()
"""
    with Fleet(tmp_path, APP) as fleet:
        process = fleet.spawn("-c", parent)
        logged(fleet, "Ready", process)
        family = descendants(process)
        assert family
        process.kill()
        all_end(family)


@pytest.mark.parametrize(("login", "message"), [("", "beyond loopback"), ("ada:", "NAME:PASSWORD")])
def test_flower_is_not_opened_without_a_login(cli, monkeypatch, login, message):
    monkeypatch.setenv("STEPWARD_FLOWER_LOGIN", login)
    with pytest.raises(ConfigurationError, match=message):
        cli("flower", "--host", "0.0.0.0")


def test_dev_serves_everything_follows_edits_and_leaves_nothing(tmp_path):
    def edit(source):
        (tmp_path / "flows.py").write_text(f"from {APP} import shop\n{source}\n")

    edit("flow = shop(prompt='First.')")
    with Fleet(tmp_path, "unused", SCRIPT) as fleet:
        port, flower_port = two_ports()
        dev = fleet.spawn("-m", "stepward", "dev", "flows", "--port", port, "--flower-port", flower_port)
        link = logged(fleet, r"Sign in +(\S+)", dev)[1]
        flower = logged(fleet, r"Flower +(http\S+)", dev)[1]
        assert get(link)[0] == 200
        assert "needs a token" not in fleet.log()
        logged(fleet, '"Worker ready".*"flows": "shop"', dev)
        listeners = {
            each.laddr.ip
            for process in descendants(dev)
            for each in process.net_connections()
            if each.status == psutil.CONN_LISTEN
        }
        assert listeners == {"127.0.0.1"}

        def a_task():
            assert fleet.client.submit(SHOP, TICKET).wait(90).status == "completed"
            # Flower has no name for a step that was under way when it turned the events on.
            return [task for task in flower_tasks(flower) if task["name"]]

        [task, *_] = until(a_task, 90, fleet.log)
        status, page = get(f"{flower}/task/{task['uuid']}")
        assert (status, "shop." in page, TICKET["message"] in page) == (200, True, False)
        assert get(f"{flower}/api/workers")[0] == 401

        edit("flow = shop(")
        logged(fleet, r"(?s)SyntaxError.*The worker has stopped", dev)
        assert "site-packages" not in fleet.log()
        run = fleet.client.submit(SHOP, TICKET)
        edit("flow = shop(prompt='The second.')")
        assert run.wait(90).status == "completed"
        assert run.trace().release.prompt == "The second."

        family = descendants(dev)
        dev.send_signal(signal.SIGTERM)
        assert dev.wait(60) == 0, fleet.log()
        all_end(family)


def test_dev_watches_code_and_prompts_but_not_what_tools_write(tmp_path):
    watched = ["flows.py", "prompts/billing.txt", "app/billing.md"]
    for name in [*watched, "outbox.txt", ".stepward/a.py", "env/pyvenv.cfg", "env/lib/a.py"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert set(sources(tmp_path)) == {str(tmp_path / name) for name in watched}


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("from stepward import AsyncClient, Client, Contract; Client().fleet", set()),
        ("import stepward.cli; stepward.cli.build()", {"pydantic", "sqlalchemy", "asyncio"}),
    ],
)
def test_imports_stay_light(blank, code, unwanted):
    loaded = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"])
    heavy = {"google.genai", "fastapi", "starlette", "django", "tornado", "aiohttp", "celery"}
    assert set(loaded.decode().split()) & (heavy | unwanted) == set()
