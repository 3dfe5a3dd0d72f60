"""Telling the operator's endpoint that a run has ended or needs a person, as Standard Webhooks."""

import base64
import os
from datetime import UTC, datetime
from urllib.parse import urlsplit

import aiohttp
from standardwebhooks.webhooks import Webhook

from stepward.errors import ConfigurationError
from stepward.models.encoding import dumps
from stepward.models.store.deliveries import Delivery
from stepward.settings import Settings
from stepward.workers.engine import Engine
from stepward.workers.sweeper.deliver import Courier, Undelivered

TARGET = "webhook"
TIMEOUT = 15
_SHORTEST_KEY = 16


def attach(engine: Engine, courier: Courier) -> None:
    if engine.settings.webhook_url:
        sender = Sender(engine.settings)
        engine.subscribers += (TARGET,)
        courier.senders[TARGET] = sender.send
        engine.on_close.append(lambda: engine.call(sender.close()))


class Sender:
    def __init__(self, settings: Settings) -> None:
        self._url = _url(settings)
        self._signers = _signers(settings)
        self._session: aiohttp.ClientSession | None = None

    async def send(self, delivery: Delivery) -> None:
        """The URL may hold a secret, and the library's errors and the endpoint's answer may quote it."""
        body, now = dumps(_event(delivery)), datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "user-agent": "Stepward",
            "webhook-id": delivery.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": " ".join(signer.sign(delivery.id, now, body) for signer in self._signers),
        }
        self._session = self._session or aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(total=TIMEOUT), cookie_jar=aiohttp.DummyCookieJar(), trust_env=True
        )
        try:
            async with self._session.post(
                self._url, data=body.encode(), headers=headers, allow_redirects=False
            ) as response:
                status, wait = response.status, response.headers.get("retry-after", "")
        except TimeoutError:
            raise Undelivered(f"The endpoint did not answer within {TIMEOUT} s") from None
        except Exception as error:
            raise Undelivered(f"The endpoint could not be reached ({_cause(error)})") from None
        if not 200 <= status < 300:
            note = ", and redirects are not followed" * (300 <= status < 400)
            retry_in = float(wait) if wait.isdecimal() else None
            raise Undelivered(f"The endpoint answered {status}{note}", retry_in)

    async def close(self) -> None:
        if self._session:
            await self._session.close()


def _event(delivery: Delivery) -> dict[str, object]:
    """Ids, status and reason. The receiver fetches any text with its own token."""
    outcome, review = delivery.outcome, delivery.review
    data = outcome.model_dump(include={"id", "flow", "tenant", "key", "batch_id", "status", "reason"})
    data["review_id"] = review.id if review and not review.kind.for_customer else None
    return {"type": f"run.{outcome.status}", "timestamp": delivery.created_at, "data": data}


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientSSLError | aiohttp.ClientConnectorDNSError):
        return type(error).__name__
    return os.strerror(error.errno) if isinstance(error, OSError) and error.errno else type(error).__name__


def _url(settings: Settings) -> str:
    url = settings.webhook_url.get_secret_value() if settings.webhook_url else ""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ConfigurationError("STEPWARD_WEBHOOK_URL must be an http:// or https:// URL")
    return url


def _signers(settings: Settings) -> list[Webhook]:
    """Several secrets, apart by spaces, each sign: a receiver can then change over with no gap."""
    given = settings.webhook_secret.get_secret_value().split() if settings.webhook_secret else []
    try:
        texts = [each.removeprefix("whsec_").rstrip("=") for each in given]
        keys = [base64.b64decode(text + "=" * (-len(text) % 4), validate=True) for text in texts]
    except ValueError:
        keys = []
    if not keys or min(map(len, keys)) < _SHORTEST_KEY:
        raise ConfigurationError(
            f"With STEPWARD_WEBHOOK_URL, set STEPWARD_WEBHOOK_SECRET to at least {_SHORTEST_KEY} random "
            'bytes in base64. Make one with: echo "whsec_$(openssl rand -base64 32)"'
        )
    return [Webhook(key) for key in keys]
