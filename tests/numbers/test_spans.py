"""Spans, as a loopback OTLP collector receives them."""

import json
import os
from collections import Counter

import pytest
from opentelemetry.sdk.trace import TracerProvider

from stepward import Approval, Context, Contract, Flow, read
from stepward.testing import Harness, answer, call, conversation, fault
from stepward.workers import telemetry
from tests.support.collector import Collector
from tests.support.shop import DONE, TICKET, Reply, Ticket, refund_tool, shop
from tests.support.waiting import until

SECRET = {"account_id": "acct_SECRET", "message": "My SECRET problem."}


@pytest.fixture
def collector(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with Collector() as collector:
        for name, value in collector.env.items():
            monkeypatch.setenv(name, value)
        yield collector


def traced(*arguments, **settings):
    harness = Harness(*arguments, **settings)
    telemetry.attach(harness.worker.engine)
    return harness


def received(collector, runs=1):
    """A run's own span is sent after those of its calls."""
    until(lambda: sum(span.name.startswith("invoke_agent") for span in collector.spans) >= runs)
    return collector.spans


def test_one_trace_across_workers_and_a_review_linked_to_the_callers(collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-key=dummy")
    flow = shop(refund_tool([], approval=Approval()), version="v1")
    with traced(flow, conversation(call("get_invoice"), call("refund", cents=100), DONE)) as harness:
        with TracerProvider(shutdown_on_exit=False).get_tracer("app").start_as_current_span("POST") as caller:
            harness.run(TICKET)
        first = received(collector)[-1]
        harness.deploy(flow)
        telemetry.attach(harness.worker.engine)
        harness.reviews.approve(harness.review.id, by="ada")
        outcome = harness.resume()
    spans = received(collector, 2)
    second, model = spans[-1], f"generate_content {flow.model}"
    assert [(span.name, span.parent) for span in spans] == [
        (model, first.id),
        ("execute_tool get_invoice", first.id),
        (model, first.id),
        ("invoke_agent shop", ""),
        ("execute_tool refund", second.id),
        (model, second.id),
        ("invoke_agent shop", first.id),
    ]
    assert len({span.trace for span in spans}) == 1 and len({span.id for span in spans}) == 7
    context = caller.get_span_context()
    assert first.links == [(f"{context.trace_id:032x}", f"{context.span_id:016x}")]
    assert [span.attributes["stepward.status"] for span in (first, second)] == ["in_review", "completed"]
    used = [
        span.attributes.get(f"gen_ai.usage.{way}_tokens", 0) for span in spans for way in ("input", "output")
    ]
    assert sum(used) == outcome.tokens
    assert all(span.start <= span.end and span.attributes["stepward.run.id"] == outcome.id for span in spans)
    assert spans[0].attributes["gen_ai.provider.name"] == "gcp.gemini"
    assert (first.resource["service.name"], collector.headers["x-key"]) == ("stepward", "dummy")


@pytest.mark.parametrize("content", [False, True])
def test_content_is_sent_only_when_asked_for(collector, content):
    @read
    def search(ctx: Context[Ticket], query: str) -> str:
        """Search."""
        raise LookupError(ctx.input.message)

    script = [fault(503, "SECRET"), call("search", query="SECRET"), call("SECRET"), call("get_invoice")]
    with traced(shop(search), [*script, answer(text="SECRET")], span_content=content) as harness:
        harness.run(SECRET)
        assert harness.advance(600).status == "completed"
        spans = received(collector)
    assert (b"SECRET" in b"".join(collector.bodies)) == content
    assert [span.name.split()[0] for span in spans if span.failed] == ["wait", "execute_tool"]
    if content:
        asked = [json.loads(s.attributes["gen_ai.input.messages"]) for s in spans if "generate" in s.name]
        assert [len(messages) for messages in asked] == [1, 3, 5, 7]
        assert asked[-1][-1]["parts"][0]["response"] == {"id": "in_acct_SECRET", "cents": 5000}


def test_a_child_run_is_in_its_parents_trace(collector):
    child = Flow(
        Contract("expert", input=Ticket, output=Reply), prompt="Know.", description="Ask the expert."
    )
    with traced(shop(child), [call("expert", **TICKET), DONE, DONE]) as harness:
        assert harness.run(TICKET).status == "completed"
        spans = {span.name: span for span in received(collector, 2)}
    below, above = spans["invoke_agent expert"], spans["invoke_agent shop"]
    assert (below.trace, below.parent, above.parent) == (above.trace, above.id, "")


def test_a_run_is_sampled_whole_and_closing_flushes(collector, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.5")
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "600000")
    with traced(shop(), conversation(call("get_invoice"), DONE)) as harness:
        harness.client.submit_many("shop", [TICKET] * 40)
        harness.work()
    sizes = Counter(span.trace for span in received(collector))
    assert set(sizes.values()) == {4} and len(sizes) < 40


@pytest.mark.parametrize(
    "setting", ["OTEL_EXPORTER_OTLP_ENDPOINT=", "OTEL_SDK_DISABLED=true", "OTEL_TRACES_EXPORTER=none"]
)
def test_nothing_is_attached_when_spans_are_off(collector, monkeypatch, setting):
    monkeypatch.setenv(*setting.split("="))
    with Harness(shop()) as harness:
        before = list(harness.worker.engine.on_close)
        telemetry.attach(harness.worker.engine)
        assert harness.worker.engine.on_close == before


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("OTEL_TRACES_EXPORTER=absent", "absent is not installed"),
        ("OTEL_BSP_MAX_QUEUE_SIZE=1", "max_queue_size"),
    ],
)
def test_a_bad_setting_is_reported_and_runs_go_on(collector, monkeypatch, caplog, setting, said):
    monkeypatch.setenv(*setting.split("="))
    with traced(shop(), [DONE]) as harness:
        assert harness.run(TICKET).status == "completed"
    assert said in caplog.text
