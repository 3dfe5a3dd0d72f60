"""The Celery side. `celery -A stepward.workers` finds `app` here."""

from typing import Any


def __getattr__(name: str) -> Any:
    if name != "app":
        raise AttributeError(f"module 'stepward.workers' has no attribute {name!r}")
    from stepward.settings import Settings
    from stepward.workers.celery_app import create

    return globals().setdefault("app", create(Settings.load()))
