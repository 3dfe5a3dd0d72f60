"""The Celery side. `celery -A stepward.workers` finds `app` here."""

import os
from typing import Any


def __getattr__(name: str) -> Any:
    if name != "app":
        raise AttributeError(f"module 'stepward.workers' has no attribute {name!r}")
    from dotenv import load_dotenv

    from stepward.settings import Settings
    from stepward.workers.celery_app import create

    load_dotenv(".env")
    # Left alone, Flower offers its controls on every interface, with no login.
    os.environ.setdefault("FLOWER_ADDRESS", "127.0.0.1")
    os.environ.setdefault("FLOWER_READ_ONLY", "true")
    return globals().setdefault("app", create(Settings.load()))
