"""Running an app under uvicorn."""

import logging
import socket

import uvicorn
from fastapi import FastAPI

from stepward.errors import ConfigurationError
from stepward.process import raise_file_limit
from stepward.producers.client import Client

GRACE = 5

log = logging.getLogger("stepward.api")


class Server(uvicorn.Server):
    def __init__(self, app: FastAPI, client: Client) -> None:
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            server_header=False,
            ws="none",
            # Longer than the usual proxy's, which would otherwise reuse a connection just as it closes.
            timeout_keep_alive=75,
            timeout_graceful_shutdown=GRACE,
        )
        super().__init__(config)
        self._client = client

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Those who wait get the run as it stands, and streams end, instead of being cut off."""
        self._client.backend.poller.dismiss()
        await super().shutdown(sockets)


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise ConfigurationError(f"Cannot listen on {host}:{port}: {cause}. See --host and --port.") from None


def serve(app: FastAPI, client: Client, host: str, port: int) -> None:
    """Until SIGTERM or Ctrl-C."""
    raise_file_limit()
    with listen(host, port) as listener:
        log.info("Serving on http://%s:%s", f"[{host}]" if ":" in host else host, listener.getsockname()[1])
        Server(app, client).run([listener])
