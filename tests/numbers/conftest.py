import shlex

import pytest
from typer.testing import CliRunner

from stepward.cli import build, common


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    """Keywords for `Harness`, once for each database."""
    if request.param == "sqlite":
        return {}
    return {"database_url": request.getfixturevalue("postgres").create_database()}


@pytest.fixture
def cli(monkeypatch):
    """Runs a command line in this process, with the given client."""
    app = build()  # Before the patch, or a command imported under it would keep this test's client.

    def run(client, line, code=0):
        monkeypatch.setattr(common, "connect", lambda tenant=None: client.for_tenant(tenant))
        result = CliRunner().invoke(app, shlex.split(line), env={"COLUMNS": "120"}, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.output

    return run
