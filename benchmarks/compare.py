"""Run the systems in alternating rounds, check every answer, and print medians and ratios.

A machine's speed drifts, so compare figures within one run only.
"""

import argparse
import json
import multiprocessing
import os
import platform
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from importlib.metadata import distributions
from statistics import median

from rich.console import Console
from rich.table import Table

from benchmarks import trial
from benchmarks.flow import Json, Shape
from benchmarks.systems import SYSTEMS
from benchmarks.trial import SCENARIOS, Figures, Plan

HEADINGS = {
    "flows_per_s": "Flows/s",
    "cpu_ms": "CPU-ms/flow",
    "workers_cpu_ms": "  workers",
    "producer_cpu_ms": "  producer",
    "database_cpu_ms": "  database",
    "broker_cpu_ms": "  broker",
    "worker_mb": "Worker MB at the end",
    "model_calls": "Model calls/flow",
    "p50_ms": "p50, ms",
    "p90_ms": "p90, ms",
    "idle_core_percent": "Idle, % of a core",
    "stored_kb": "kB/flow",
}
MORE_IS_BETTER = {"flows_per_s": True, "cpu_ms": False, "p50_ms": False, "stored_kb": False}
PACKAGES = {"stepward", "celery", "dbos", "langgraph", "google-genai"}


def measure(names: list[str], plan: Plan, rounds: int) -> dict[str, list[Figures]]:
    results: dict[str, list[Figures]] = {name: [] for name in names}
    for number in range(rounds):
        for name in reversed(names) if number % 2 else names:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                figures = process.submit(trial.run, name, plan).result()
            results[name].append(figures)
            brief = ", ".join(
                f"{figures[key]:.1f} {HEADINGS[key]}" for key in MORE_IS_BETTER if key in figures
            )
            print(f"{plan.scenario} {number + 1}/{rounds} {name}: {brief}", file=sys.stderr)
    return results


def summarise(results: dict[str, list[Figures]]) -> Json:
    """A ratio says how many times better the first system is. It is taken within each round."""
    first, *others = results
    ratios: Json = {other: {} for other in others}
    for other in others:
        for key, more_is_better in MORE_IS_BETTER.items():
            if key in results[first][0]:
                top, bottom = (first, other) if more_is_better else (other, first)
                each = [a[key] / b[key] for a, b in zip(results[top], results[bottom], strict=True) if b[key]]
                if each:
                    ratios[other][key] = {"median": median(each), "least": min(each), "most": max(each)}
    medians = {
        name: {key: median(f[key] for f in rounds) for key in rounds[0]} for name, rounds in results.items()
    }
    return {"medians": medians, "ratios": ratios, "rounds": results}


def show(plan: Plan, summary: Json) -> None:
    medians = summary["medians"]
    first = next(iter(medians))
    table = Table("", box=None)
    for name in medians:
        table.add_column(name, justify="right")
    for key, heading in HEADINGS.items():
        if any(key in figures for figures in medians.values()):
            table.add_row(heading, *(f"{each[key]:.1f}" if key in each else "-" for each in medians.values()))
    console = Console(highlight=False)
    size = f"{plan.flows} flows, {plan.workers} workers, median of {len(summary['rounds'][first])}"
    console.print(f"\n[bold]{SCENARIOS[plan.scenario].title}[/] ({size})", table)
    if summary["ratios"]:
        console.print(f"\nHow many times better {first} is (range over the rounds):")
    for other, ratios in summary["ratios"].items():
        cells = (
            f"{HEADINGS[key]} {ratio['median']:.2f} ({ratio['least']:.2f}-{ratio['most']:.2f})"
            for key, ratio in ratios.items()
        )
        console.print(f"  than {other}: {', '.join(cells)}")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    add = parser.add_argument
    add("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS), help="ratios are the first's")
    add("--scenario", nargs="+", choices=SCENARIOS, default=["instant"])
    add("--flows", type=positive, help="in each round (default: the scenario's)")
    add("--rounds", type=positive, default=3)
    add("--warm-up", type=positive, default=300, help="unmeasured flows before each round")
    add("--workers", type=positive, default=2, help="processes")
    add("--concurrency", type=positive, help="for each worker (default: the system's; all flows when slow)")
    add("--steps", type=positive, default=2, help="tool calls in a flow, 2 or more")
    add("--tools", type=positive, default=2, help="tools declared")
    add("--timeout", type=positive, default=600, help="seconds for one system's round")
    add("--json", action="store_true", help="print every round's figures as JSON")
    options = parser.parse_args()
    if options.steps < 2:
        parser.error("--steps must be 2 or more")
    return options


def main() -> None:
    options = parse()
    report: Json = {
        "machine": {
            "cores": os.cpu_count(),
            "platform": platform.platform(),
            "python": platform.python_version(),
        },
        "versions": {each.name: each.version for each in distributions() if each.name in PACKAGES},
        "scenarios": {},
    }
    for scenario in options.scenario:
        plan = Plan(
            scenario=scenario,
            flows=options.flows or SCENARIOS[scenario].flows,
            warm_up=options.warm_up,
            workers=options.workers,
            concurrency=options.concurrency,
            shape=Shape(options.steps, options.tools),
            timeout=options.timeout,
        )
        summary = summarise(measure(list(dict.fromkeys(options.systems)), plan, options.rounds))
        report["scenarios"][scenario] = {"plan": asdict(plan), **summary}
        if not options.json:
            show(plan, summary)
    if options.json:
        print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
