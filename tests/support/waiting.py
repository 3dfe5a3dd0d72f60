"""Waiting on a condition, never on a guess at how long it takes."""

import time


def until(condition, timeout=30, message=""):
    """Call `condition` until it gives something truthy, and return that. `message` may be a function."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        if time.monotonic() >= deadline:
            what = (message() if callable(message) else message) or getattr(condition, "__qualname__", "")
            raise AssertionError(f"Still waiting after {timeout} s: {what} (last value: {value!r})")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value
