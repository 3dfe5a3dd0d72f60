"""The benchmark's instruments. The comparison itself is run by `python -m benchmarks.compare`."""

import asyncio
import subprocess
import sys

import pytest

from benchmarks import flow, meters
from benchmarks.compare import summarise
from benchmarks.systems.agent import Agent, WireAgent
from benchmarks.systems.base import Setup
from benchmarks.trial import check, stand_in


@pytest.mark.parametrize("kind", [Agent, WireAgent])
def test_the_stand_in_leads_either_kind_of_request_through_a_long_flow(kind):
    async def run(url):
        agent = kind(Setup("", None, url, 1, 1, flow.Shape(steps=4, tools=6), False))
        contents, called = [agent.opening(flow.ticket(7))], []
        async with agent.session:
            while calls := agent.calls(content := await agent.generate(contents)):
                contents += [content, {"role": "user", "parts": [agent.run_tool(call) for call in calls]}]
                called += [call["name"] for call in calls]
        return called, agent.answer(content)

    with stand_in(0, steps=4) as url:
        called, output = asyncio.run(run(url))
    assert called == ["get_invoice", "get_payment_status", "get_ledger_entry", "get_ledger_entry"]
    check([flow.ticket(7)], [output])
    with pytest.raises(RuntimeError, match="Wrong answer for acct_0000008"):
        check([flow.ticket(8)], [output])


def test_cpu_time_includes_children_that_have_ended():
    burn = "import time\nwhile time.process_time() < 0.2: pass"
    parent = (
        f"import subprocess, sys; subprocess.run([sys.executable, '-c', {burn!r}]); print(); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-u", "-c", parent], **pipes) as process:
        process.stdout.readline()
        assert meters.cpu_seconds([process.pid]) >= 0.18


def test_ratios_are_taken_within_a_round_and_above_one_means_better():
    def rounds(*rates):
        return [{"flows_per_s": rate, "cpu_ms": 1200 / rate} for rate in rates]

    summary = summarise({"first": rounds(100, 300, 60), "other": rounds(50, 75, 60)})
    ratio = {"median": 2, "least": 1, "most": 4}
    assert summary["ratios"] == {"other": {"flows_per_s": ratio, "cpu_ms": ratio}}
    assert summary["medians"]["first"]["flows_per_s"] == 100
