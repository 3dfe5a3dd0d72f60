"""What the user says about a file: where each field is, and how to read it."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from stepward.errors import InvalidInput


@dataclass(frozen=True)
class Mapping:
    """The reading flags as a value. Left empty, columns are matched to fields by name."""

    sources: tuple[tuple[str, str], ...] = ()
    """`--map`: each field with its column name or JMESPath expression."""
    constants: tuple[tuple[str, str], ...] = ()
    """`--set`: each field with its value for every row."""
    key: str | None = None
    """`--key`: where the ticket's id is. None looks for an id column; "" means that there is no key."""
    rows: str | None = None
    """`--rows`: the JMESPath expression for the tickets in an envelope, or the name of a sheet."""
    html: tuple[str, ...] = ()
    """`--html`: the fields to turn from HTML into plain text."""
    encoding: str = "utf-8"
    """`--encoding`: for text files without a byte-order mark."""

    @classmethod
    def from_flags(
        cls,
        *,
        map: Iterable[str] | None = None,
        set: Iterable[str] | None = None,
        key: str | None = None,
        rows: str | None = None,
        html: Iterable[str] | None = None,
        encoding: str | None = None,
    ) -> Self:
        """Build a mapping from the flags' values as typed, such as `map=["message=Description"]`."""
        return cls(
            sources=tuple(_pair(text, "--map", "SOURCE") for text in map or ()),
            constants=tuple(_pair(text, "--set", "VALUE") for text in set or ()),
            key=key and key.strip(),
            rows=rows or None,
            html=tuple(html or ()),
            encoding=encoding or "utf-8",
        )


def _pair(text: str, flag: str, second: str) -> tuple[str, str]:
    field, _, value = (part.strip() for part in text.partition("="))
    if not field or not value:
        raise InvalidInput(f"{flag} takes FIELD={second}, not {text!r}")
    return field, value


def fold(name: str) -> str:
    """Reduce a name to what stays when case, spaces and punctuation are ignored."""
    name = unicodedata.normalize("NFKC", name).casefold()
    return "".join(char for char in name if unicodedata.category(char)[0] in "LMN") or name.strip()


@lru_cache(maxsize=256)
def spellings(name: str, among: tuple[str, ...]) -> tuple[str, ...]:
    """Return the distinct entries that `name` could mean. Its exact spelling rules the others out."""
    if name in among:
        return (name,)
    folded = fold(name)
    return tuple(dict.fromkeys(entry for entry in among if fold(entry) == folded))
