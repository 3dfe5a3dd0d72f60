"""The compose file as Compose reads it, and its very commands on private servers. No image is built."""

import base64
import json
import os
import shutil
import subprocess
from urllib.parse import quote

import psycopg
import pytest

from stepward.testing import call, conversation
from tests.ops.support import flower_tasks, get, two_ports
from tests.support.fleet import ROOT, Fleet
from tests.support.servers import Redis
from tests.support.shop import DONE, TICKET
from tests.support.waiting import until

SECRETS = {
    "POSTGRES_PASSWORD": "postgres0secret",
    "REDIS_PASSWORD": "redis0secret",
    "STEPWARD_FLOWER_LOGIN": "ada:flower,secret",
    "GEMINI_API_KEY": "gemini0secret",
}


@pytest.fixture
def config(tmp_path):
    """Runs `docker compose config` with the example's .env, and these values filled in."""
    program = [shutil.which("docker-compose")] if shutil.which("docker-compose") else ["docker", "compose"]
    if not shutil.which(program[0]) or subprocess.run([*program, "version"], capture_output=True).returncode:
        pytest.skip("Docker Compose is not installed.")
    folder = tmp_path / "project"
    folder.mkdir()
    shutil.copy(ROOT / "docker-compose.yml", folder)

    def run(**values):
        filled = "".join(f"{name}={value}\n" for name, value in values.items())
        (folder / ".env").write_text((ROOT / ".env.example").read_text() + filled)
        env = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
        command = [*program, "config", "--format=json"]
        return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("name", ["POSTGRES_PASSWORD", "REDIS_PASSWORD", "STEPWARD_FLOWER_LOGIN"])
def test_no_password_has_a_default(config, name):
    done = config(**{other: value for other, value in SECRETS.items() if other != name})
    assert done.returncode
    assert name in done.stderr


def test_the_stack_is_closed_checked_and_scalable(config):
    services = json.loads(config(**SECRETS).stdout)["services"]
    published = {name: [port["host_ip"] for port in each.get("ports", [])] for name, each in services.items()}
    assert {name: ips for name, ips in published.items() if ips} == {
        "serve": ["127.0.0.1"],
        "flower": ["127.0.0.1"],
    }
    assert [name for name, each in services.items() if "healthcheck" not in each] == ["migrate"]
    assert [name for name, each in services.items() if "gemini0secret" in str(each)] == ["worker"]
    assert services["postgres"]["volumes"][0]["type"] == "volume"
    assert "container_name" not in services["worker"]
    assert "\nUSER 10001\n" in (ROOT / "Dockerfile").read_text().rpartition("FROM ")[2]


def test_its_commands_run_and_flower_shows_steps_but_no_text_or_secret(config, tmp_path, postgres):
    if reason := Redis.missing():
        pytest.skip(reason)
    services = json.loads(config(**SECRETS, STEPWARD_APP="tests.support.shop").stdout)["services"]
    database = postgres.create_database()
    with psycopg.connect(database, autocommit=True) as connection:
        connection.execute("CREATE ROLE stepward LOGIN SUPERUSER")
    script = conversation(call("get_invoice"), DONE)
    with (
        Redis(*services["redis"]["command"][1:]) as redis,
        Fleet(tmp_path, "unused", script, database_url=database) as fleet,
    ):
        serve, flower = two_ports()
        # What the containers' network would do.
        places = {
            "@postgres:5432/stepward": f"@{database.partition('@')[2]}",
            "@redis:6379": f"@127.0.0.1:{redis.port}",
            "0.0.0.0": "127.0.0.1",
        }
        ports = {"8000": serve, "5555": flower}
        del fleet.env["STEPWARD_DATABASE_URL"], fleet.env["STEPWARD_APP"]

        def local(word, swaps):
            old = next((old for old in swaps if old in word), None)
            return word.replace(old, swaps[old]) if old else word

        def start(name, command=None):
            program, *words = (local(word, places | ports) for word in command or services[name]["command"])
            env = {key: local(value, places) for key, value in services[name]["environment"].items()}
            return fleet.spawn(*{"stepward": ["-m", "stepward"], "python": []}[program], *words, env=env)

        assert start("migrate").wait(120) == 0, fleet.log()
        running = [start(name) for name in ("worker", "serve", "flower")]
        fleet.wait_for_worker(running[0])
        base = f"http://127.0.0.1:{flower}"
        until(lambda: get(base)[0] and get(f"http://127.0.0.1:{serve}/readyz")[0] == 200, 120, fleet.log)
        for name in ("worker", "serve", "flower"):
            assert start(name, services[name]["healthcheck"]["test"][1:]).wait(120) == 0, fleet.log()
        _, program, *words = services["redis"]["healthcheck"]["test"]
        if shutil.which(program):  # Valkey's has another name.
            command = [program, "-p", str(redis.port), *words]
            env = {"PATH": os.environ["PATH"]}
            assert subprocess.run(command, env=env, capture_output=True).returncode
            subprocess.run(command, env=env | services["redis"]["environment"], check=True)

        assert get(f"{base}/tasks")[0] == 401
        login = {"Authorization": f"Basic {base64.b64encode(b'ada:flower,secret').decode()}"}
        ticket = json.dumps(TICKET | {"message": "ticket0secret"})

        def steps():
            assert start("serve", ["stepward", "submit", "shop", ticket, "--wait"]).wait(120) == 0, (
                fleet.log()
            )
            tasks = [task for task in flower_tasks(base, **login) if task["state"] == "SUCCESS"]
            return {"shop.start", "shop.turn"} <= {task["name"] for task in tasks} and tasks

        def inspected():
            workers = json.loads(get(f"{base}/api/workers?refresh=1", **login)[1])
            return next((name for name, known in workers.items() if "conf" in known), None)

        worker = until(inspected, 90, fleet.log)
        paths = ["workers", f"worker/{quote(worker)}", "broker", "metrics", "api/tasks", "api/workers"]
        paths += [f"task/{task['uuid']}" for task in until(steps, 90, fleet.log)]
        pages = {path: get(f"{base}/{path}", **login) for path in paths}
        assert "live.shop" in pages["broker"][1]
        for path, (status, page) in pages.items():
            assert status == 200, path
            assert not any(secret in page for secret in ("0secret", "flower,secret", "acct_1")), path
        assert "0secret" not in fleet.log()
        assert start("worker", ["stepward", "doctor"]).wait(120) == 0, fleet.log()

        for process in running:
            process.terminate()
        assert [process.wait(60) for process in running] == [0, 0, 0], fleet.log()
