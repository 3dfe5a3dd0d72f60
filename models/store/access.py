"""Tokens, sign-in codes and console sessions, all by the hash of their secret."""

from collections.abc import Collection

from stepward.models.access import Principal, Token
from stepward.models.encoding import new_id
from stepward.models.store.database import Transaction
from stepward.models.store.dialect import where


def add(tx: Transaction, who: Principal, hash: str | None) -> Token:
    row = tx.one(
        """INSERT INTO stepward_tokens (id, hash, name, role, tenant, created_at)
        VALUES (:id, :hash, :name, :role, :tenant, :now) RETURNING *""",
        id=new_id("tok"),
        hash=hash,
        **who.model_dump(mode="json"),
    )
    return Token.model_validate(row)


def tokens(tx: Transaction, tenant: str | None, *, revoked: bool = False) -> list[Token]:
    scope = where({"tenant": "tenant = :tenant"}, {"tenant": tenant})
    sql = f"SELECT * FROM stepward_tokens WHERE {scope} AND (:revoked OR revoked_at IS NULL) ORDER BY id"
    return [Token.model_validate(row) for row in tx.all(sql, tenant=tenant, revoked=revoked)]


def for_links(tx: Transaction, who: Principal) -> Token:
    """The secretless token that links sign in as. Links for one name share it."""
    sql = "SELECT * FROM stepward_tokens WHERE hash IS NULL AND revoked_at IS NULL AND name = :name"
    for row in tx.all(sql, name=who.name):
        if (row["role"], row["tenant"]) == (who.role, who.tenant):
            return Token.model_validate(row)
    return add(tx, who, None)


def by_hash(tx: Transaction, hashes: Collection[str]) -> dict[str, Token]:
    sql = "SELECT * FROM stepward_tokens WHERE hash = ANY(:hashes) AND revoked_at IS NULL"
    return {row["hash"]: Token.model_validate(row) for row in tx.all(sql, hashes=hashes)}


def revoke(tx: Transaction, token_id: str) -> Token:
    sql = "UPDATE stepward_tokens SET revoked_at = coalesce(revoked_at, :now) WHERE id = :id RETURNING *"
    return Token.model_validate(tx.one(sql, id=token_id))


def open_session(tx: Transaction, hash: str, token_id: str, seconds: float, *, link: bool) -> None:
    tx.run("DELETE FROM stepward_sessions WHERE expires_at <= :now")
    tx.run(
        """INSERT INTO stepward_sessions (hash, token_id, link, expires_at)
        VALUES (:hash, :token_id, :link, :now + :seconds)""",
        hash=hash,
        token_id=token_id,
        link=link,
        seconds=seconds,
    )


def session(tx: Transaction, hash: str, *, link: bool) -> Token | None:
    row = tx.one(
        """SELECT t.* FROM stepward_sessions s JOIN stepward_tokens t ON t.id = s.token_id
        WHERE s.hash = :hash AND s.link = :link AND s.expires_at > :now AND t.revoked_at IS NULL""",
        hash=hash,
        link=link,
    )
    return Token.model_validate(row) if row else None


def close_session(tx: Transaction, hash: str) -> bool:
    return bool(tx.run("DELETE FROM stepward_sessions WHERE hash = :hash", hash=hash))
