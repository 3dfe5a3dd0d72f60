"""A line for each request, with the route's pattern and never the URL, which can hold a secret or a name."""

import logging
import time

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stepward import logs
from stepward.models.encoding import new_id
from stepward.producers.api.problems import problem

_PROBES = ("/healthz", "/readyz", "/metrics")

log = logging.getLogger("stepward.api")


class AccessLog:
    """Also gives each request an id, and answers for an error that nothing else has."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        with (
            logs.origin(request_id=new_id("req")),
            logs.origin(request_id=Headers(scope=scope).get("x-request-id")),
        ):
            return await self._serve(scope, receive, send, logs.current_origin()["request_id"])

    async def _serve(self, scope: Scope, receive: Receive, send: Send, request_id: str) -> None:
        started, status = time.perf_counter(), 0

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", request_id.encode())]
            await send(message)

        try:
            await self._app(scope, receive, send_with_id)
        except ClientDisconnect:
            pass
        except Exception as error:
            log.error("A request failed: %s", logs.describe(error))
            if status:
                raise  # Breaking the connection is the only way left to say that the answer is not whole.
            detail = f"Stepward failed. The server's log has the place, under the request id {request_id}."
            await problem(500, detail)(scope, receive, send_with_id)
        finally:
            route = getattr(scope.get("route"), "path", None)
            fields = {"method": scope["method"], "route": route, "status": status or None}
            fields["ms"] = round((time.perf_counter() - started) * 1000, 1)
            log.log(
                logging.DEBUG if route in _PROBES and status == 200 else logging.INFO, "request", extra=fields
            )
