"""The one place that touches google-genai."""

import asyncio
import os
import socket
import ssl
import urllib.request
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import certifi
from google import genai
from google.auth import exceptions as auth_errors
from google.auth.transport import mtls
from google.genai import _api_client, _transformers, errors, types

from stepward.errors import ConfigurationError

# The API refuses a shorter deadline than this.
_SHORTEST_DEADLINE = 10
# Vertex reads the tier from these, and refuses the SDK's `serviceTier: "flex"` in the body.
_VERTEX_FLEX = {"X-Vertex-AI-LLM-Request-Type": "shared", "X-Vertex-AI-LLM-Shared-Request-Type": "flex"}

APIError = errors.APIError
AuthError = auth_errors.GoogleAuthError
TransportErrors = (aiohttp.ClientError, OSError, auth_errors.TransportError)


class Gemini:
    """Create it on the loop that will use it. `options` go to `genai.Client`; it reads the rest itself."""

    def __init__(self, base_url: str | None = None, **options: Any) -> None:
        self.loop = asyncio.get_running_loop()
        # Left alone, aiohttp reads the proxy settings and .netrc for every call.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, socket_factory=_socket),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        try:
            self._api = api = _connect(base_url, self._session, options)
            # A redirect would carry the key and the customer's text to whatever host it names.
            api._async_client_session_request_args["allow_redirects"] = False
            if proxy := _proxy_for(api._http_options.base_url or ""):
                api._async_client_session_request_args["proxy"] = proxy
        except ConfigurationError:
            self._session.detach()
            raise
        self.vertex = bool(api.vertexai)
        self._prepared: dict[tuple[str, float, bool], _api_client.HttpRequest] = {}

    async def generate(self, model: str, body: bytes, timeout: float, *, flex: bool = False) -> str:
        """Post a wire-format body once, and return the response's text. The caller enforces the timeout.

        This uses the SDK's private request method, because the public one copies and converts the whole
        request on every call. A contract test holds the two to the same URL, headers and body.
        """
        prepared = self._prepared.get((model, timeout, flex)) or self._prepare(model, timeout, flex)
        request = _api_client.HttpRequest(dict(prepared.headers), prepared.url, prepared.method, body)
        # With its implicit retry the SDK would sleep and send a dropped request again, unseen by the limits.
        response = await self._api._async_request_once(request, implicit_retry=False)
        return str(response.response_stream[0])

    def _prepare(self, model: str, timeout: float, flex: bool) -> _api_client.HttpRequest:
        path = f"{_transformers.t_model(self._api, model)}:generateContent"
        prepared = self._prepared[model, timeout, flex] = self._api._build_request("post", path, {})
        prepared.headers["X-Server-Timeout"] = str(max(_SHORTEST_DEADLINE, round(timeout)))
        if flex and self.vertex:
            prepared.headers.update(_VERTEX_FLEX)
        return prepared

    def conceal(self, text: str) -> str:
        """Google quotes the key in some of its errors."""
        return text.replace(self._api.api_key, "[key]") if self._api.api_key else text

    async def close(self) -> None:
        await self._session.close()


def retry_after(error: APIError) -> str:
    return str(getattr(error.response, "headers", {}).get("Retry-After", ""))


def _connect(
    base_url: str | None, session: aiohttp.ClientSession, options: dict[str, Any]
) -> _api_client.BaseApiClient:
    http = types.HttpOptions(base_url=base_url, aiohttp_client=session)
    if not mtls.should_use_client_cert():  # type: ignore[no-untyped-call]
        tls = _tls(os.environ.get("SSL_CERT_FILE", certifi.where()), os.environ.get("SSL_CERT_DIR"))
        http.client_args, http.async_client_args = {"verify": tls}, {"verify": tls, "ssl": tls}
    try:
        api = genai.Client(http_options=http, **options)._api_client
        if api.vertexai and not api.api_key and not api._credentials:
            api._credentials, _ = _api_client.load_auth(project=api.project)
    except (ValueError, AuthError) as error:
        raise ConfigurationError(
            "There are no Gemini credentials. Set GEMINI_API_KEY, or set GOOGLE_GENAI_USE_ENTERPRISE=true "
            f"with a Google Cloud project for Vertex. The SDK said: {error}"
        ) from None
    if api.api_key and not (api.api_key.isascii() and api.api_key.isprintable()):
        raise ConfigurationError("The Gemini API key holds a line break or another stray character.")
    if api.is_default_api_version and not api.vertexai:
        api._http_options.api_version = "v1beta"  # The SDK's own default, v1, lacks the -latest aliases.
    return api


def _socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """A flex call can be silent for 15 minutes, and a NAT forgets an idle connection after about four."""
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if hasattr(socket, "TCP_KEEPIDLE"):
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
    return made


@cache
def _tls(file: str, folder: str | None) -> ssl.SSLContext:
    """The SDK would load the same certificates three times for each client."""
    return ssl.create_default_context(cafile=file, capath=folder)


def _proxy_for(url: str) -> str | None:
    parts, proxies = urlsplit(url), urllib.request.getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(parts.netloc):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if not proxy.startswith(("http://", "https://")):
        raise ConfigurationError(
            "Gemini can be reached only through an HTTP proxy. Set HTTPS_PROXY to one, or set NO_PROXY."
        )
    return proxy
