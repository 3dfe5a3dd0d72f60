"""What log lines carry, and what they never do."""

import asyncio
import json
import logging
import subprocess
import sys

import pytest

from stepward import logs, read
from stepward.settings import Settings
from stepward.testing import Harness, answer, call
from stepward.workers import telemetry
from tests.support.docs import examples
from tests.support.shop import DONE, TICKET, shop

PARENT = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"


@pytest.fixture
def configured(capsys):
    """Configures logging, and gives a function that reads the lines so far."""
    root = logging.getLogger()
    handlers, levels = (
        root.handlers[:],
        {name: logging.getLogger(name).level for name in ("", *logs._LIBRARIES)},
    )
    root.handlers.clear()

    def configure(**settings):
        logs.configure(Settings.isolated(**settings))
        return lambda: capsys.readouterr().err.splitlines()

    yield configure
    root.handlers[:] = handlers
    logging.captureWarnings(False)
    for name, level in levels.items():
        logging.getLogger(name).setLevel(level)


@pytest.mark.parametrize("level", ["info", "debug"])
def test_a_line_when_a_run_needs_a_person_and_when_it_ends(configured, level):
    written = configured(log_level=level)
    script = [call("get_invoice"), call("escalate", reason="SECRET"), answer(text="SECRET")]
    with Harness(shop(), script) as harness:
        telemetry.attach(harness.worker.engine)
        with logs.origin(request_id="req-81"):
            harness.last = harness.client.submit(
                "shop", {"account_id": "SECRET", "message": "SECRET"}, key="SECRET"
            )
        run = harness.resume()
        harness.reviews.send_back(harness.review.id, by="ada", guidance="SECRET")
        harness.resume()
    lines = written()
    assert "SECRET" not in "".join(lines)
    events = [json.loads(line) for line in lines]
    told = [event for event in events if event["level"] == "info"]
    assert [(e["event"], e["status"], e["run_id"], e["request_id"]) for e in told] == [
        ("Run needs a person", "in_review", run.id, "req-81"),
        ("Run ended", "completed", run.id, "req-81"),
    ]
    assert (len(events) > 2) == (level == "debug")
    assert told[0].keys() == json.loads(examples("docs/observability.md", "json")[0]).keys()


def test_a_tool_that_raises_is_a_warning_even_if_its_run_completes(configured):
    @read
    def get_plan() -> str:
        """Return the plan."""
        raise KeyError("SECRET")

    written = configured(log_level="warning")
    with Harness(shop(get_plan), [call("get_plan"), DONE]) as harness:
        telemetry.attach(harness.worker.engine)
        run = harness.run(TICKET)
    (line,) = written()
    assert (json.loads(line)["tool"], json.loads(line)["run_id"]) == ("get_plan", run.id)
    assert run.status == "completed" and "SECRET" not in line


def test_a_tools_own_lines_carry_the_runs_ids(configured):
    @read
    def in_a_thread() -> None:
        """Log."""
        logging.getLogger("shop.tools").info("Looking")

    @read
    async def on_a_loop() -> None:
        """Log."""
        logging.getLogger("shop.tools").info("Looking")

    lines = configured()
    with Harness(shop(in_a_thread, on_a_loop), [call("in_a_thread"), call("on_a_loop"), DONE] * 2) as harness:
        wanted = []
        for request_id in ("req-81", None):
            with logs.origin(request_id=request_id):
                wanted += [(harness.client.submit("shop", TICKET).id, request_id)] * 2
            harness.work()
    events = [event for event in map(json.loads, lines()) if event["logger"] == "shop.tools"]
    assert [(event["run_id"], event.get("request_id")) for event in events] == wanted


def test_no_library_and_no_exception_gets_text_into_the_log(configured):
    written, secret = configured(log_level="debug"), "SECRET"
    error = ValueError(secret)
    logging.getLogger("celery.app.trace").info("Task succeeded")
    logging.getLogger("httpx").debug("Sent a body")
    logging.getLogger("google_genai.models").warning(f"Cannot read {secret}")
    logging.getLogger("uvicorn.error").error(
        "Bad request: %s", secret, exc_info=error, extra={"body": secret}
    )
    logging.getLogger("shop.tools").error("The ledger said %s", error)
    logging.getLogger("shop.tools").error(error)
    logging.getLogger("shop.tools").exception("Lookup %d failed", 3, exc_info=error)
    logging.getLogger("py.warnings").warning("%s", f"main.py:4: UserWarning: input_value={secret}")
    loop = asyncio.new_event_loop()
    loop.call_exception_handler({"message": "Lost", "exception": error, "future": secret})
    loop.close()
    lines = written()
    assert secret not in "".join(lines)
    events = [json.loads(line) for line in lines]
    assert [event["event"] for event in events[1:6]] == [
        "Bad request: %s",
        "The ledger said ValueError",
        "ValueError",
        "Lookup 3 failed",
        "main.py:4: UserWarning",
    ]
    assert (len(events), events[1]["error"]) == (7, "ValueError")


def test_text_is_one_line_without_terminal_codes(configured):
    written = configured(log_format="text")
    with logs.origin(request_id="req-81"):
        logging.getLogger("stepward.api").info("One\n\x1b[2JTwo", extra={"tenant": "a\nb"})
    (line,) = written()
    assert "One\\n\\x1b[2JTwo" in line and "request_id=req-81" in line


def test_a_malformed_origin_is_ignored():
    with logs.origin(request_id="req-81", traceparent=PARENT):
        for request_id, traceparent in (("a\nb", "nonsense"), ("x" * 201, f"00-{'0' * 32}{PARENT[35:]}")):
            with logs.origin(request_id=request_id, traceparent=traceparent):
                assert logs.current_origin() == {"request_id": "req-81", "traceparent": PARENT}
    assert logs.current_origin() == {}


def test_unused_libraries_are_not_imported():
    code = """import sys, stepward.producers.client
assert not {"structlog", "opentelemetry"} & sys.modules.keys()
import stepward.workers.service
assert "opentelemetry.sdk" not in sys.modules"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
