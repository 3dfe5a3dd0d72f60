"""An offline Gemini: a loopback HTTP server that the real SDK talks to."""

import asyncio
import json
import os
import re
import socket
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, Self

from aiohttp import web

from stepward.testing import signatures
from stepward.testing.replies import render
from stepward.testing.request import Request, lookup, parts
from stepward.testing.script import Script, ScriptExhausted, Turn, fault, player
from stepward.testing.strictness import Rejection, check_body, check_headers

_PATH = re.compile(
    r"/v1\w*(?P<vertex>(/projects/[^/]+/locations/[^/]+)?/publishers/google)?"
    r"/models/(?P<model>[^/:]+):generateContent"
)
_LARGEST_REQUEST = 100 * 2**20
_BACKLOG = 4096


class OfflineGemini:
    """Plays a script on the Developer API's and Vertex's paths, and refuses what the real API refuses.

        with OfflineGemini([call("get_invoice"), answer(message="It is paid.")]) as gemini:
            subprocess.run(["stepward", "worker", "app"], env=os.environ | gemini.env)

    A script function runs on the server's thread, one request at a time, so it must not block: use
    `Turn.after` or `Turn.when`. If it raises, the caller gets a 400 and `stop()` raises the exception again.
    """

    def __init__(self, script: Script = (), *, record: bool = True, port: int = 0) -> None:
        self.script = script
        self.requests: list[Request] = []
        """Every request in order of arrival, refused ones too. Stays empty with `record=False`."""
        self.rejections: list[str] = []
        """Why requests were refused, including a script that ran out. Scripted faults are not listed."""
        self.errors: list[BaseException] = []
        """What the script function raised."""
        self._record = record
        self._recorded_signatures: set[bytes] = set()
        self._port = port
        self._thread: threading.Thread | None = None

    @property
    def script(self) -> Script:
        """The script in play. Setting one starts it from its first turn."""
        return self._script

    @script.setter
    def script(self, script: Script) -> None:
        self._script = script
        self._play = player(script)

    @property
    def url(self) -> str:
        if not self._port:
            raise RuntimeError("OfflineGemini has no address yet. Use it in a `with` block, or call start().")
        return f"http://127.0.0.1:{self._port}"

    @property
    def env(self) -> dict[str, str]:
        """Variables that point the SDK here, whatever key, Vertex project or proxy the environment names."""
        direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        if direct != "*":
            direct = f"{direct},127.0.0.1" if direct else "127.0.0.1"
        return {
            "GOOGLE_GEMINI_BASE_URL": self.url,
            "GOOGLE_VERTEX_BASE_URL": self.url,
            "GEMINI_API_KEY": "offline",
            "GOOGLE_API_KEY": "",
            "GOOGLE_GENAI_USE_ENTERPRISE": "false",
            "GOOGLE_GENAI_USE_VERTEXAI": "false",
            "GOOGLE_CLOUD_PROJECT": "",
            "GOOGLE_CLOUD_LOCATION": "",
            "NO_PROXY": direct,
            "no_proxy": direct,
        }

    def start(self) -> Self:
        """Listen on a free port or, after `stop()`, on the same one again."""
        if self._thread is None:
            listener = socket.create_server(("127.0.0.1", self._port), backlog=_BACKLOG)
            self._port = listener.getsockname()[1]
            self._loop = asyncio.new_event_loop()
            self._thread = threading.Thread(target=self._loop.run_forever, name="offline-gemini", daemon=True)
            self._thread.start()
            self._run(self._open(listener))
        return self

    def stop(self) -> None:
        """Close every connection, then raise the first exception of the script function, if it had one."""
        if self._thread is None:
            return
        self._run(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._thread = None
        if self.errors:
            raise self.errors[0]

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _run(self, work: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _open(self, listener: socket.socket) -> None:
        self._server = web.Server(self._handle, access_log=None, handler_cancellation=True)
        self._listener = await self._loop.create_server(self._server, sock=listener, backlog=_BACKLOG)

    async def _close(self) -> None:
        self._listener.close()
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for connection in self._server.connections:
                if connection.transport:
                    connection.transport.abort()
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        content = await http.clone(client_max_size=_LARGEST_REQUEST).read()
        try:
            request = self._accept(http, content)
            turn, body = self._perform(request)
        except Rejection as rejection:
            self.rejections.append(rejection.message)
            turn = fault(rejection.status, rejection.message)
            body = json.dumps(turn.body).encode()

        while turn.gate and not turn.gate.is_set():
            await asyncio.sleep(0.005)
        if turn.delay:
            await asyncio.sleep(turn.delay)
        if turn.kind == "hang":
            await asyncio.Event().wait()
        if turn.kind == "drop" and http.transport:
            http.transport.abort()
        headers = {"Content-Type": "application/json", **turn.headers}
        return web.Response(body=body, status=turn.status, headers=headers)

    def _accept(self, http: web.BaseRequest, content: bytes) -> Request:
        path = _PATH.fullmatch(http.path)
        if not path or http.method != "POST":
            raise Rejection(
                f"The offline Gemini serves generateContent only, not {http.method} {http.path}.", 404
            )
        headers = {name.lower(): value for name, value in http.headers.items()}
        try:
            request = Request(path["model"], json.loads(content), headers, bool(path["vertex"]), http.path)
            if self._record:
                self.requests.append(request)
            check_headers(request)
            check_body(request, self._recorded_signatures)
        except (ValueError, TypeError, AttributeError, KeyError) as error:
            raise Rejection(f"Invalid JSON payload received. {error}") from error
        return request

    def _perform(self, request: Request) -> tuple[Turn, bytes]:
        try:
            turn = self._play(request)
            if not isinstance(turn, Turn):
                raise TypeError(f"A script gives turns, such as call(...) or answer(...), not {turn!r}.")
            body = render(turn, request)
            if turn.kind == "raw":
                self._trust_signatures(body)
            if not isinstance(body, str | bytes):
                body = json.dumps(body)
            return turn, body.encode() if isinstance(body, str) else body
        except ScriptExhausted as error:
            raise Rejection(str(error)) from error
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # pytest.fail() raises outside Exception.
            self.errors.append(error)
            raise Rejection(f"The script raised {error!r}.") from error

    def _trust_signatures(self, body: Any) -> None:
        """A recorded reply carries Google's signatures, which have to be accepted when they come back."""
        candidates = lookup(body, "candidates")
        for candidate in candidates if isinstance(candidates, list) else []:
            with suppress(TypeError, AttributeError):  # A raw body may be malformed on purpose.
                found = parts(lookup(candidate, "content"), "thoughtSignature")
                self._recorded_signatures.update(map(signatures.decode, found))
