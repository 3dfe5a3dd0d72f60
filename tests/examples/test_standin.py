import shlex
import signal
import subprocess
import sys

import httpx
from pydantic import BaseModel

from stepward import Contract, Flow
from stepward.cli.processes import free_port
from stepward.examples.standin import script
from stepward.testing import Harness, OfflineGemini
from tests.examples import real_gemini


class Note(BaseModel):
    facts: str


def test_a_flow_that_is_no_example_goes_to_a_person():
    with Harness(Flow(Contract("notes", input=Note, output=Note), prompt="Sum up."), script) as harness:
        outcome = harness.run({"facts": "None."})
    assert (outcome.status, outcome.message) == ("in_review", "The stand-in has no rule for this.")


def test_it_passes_the_test_that_is_meant_for_gemini(monkeypatch):
    with OfflineGemini(script) as gemini:
        for name, value in (gemini.env | {"GEMINI_API_KEY": "dummy"}).items():
            monkeypatch.setenv(name, value)
        for name in real_gemini.CASES:
            real_gemini.test_gemini_runs(name)


def test_it_serves_on_its_own_and_prints_the_variables():
    port = free_port(0)
    command = [sys.executable, "-m", "stepward.examples.standin", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert "not Gemini" in server.stdout.readline()
            assert shlex.split(server.stdout.readline()) == [
                "export",
                f"GOOGLE_GEMINI_BASE_URL=http://127.0.0.1:{port}",
            ]
            assert "offline Gemini" in httpx.get(f"http://127.0.0.1:{port}", trust_env=False, timeout=60).text
            server.send_signal(signal.SIGINT)
            assert server.wait(60) == 0
        finally:
            server.kill()
