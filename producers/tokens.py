"""Tokens for the HTTP API, and the console sessions that are opened with them."""

import hashlib
import hmac
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field

from stepward.errors import Conflict, InvalidInput, NotFound
from stepward.models.access import Principal, Role, Token
from stepward.models.encoding import label, plain
from stepward.models.store import access
from stepward.models.store.database import Transaction
from stepward.models.store.reviews import SYSTEM
from stepward.producers import validation
from stepward.producers.backend import Backend

SESSION_SECONDS = 12 * 3600
LINK_SECONDS = 15 * 60

# The audit trail gives these names to acts that no reviewer made.
_RESERVED = (SYSTEM, "customer")


@dataclass(frozen=True)
class Credential:
    """A new token or an open session, with its secret. The database cannot give the secret back."""

    token: Token
    secret: str = field(repr=False)

    @property
    def csrf(self) -> str:
        """For a session's forms. It cannot be made without the secret, nor the secret from it."""
        return hmac.new(self.secret.encode(), b"csrf", "sha256").hexdigest()


class Tokens:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def create(self, name: str, *, role: str, tenant: str | None = None) -> Credential:
        """Names may repeat, so that a token can be replaced before the old one is revoked."""
        who, secret = self._principal(name, role, tenant), _secret("stw")
        with self._backend.database.write() as tx:
            return Credential(access.add(tx, who, _hash(secret)), secret)

    def list(self, *, revoked: bool = False) -> Sequence[Token]:
        """With `revoked`, those too."""
        with self._backend.database.read() as tx:
            return access.tokens(tx, self._backend.tenant, revoked=revoked)

    def revoke(self, id_or_name: str) -> Token:
        """It stops working at once, and so do its sessions and sign-in links."""
        found = [token for token in self.list() if id_or_name in (token.id, token.name)]
        if not found:
            raise NotFound(f"There is no token {plain(id_or_name)} in use")
        if len(found) > 1:
            ids = ", ".join(token.id for token in found)
            raise Conflict(f"{len(found)} tokens have that name. Revoke one by its id: {ids}")
        with self._backend.database.write() as tx:
            return access.revoke(tx, found[0].id)

    def verify(self, secret: str) -> Token | None:
        return self.verify_many([secret])[0]

    def verify_many(self, secrets: Sequence[str]) -> Sequence[Token | None]:
        hashes = [_hash(secret) for secret in secrets]
        with self._backend.database.read() as tx:
            found = access.by_hash(tx, set(hashes))
        return [self._visible(found.get(hash)) for hash in hashes]

    def sign_in(self, secret: str) -> Credential | None:
        """Open a session with a token's secret. The console shows tickets, so a monitor gets none."""
        token = self.verify(secret)
        if token is None or token.role is Role.MONITOR:
            return None
        with self._backend.database.write() as tx:
            return _open(tx, token)

    def sign_in_link(self, base_url: str, name: str) -> str:
        """A link that signs one browser in as an admin, within `LINK_SECONDS`."""
        who, code = self._principal(name, Role.ADMIN, None), _secret("stl")
        with self._backend.database.write() as tx:
            access.open_session(tx, _hash(code), access.for_links(tx, who).id, LINK_SECONDS, link=True)
        return f"{base_url.rstrip('/')}/sign-in?code={code}"

    def redeem(self, code: str) -> Credential | None:
        """Exchange a link's code for a session. Of two who try at once, one wins."""
        with self._backend.database.write() as tx:
            token = self._visible(access.session(tx, _hash(code), link=True))
            return _open(tx, token) if token and access.close_session(tx, _hash(code)) else None

    def session(self, secret: str) -> Credential | None:
        """None once it has expired, was signed out, or its token was revoked."""
        with self._backend.database.read() as tx:
            token = self._visible(access.session(tx, _hash(secret), link=False))
        return Credential(token, secret) if token else None

    def sign_out(self, secret: str) -> None:
        with self._backend.database.write() as tx:
            access.close_session(tx, _hash(secret))

    def _visible(self, token: Token | None) -> Token | None:
        return token if token and self._backend.tenant in (None, token.tenant) else None

    def _principal(self, name: str, role: str, tenant: str | None) -> Principal:
        name = label(name, "name")
        if name.strip().casefold() in _RESERVED:
            raise InvalidInput("The name is not valid", {"name": "is reserved for the audit trail"})
        validation.one_of(str(role), tuple(Role), "role")
        tenant = self._backend.tenant if tenant is None else label(tenant, "tenant")
        if self._backend.tenant not in (None, tenant):
            raise InvalidInput("The tenant is not valid", {"tenant": "must be this client's own"})
        return Principal(name=name, role=Role(role), tenant=tenant)


def _open(tx: Transaction, token: Token) -> Credential:
    secret = _secret("sts")
    access.open_session(tx, _hash(secret), token.id, SESSION_SECONDS, link=False)
    return Credential(token, secret)


def _secret(prefix: str) -> str:
    return f"{prefix}_{secrets.token_urlsafe(32)}"


def _hash(secret: str) -> str:
    """A secret is 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
