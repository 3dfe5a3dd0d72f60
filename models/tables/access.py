"""Tokens and console sessions. Only the hash of a secret is stored."""

from stepward.models.tables.columns import Table, flag, index, key, real, words


class Token(Table, table=True):
    __tablename__ = "stepward_tokens"
    __table_args__ = (index("tokens_hash", "hash", unique=True),)

    id: str = key()
    hash: str | None = words()  # Null for an identity that only sign-in links lead to.
    name: str = words()
    role: str = words()
    tenant: str | None = words()
    created_at: float = real()
    revoked_at: float | None = real()


class Session(Table, table=True):
    __tablename__ = "stepward_sessions"

    hash: str = key()
    token_id: str = words()
    link: bool = flag()  # A sign-in code, which is exchanged once for a session.
    expires_at: float = real()
