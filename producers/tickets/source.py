"""What every file format gives the reader."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

Getter = Callable[[Any], Any]
Record = tuple[int, Any, str | None]
"""A row's number, its content if it has any, and what is wrong with it."""


@dataclass(frozen=True)
class Source:
    description: str
    columns: tuple[str, ...]
    chosen: dict[str, str]
    """The column or expression found for each target."""
    getters: dict[str, Getter]
    records: Callable[[], Iterator[Record]]
    decimal_point: bool
    """Whether the format says that the text 1.234 is a fraction and not a thousand."""
