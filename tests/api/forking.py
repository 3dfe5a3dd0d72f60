"""A server that uses its client, forks, and closes its own copy. Run apart from pytest and its threads."""

import os

from stepward import Client
from tests.support.shop import SHOP, TICKET

client = Client()


def submit(key):
    assert client.submit(SHOP, TICKET, key=key).wait(0.01).status == "queued"


submit("before")
(started, say_started), (closed, say_closed) = os.pipe(), os.pipe()
if not (child := os.fork()):
    submit("child")
    os.write(say_started, b".")
    os.read(closed, 1)
    submit("child alone")
    os._exit(0)
os.close(say_started)
os.read(started, 1)
submit("parent")
client.close()
os.write(say_closed, b".")
assert os.waitpid(child, 0)[1] == 0
