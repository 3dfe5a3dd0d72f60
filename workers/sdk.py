"""The one place that touches google-genai."""

import os
import urllib.request
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from google import genai
from google.auth import exceptions as auth_errors
from google.genai import _transformers, errors, types

from stepward.errors import ConfigurationError

# The API refuses a shorter deadline than this.
_SHORTEST_DEADLINE = 10

APIError = errors.APIError
AuthError = auth_errors.GoogleAuthError
TransportErrors = (aiohttp.ClientError, OSError, auth_errors.TransportError)


class Gemini:
    """Create it on the loop that will use it. `options` go to `genai.Client`; it reads the rest itself."""

    def __init__(self, base_url: str | None = None, **options: Any) -> None:
        self._options = options
        self._base_url = base_url
        self._clients: dict[float, genai.Client] = {}
        self._session: aiohttp.ClientSession | None = None
        try:
            probe = self._client(_SHORTEST_DEADLINE)._api_client
            if probe.vertexai and not probe.api_key and not probe._credentials:
                genai._api_client.load_auth(project=probe.project)
        except (ValueError, AuthError) as error:
            raise ConfigurationError(
                "There are no Gemini credentials. Set GEMINI_API_KEY, or set GOOGLE_GENAI_USE_ENTERPRISE=true "
                f"with a Google Cloud project for Vertex. The SDK said: {error}"
            ) from None
        # Left alone, aiohttp reads the proxy settings and .netrc for every call.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=_proxy_for(probe._http_options.base_url or ""),
        )
        self._clients.clear()

    def _client(self, timeout: float) -> genai.Client:
        if timeout not in self._clients:
            http = types.HttpOptions(
                base_url=self._base_url,
                aiohttp_client=self._session,
                headers={"X-Server-Timeout": str(max(_SHORTEST_DEADLINE, round(timeout)))},
                # Without this the SDK sleeps and sends a dropped request again, unseen by the budget.
                retry_options=types.HttpRetryOptions(attempts=1),
                api_version=os.environ.get("GOOGLE_GENAI_API_VERSION") or self._version(),
            )
            self._clients[timeout] = genai.Client(http_options=http, **self._options)
        return self._clients[timeout]

    def _version(self) -> str:
        flag = os.environ.get("GOOGLE_GENAI_USE_ENTERPRISE") or os.environ.get(
            "GOOGLE_GENAI_USE_VERTEXAI", ""
        )
        return "v1beta1" if self._options.get("enterprise", flag.lower() in ("true", "1")) else "v1beta"

    async def generate(self, model: str, body: dict[str, Any], timeout: float) -> str:
        """Post a wire-format body, and return the response's text. The caller enforces the timeout.

        This uses the SDK's private request method, because the public one copies and converts the whole
        request on every call. A contract test holds the two to the same URL, headers and body.
        """
        api = self._client(timeout)._api_client
        response = await api.async_request(
            "post", f"{_transformers.t_model(api, model)}:generateContent", body
        )
        return response.body or ""

    async def close(self) -> None:
        if self._session:
            await self._session.close()


def _proxy_for(url: str) -> str | None:
    parts = urlsplit(url)
    return (
        None if urllib.request.proxy_bypass(parts.netloc) else urllib.request.getproxies().get(parts.scheme)
    )
