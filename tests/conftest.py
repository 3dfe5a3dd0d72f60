"""Fixtures for every test. Servers are shared within one pytest process: to kill one, start your own."""

import os
import signal
from pathlib import Path

import pytest

from tests.support.servers import Postgres, Redis


def pytest_configure():
    # Started with `&` or nohup, the children would inherit "ignore". A handler is not inherited.
    for number in (signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def serve(server):
    if reason := server.missing():
        pytest.skip(reason)
    with server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    # Without fsync a commit still survives any crash but the machine's.
    yield from serve(Postgres(fsync=False))


@pytest.fixture(scope="session")
def redis():
    yield from serve(Redis())


@pytest.fixture(params=["sqlite", "postgres"])
def servers(request):
    """Keywords for `Fleet`, once for the embedded default and once for production."""
    if request.param == "sqlite":
        return {}
    return {name: request.getfixturevalue(name) for name in ("postgres", "redis")}


@pytest.fixture(scope="session")
def test_data():
    folder = os.environ.get("STEPWARD_TEST_DATA")
    if not folder:
        pytest.skip("Set STEPWARD_TEST_DATA to the folder of recorded replies and public messages.")
    if not Path(folder).is_dir():
        pytest.fail(f"STEPWARD_TEST_DATA names {folder}, which is not a folder.")
    return Path(folder).resolve()


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("STEPWARD_TEST_NO_SKIPS") != "1" or hasattr(session.config, "workerinput"):
        return
    if skipped := reporter.stats.get("skipped"):
        reporter.write_line(f"\n{len(skipped)} skipped, and STEPWARD_TEST_NO_SKIPS=1 allows none.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
