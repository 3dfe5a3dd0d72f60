"""The outside world: a folder in which every model call, read and write leaves a mark."""

import os
import time
import uuid
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple


class Mark(NamedTuple):
    at: float
    pid: int
    nonce: str


class World:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def mark(self, ticket: str, what: str, pid: int | None = None) -> str:
        """Returns a nonce for the call's result, by which the trace shows which call it kept."""
        nonce = f"n{uuid.uuid4().hex[:8]}"
        with (self.folder / "calls").open("a") as calls:
            calls.write(f"{ticket} {what} {time.time()} {pid or os.getpid()} {nonce}\n")
        return nonce

    def marks(self) -> defaultdict[tuple[str, str], list[Mark]]:
        found = defaultdict(list)
        path = self.folder / "calls"
        for line in path.read_text().split("\n")[:-1] if path.exists() else ():
            ticket, what, at, pid, nonce = line.split()
            found[ticket, what].append(Mark(float(at), int(pid), nonce))
        return found

    def pay(self, ticket: str, key: str | None = None) -> None:
        """Like a payment provider: only a repeated key keeps a second call from paying again."""
        payments = self.folder / "payments" / ticket
        payments.mkdir(parents=True, exist_ok=True)
        (payments / (key or uuid.uuid4().hex)).touch()

    def payments(self, ticket: str) -> int:
        return len(list((self.folder / "payments" / ticket).glob("*")))

    def hold(self, ticket: str) -> None:
        """Stop the first call that comes here until `release`."""
        try:
            (self.folder / f"held.{ticket}").touch(exist_ok=False)
        except FileExistsError:
            return
        while not (self.folder / f"released.{ticket}").exists():
            time.sleep(0.02)

    def is_held(self, ticket: str) -> bool:
        return (self.folder / f"held.{ticket}").exists()

    def release(self, ticket: str) -> None:
        (self.folder / f"released.{ticket}").touch()
