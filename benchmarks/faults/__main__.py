"""Check the guarantees on real processes at default settings, and print the figures."""

import argparse
import sys

from benchmarks import fairness
from benchmarks.faults import timings
from benchmarks.faults.site import Site
from benchmarks.faults.storm import Storm
from stepward.settings import Settings

PARTS = ["storm", "timings", "fairness"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faults", description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--faults", type=int, default=108)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    if "storm" in options.parts:
        with Site(latency=0.2) as site:
            storm = Storm(site, options.seed, Settings.isolated().lease_seconds)
            report = storm.run(options.runs, options.faults)
        print(f"{report.runs} runs and {report.faults.total()} faults in {report.seconds:.0f} s")
        print(f"Faults: {dict(report.faults)}")
        print(f"Calls in flight that were made again: {report.repeated_calls}")
        print(f"Sent to a reviewer: {dict(report.reviews)}")
        print(f"Broken promises: {len(report.broken)}", *report.broken[:20], sep="\n  ")
        if report.broken:
            sys.exit(1)
    if "timings" in options.parts:
        for what, seconds in timings.measure():
            print(f"{seconds:6.1f} s  {what}")
    if "fairness" in options.parts:
        fairness.measure()


main()
