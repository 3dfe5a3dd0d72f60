import pytest


@pytest.fixture(autouse=True)
def sample_data(tmp_path, monkeypatch):
    """Each test has sample files of its own."""
    monkeypatch.setenv("STEPWARD_HOME", str(tmp_path / "samples"))
    monkeypatch.setenv("STEPWARD_BILLING_BACKEND", "sample")
