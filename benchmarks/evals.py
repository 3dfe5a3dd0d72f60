"""What an eval costs beside the model's own time: `python -m benchmarks.evals --sizes 50 500`."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from stepward import Client
from stepward.evals import evaluate
from stepward.models.migrations import migrate
from stepward.testing import OfflineGemini, answer, call, conversation
from tests.support.shop import flow

ROOT = Path(__file__).parents[1]


def write_set(path, size):
    cases = [
        {
            "name": f"case {number}",
            "input": {"account_id": f"acct_{number}", "message": "Is my invoice paid?"},
            "tools": {"get_invoice": {"returns": {"id": f"in_{number}", "cents": number}}},
            "model": [{"call": "get_invoice"}, {"answer": {"text": "It is paid."}}],
            "expect": {"called": ["get_invoice"], "max_words": 20, "forbidden": ["refund"]},
        }
        for number in range(size)
    ]
    path.write_text(yaml.safe_dump(cases))


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def measure(folder, size, client, latency, concurrency):
    path = folder / f"{size}.yaml"
    write_set(path, size)
    command = [sys.executable, "-m", "stepward", "eval", str(path), "tests.support.shop"]
    return {
        "Python": seconds(lambda: evaluate(flow, path).require()),
        "stored": seconds(lambda: evaluate(flow, path, client=client).require()),
        "command": seconds(lambda: subprocess.run(command, cwd=ROOT, check=True, capture_output=True)),
        "slow model": seconds(lambda: evaluate(flow, path, live=True, concurrency=concurrency).require()),
        "its floor": 2 * latency * max(1, size / concurrency),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[50, 500])
    parser.add_argument("--latency", type=float, default=0.1, help="seconds for each call of the slow model")
    parser.add_argument("--concurrency", type=int, default=16)
    options = parser.parse_args()
    turns = (turn.after(options.latency) for turn in (call("get_invoice"), answer(text="It is paid.")))
    with tempfile.TemporaryDirectory() as folder, OfflineGemini(conversation(*turns), record=False) as gemini:
        os.environ.update(gemini.env, STEPWARD_HOME=folder, STEPWARD_DATABASE_URL=f"sqlite:///{folder}/b.db")
        with Client() as client:
            migrate(client.backend.database)
            for size in options.sizes:
                times = measure(Path(folder), size, client, options.latency, options.concurrency)
                print(f"{size:>5} cases  " + "  ".join(f"{name} {t:.2f} s" for name, t in times.items()))


if __name__ == "__main__":
    main()
