"""The private servers that the other tests and the benchmarks stand on."""

import subprocess
import sys
from pathlib import Path

import psutil
import psycopg
import pytest
from redis import Redis as RedisClient

from tests.support.servers import Postgres, Redis, is_alive
from tests.support.waiting import until


def test_postgres_keeps_commits_through_a_crash_and_copies_templates(postgres):
    with Postgres(max_connections=17) as server:
        url = server.create_database()
        with psycopg.connect(url) as connection:
            connection.execute("CREATE TABLE kept AS SELECT 7")
        server.kill()
        with pytest.raises(psycopg.OperationalError):
            psycopg.connect(url)
        server.start()
        with psycopg.connect(server.create_database(template=url)) as connection:
            settings = "current_setting('fsync'), current_setting('max_connections')"
            assert connection.execute(f"SELECT *, {settings} FROM kept").fetchall() == [(7, "on", "17")]
        folder = server.folder
    assert not folder.exists()


def test_redis_freezes_thaws_wipes_and_restarts(redis):
    with Redis("--maxmemory", "9mb") as server, RedisClient.from_url(server.url) as client:
        assert client.config_get("maxmemory") == {"maxmemory": str(9 * 2**20)}
        client.set("key", 1)
        server.freeze()
        assert psutil.Process(server.pid).status() == psutil.STATUS_STOPPED
        server.thaw()
        assert client.get("key") == b"1"
        server.wipe()
        assert client.get("key") is None
        before = server.pid
        server.restart()
        assert client.info()["process_id"] == server.pid != before


OWNER = """
from tests.support.servers import Postgres, Redis
postgres, redis = Postgres(fsync=False).start(), Redis().start()
postgres.freeze()
print(postgres.folder, redis.folder, sep="\\n", flush=True)
input()
"""


def test_servers_do_not_outlive_a_killed_owner_even_when_frozen(postgres, redis):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", OWNER], cwd=Path(__file__).parents[1], **pipes) as owner:
        folders = [Path(owner.stdout.readline().strip()) for _ in range(2)]
        family = psutil.Process(owner.pid).children(recursive=True)
        assert len(family) > 4
        owner.kill()
    until(lambda: not any(map(is_alive, family)))
    assert not any(folder.exists() for folder in folders)
