"""The review console."""

from fastapi import FastAPI

from stepward.producers.client import Client


def mount(app: FastAPI, client: Client) -> None:
    """Add the console's pages to the app that `stepward serve` runs."""
