"""What every table is built from."""

from typing import Any

from sqlalchemy import BigInteger, Double, Index, MetaData, Text, text
from sqlalchemy.orm import registry
from sqlmodel import Field, SQLModel

metadata = MetaData()


class Table(SQLModel, registry=registry(metadata=metadata)):
    """Keeps our tables out of the metadata of an application that uses SQLModel too."""

    metadata = metadata


def key() -> Any:
    return Field(primary_key=True, sa_type=Text)


def position() -> Any:
    return Field(primary_key=True, sa_column_kwargs={"autoincrement": False})


def words() -> Any:
    return Field(sa_type=Text)


def real(default: str | None = None) -> Any:
    return Field(sa_type=Double, sa_column_kwargs={"server_default": default})


def count() -> Any:
    return Field(sa_type=BigInteger, sa_column_kwargs={"server_default": "0"})


def flag() -> Any:
    return Field(sa_column_kwargs={"server_default": text("false")})


def index(name: str, *columns: str, where: str | None = None, unique: bool = False) -> Index:
    only = text(where) if where else None
    return Index(f"stepward_{name}", *columns, unique=unique, postgresql_where=only, sqlite_where=only)
