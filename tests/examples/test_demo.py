import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx
import psutil

from stepward.cli.demo import TICKETS
from stepward.examples.standin import script
from stepward.testing import OfflineGemini, fault
from tests.support.stripe_server import API_KEY, StripeServer
from tests.support.waiting import until


@contextmanager
def demo(folder, *arguments, env):
    """Yields the process and a reader of its output, then checks that it has left nothing behind."""
    scratch, log = folder / "tmp", folder / "demo.log"
    scratch.mkdir()
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith(("GOOGLE_", "GEMINI_"))
    }
    with log.open("wb") as output:
        process = psutil.Popen(
            [sys.executable, "-m", "stepward", "demo", *arguments],
            cwd=folder,
            env=inherited | env | {"TMPDIR": str(scratch), "COLUMNS": "200"},
            stdout=output,
            stderr=subprocess.STDOUT,
        )
    family = {process}

    def said():
        with suppress(psutil.NoSuchProcess):
            family.update(process.children(recursive=True))
        return log.read_text()

    try:
        yield process, said
        assert len(family) > 2
        assert [each for each in family if each.is_running() and each.status() != psutil.STATUS_ZOMBIE] == []
        assert list(scratch.iterdir()) == []
    finally:
        for each in family:
            with suppress(psutil.NoSuchProcess):
                each.kill()


def ended(process, said):
    until(lambda: said() is not None and process.poll() is not None, 150, said)
    return process.returncode


def test_without_a_key_it_serves_a_queue_and_ignores_what_is_configured(tmp_path):
    stripe = StripeServer()
    (tmp_path / ".env").write_text(
        f"STEPWARD_DATABASE_URL=sqlite:///{tmp_path}/real.db\nSTEPWARD_WEBHOOK_URL={stripe.url}/hook\n"
        "STEPWARD_WEBHOOK_SECRET=whsec_MDEyMzQ1Njc4OTAxMjM0NTY3ODkwMTIz\n"
    )
    env = {"STEPWARD_BILLING_BACKEND": "stripe", "STRIPE_API_KEY": API_KEY, "STRIPE_API_BASE": stripe.url}
    with demo(tmp_path, "--serve", "--port", str(stripe.http.server_port), env=env) as (process, said):
        until(lambda: "Ctrl-C" in said() or process.poll() is not None, 150, said)
        assert "stand-in, not Gemini" in said()
        statuses = re.findall(r"^\d+ +(completed|in_review|blocked) ", said(), re.M)
        assert sorted(statuses) == ["blocked"] + ["completed"] * 6 + ["in_review"] * 6
        address = re.search(r"(http://127.0.0.1:\d+)/sign-in\?code=\S+", said())[1]
        assert httpx.get(f"{address}/v1/reviews", trust_env=False, timeout=60).status_code == 401
        process.send_signal(signal.SIGINT)
        assert ended(process, said) == 0, said()
    stripe.close()
    assert re.search(r"finance +Approve issue_refund of 2400.00 USD", said())
    assert "6 answered, 6 with a person, 1 refused" in said()
    assert stripe.requests == []
    assert sorted(path.name for path in tmp_path.iterdir()) == [".env", "demo.log", "tmp"]


def test_with_a_key_it_uses_it_and_cleans_up_when_the_terminal_closes(tmp_path):
    with OfflineGemini(lambda request: script(request).after(600)) as gemini:
        env = gemini.env | {"GEMINI_API_KEY": "dummy"}
        with demo(tmp_path, env=env) as (process, said):
            until(lambda: said() and len(gemini.requests) >= len(TICKETS) - 1, 150, said)
            process.send_signal(signal.SIGHUP)
            assert ended(process, said) != 0
    assert "Gemini, with the key in GEMINI_API_KEY" in said()
    assert "Traceback" not in said()
    assert gemini.requests[0].headers["x-goog-api-key"] == "dummy"


def test_a_bad_key_is_said_at_once(tmp_path):
    with (
        OfflineGemini(lambda request: fault(400, reason="API_KEY_INVALID")) as gemini,
        demo(tmp_path, env=gemini.env | {"GEMINI_API_KEY": "dummy"}) as (process, said),
    ):
        assert ended(process, said) == 1
    assert "key" in said().partition("Error:")[2] and "Outcomes" not in said()
