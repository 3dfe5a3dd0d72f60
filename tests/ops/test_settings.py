"""A setting that is wrong stops the process, with its name and without its value."""

import pytest

from stepward.errors import ConfigurationError
from stepward.settings import Settings


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("DATABASE_URI", "postgresql://me:hunter2@db/x", "Did you mean STEPWARD_DATABASE_URL"),
        ("DAILY_UDS", "5", "Did you mean STEPWARD_DAILY_USD"),
        ("DATABASE_URL", "postgresql://me:a@hunter2@db/x", "%40"),
        ("BROKER_URL", "redis://:hunter2/a@cache:6379/0", "%2F"),
        ("BROKER_URL", "redis://:12?hunter2@cache:6379/0", "%3F"),
        ("BROKER_URL", "redis://:hunter2@cache:6379/zero", "Must be like"),
        ("LEASE_SECONDS", "inf", "STEPWARD_LEASE_SECONDS: .*finite"),
        ("PRICES", '{"m": {"input": 1}}', "STEPWARD_PRICES m output: Field required"),
        ("LIMITS", "{oops", "limits"),
    ],
)
@pytest.mark.parametrize("in_file", [False, True])
def test_a_bad_setting_is_refused(blank, monkeypatch, tmp_path, name, value, message, in_file):
    if in_file:
        (tmp_path / ".env").write_text(f"STEPWARD_{name}='{value}'\n")
    else:
        monkeypatch.setenv(f"STEPWARD_{name}", value)
    with pytest.raises(ConfigurationError, match=message) as refusal:
        Settings.load()
    assert "hunter2" not in str(refusal.value)


def test_what_is_only_unusual_is_accepted(blank, monkeypatch):
    kubernetes = ["PORT", "SERVICE_HOST", "FLOWER_PORT", "DATABASE_PORT", "BROKER_PORT"]
    values = dict.fromkeys([*kubernetes, "WEBHOOK_SECRET_OLD", "BILLING_BACKEND"], "x") | {
        "LOG_LEVEL": "DEBUG",
        "DATABASE_URL": "postgresql://me:a%40b@/x?host=/run/postgresql&application_name=a@b",
        "BROKER_URL": "rediss://me:a%2Fb@[::1]:6380/2?ssl_ca_certs=/etc/ca.pem",
    }
    for name, value in values.items():
        monkeypatch.setenv(f"STEPWARD_{name}", value)
    assert Settings.load().log_level == "debug"
