"""A server on a thread, shared by tests that each have a tenant of their own."""

import threading
import uuid
from contextlib import contextmanager

import httpx
import pytest

from stepward.producers.api import server


@contextmanager
def serving(app, client):
    running = server.Server(app, client)
    with server.listen("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=running.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield url
        finally:
            running.should_exit = True
            thread.join()


@contextmanager
def connected(url, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    with httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False, verify=False) as http:
        yield http


@pytest.fixture
def tenant():
    return f"t-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def client(site, tenant):
    return site.client.for_tenant(tenant)
