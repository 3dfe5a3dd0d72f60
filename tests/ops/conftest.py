import os

import pytest
from typer.testing import CliRunner

from stepward import Client
from stepward.cli import build


@pytest.fixture
def blank(monkeypatch, tmp_path):
    """An empty folder, and no settings or credentials."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(("STEPWARD_", "GOOGLE_", "GEMINI_")):
            monkeypatch.delenv(name)


@pytest.fixture
def cli(blank):
    """Runs a command in this process. Stepward's own errors are raised."""
    app = build()

    def run(*arguments, status=0, columns=None, **options):
        env = {"COLUMNS": columns and str(columns)}
        result = CliRunner().invoke(app, arguments, catch_exceptions=False, env=env, **options)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def use(monkeypatch, blank):
    """Points commands at a harness."""

    def point(harness):
        monkeypatch.setattr("stepward.producers.client.Client", lambda tenant: Borrowed(harness, tenant))
        return harness

    return point


class Borrowed(Client):
    def __init__(self, harness, tenant):
        self.backend = harness.client.backend.for_tenant(tenant)

    def close(self):
        pass
