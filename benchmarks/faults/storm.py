"""A steady load, with one seeded fault after another."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count

from benchmarks.faults.app import MODES
from benchmarks.faults.site import Site
from stepward import DatabaseUnavailable
from stepward.models.wakeups import Stream, Wakeup
from tests.support.waiting import until

FAULTS = (
    "kill_worker",
    "freeze_worker",
    "terminate_worker",
    "restart_redis",
    "wipe_redis",
    "freeze_redis",
    "duplicate_messages",
    "restart_postgres",
    "crash_postgres",
)


@dataclass
class Report:
    runs: int
    faults: Counter[str]
    broken: list[str]
    reviews: Counter[str]
    repeated_calls: int
    seconds: float


class Storm:
    def __init__(self, site: Site, seed: int, lease: float, workers: int = 2) -> None:
        self.site = site
        self.random = random.Random(seed)
        self.lease = lease
        self.workers = site.start_workers(workers)
        self.broken: list[str] = []
        self.numbers = count()

    def run(self, runs: int, faults: int) -> Report:
        """Each fault strikes once its share of the runs is on its way in."""
        started, site = time.monotonic(), self.site
        plan = [FAULTS[number % len(FAULTS)] for number in range(faults)]
        self.random.shuffle(plan)
        with ThreadPoolExecutor(1) as producer:
            for number, fault in enumerate(plan):
                share = runs * (number + 1) // faults - runs * number // faults
                submitted = producer.submit(self.submit, share)
                self.wait_until_busy()
                time.sleep(self.random.uniform(0, 0.4))
                getattr(self, fault)()
                submitted.result()
        reviews = site.finish(120 + runs / 20)
        self.prove_workers()
        marks = site.world.marks()
        repeated = sum(len(calls) - 1 for calls in marks.values())
        return Report(
            runs, Counter(plan), self.broken + site.audit(), reviews, repeated, time.monotonic() - started
        )

    def submit(self, runs: int) -> None:
        for _ in range(runs):
            number = next(self.numbers)
            while True:
                try:  # Some tickets share an account, so that their writes take turns.
                    self.site.submit(f"t{number}", mode=MODES[number % 3], account=f"a{number // 2}")
                    break
                except DatabaseUnavailable:
                    time.sleep(0.1)
            time.sleep(0.005)

    def wait_until_busy(self) -> None:
        """A fault that meets an idle fleet proves nothing."""
        calls = self.site.world.folder / "calls"
        calls.touch()
        before = calls.stat().st_size
        until(lambda: calls.stat().st_size > before + 400, 120, self.site.fleet.log)

    def prove_workers(self) -> None:
        """Every worker must still take work, without anyone's help."""
        site, since = self.site, time.time()
        for worker in self.workers:
            if worker.poll() is not None:
                self.broken.append(f"A worker exited by itself with {worker.returncode}")
        idle = {worker.pid for worker in self.workers if worker.poll() is None}
        while idle and time.time() < since + 60:
            self.submit(10)
            site.finish(120)
            idle -= {mark.pid for marks in site.world.marks().values() for mark in marks if mark.at > since}
        self.broken += ["A worker is alive and takes no work"] * len(idle)

    def replace_worker(self, *, kill: bool) -> None:
        worker = self.workers.pop(self.random.randrange(len(self.workers)))
        if worker.poll() is not None:
            self.broken.append(f"A worker exited by itself with {worker.returncode}")
        worker.kill() if kill else worker.terminate()
        self.workers += self.site.start_workers(1)
        if worker.wait(60) != 0 and not kill:
            self.broken.append(f"SIGTERM ended a worker with {worker.returncode}")

    def kill_worker(self) -> None:
        self.replace_worker(kill=True)

    def terminate_worker(self) -> None:
        self.replace_worker(kill=False)

    def freeze_worker(self) -> None:
        worker = self.random.choice(self.workers)
        self.site.freeze(worker)
        time.sleep(self.lease + self.random.uniform(1.5, 3))
        self.site.thaw(worker)

    def restart_redis(self) -> None:
        self.site.redis.kill()
        time.sleep(self.random.uniform(0, 3))
        self.site.redis.start()

    def wipe_redis(self) -> None:
        for _ in range(10):
            self.site.redis.wipe()
            time.sleep(0.05)

    def freeze_redis(self) -> None:
        self.site.redis.freeze()
        time.sleep(self.random.uniform(1, 4))
        self.site.redis.thaw()

    def duplicate_messages(self) -> None:
        stream = Stream("live", "storm", "", "default")
        for _ in range(5):
            recent = list(self.site.tickets)[-100:]
            self.site.client.backend.publish([Wakeup(run_id, stream, "turn") for run_id in recent * 2])
            time.sleep(0.1)

    def restart_postgres(self) -> None:
        self.site.postgres.restart()

    def crash_postgres(self) -> None:
        self.site.postgres.kill()
        time.sleep(self.random.uniform(0, self.lease / 2))
        self.site.postgres.start()
