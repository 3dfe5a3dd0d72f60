"""Structured logs."""

from stepward.settings import Settings


def configure(settings: Settings) -> None:
    pass
