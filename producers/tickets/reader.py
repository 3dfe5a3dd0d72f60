"""A helpdesk export as rows of a flow's input. Every row comes out, mapped or with its reason."""

import os
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stepward.errors import InvalidInput
from stepward.producers.tickets.cells import BadValue, is_blank, to_id
from stepward.producers.tickets.delimited import open_delimited
from stepward.producers.tickets.documents import looks_like_json, open_json
from stepward.producers.tickets.fields import KEY, STATUS, Fields, Schema, Want, not_found
from stepward.producers.tickets.mapping import Mapping
from stepward.producers.tickets.source import Source

_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel workbook. Save it as plain xlsx or CSV.",
    b"\x1f\x8b": "compressed. Unpack it first.",
    b"%PDF": "a PDF. Export the tickets as CSV, xlsx or JSON.",
    b"<?xml": "XML. Export the tickets as CSV, xlsx or JSON.",
}


@dataclass(frozen=True, slots=True)
class Row:
    """One ticket. Exactly one of `input` and `reason` is set."""

    number: int
    """The row in a spreadsheet, the line in JSON Lines, or the position in a JSON list, from 1."""
    key: str | None
    input: dict[str, Any] | None = None
    reason: str | None = None
    unquoted: str | None = field(default=None, compare=False)
    """The reason without the values that it quotes, for storing."""


class TicketFile:
    """A file that fits a flow. It says what was chosen, and each iteration reads the rows afresh."""

    def __init__(self, source: Source, fields: Fields, mapping: Mapping) -> None:
        self.description = source.description
        """How the file is read, such as "text separated by semicolons, header in row 3"."""
        self.columns = source.columns
        self.sources = {name: source.chosen[name] for name in fields.schemas if name in source.chosen}
        """The column or expression for each field that the file fills."""
        self.constants = fields.constants
        self.key_source = source.chosen.get(KEY)
        self._source = source
        self._needs_key = bool(mapping.key)
        self._key = source.getters.get(KEY) if self.key_source else None
        self._status = source.getters.get(STATUS) if STATUS in source.chosen else None
        self._fields = [
            (
                want.target,
                source.getters[want.target],
                fields.converter(want.target, decimal_point=source.decimal_point),
                want.many,
                fields.when_empty(want.target),
            )
            for want in fields.wants
            if want.target in fields.schemas and want.target in source.getters
        ]

    def __iter__(self) -> Iterator[Row]:
        for number, record, fault in self._source.records():
            yield Row(number, None, reason=fault) if fault else self._row(number, record)

    def _row(self, number: int, record: Any) -> Row:
        key = None
        faults: list[tuple[str, BadValue]] = []
        try:
            if self._key and not is_blank(value := _single(self._key(record))):
                key = to_id(value) or None
            if key is None and self._needs_key:
                faults.append((f"the key ({self.key_source})", BadValue("is empty")))
        except BadValue as fault:
            faults.append(("the key:", fault))
        if self._is_deleted(record):
            return Row(number, key, reason="the ticket was deleted in the helpdesk")

        values = {name: _copy(value) for name, value in self.constants.items()}
        for name, get, convert, many, when_empty in self._fields:
            try:
                value = get(record)
                if type(value) is list and not many:
                    value = _single(value)
                if not is_blank(value) and (value := convert(value)) != "":
                    values[name] = value
                elif when_empty is None:
                    origin = self.sources.get(name, name)
                    faults.append((name if origin == name else f"{name} ({origin})", BadValue("is empty")))
                elif when_empty:
                    values.update(deepcopy(when_empty))
            except BadValue as fault:
                faults.append((f"{name}:", fault))
            except RecursionError:
                faults.append((f"{name}:", BadValue("it is nested too deeply to read")))
        if not faults:
            return Row(number, key, values)
        reason = "; ".join(f"{where} {fault}" for where, fault in faults)
        return Row(
            number, key, None, reason, "; ".join(f"{where} {fault.unquoted}" for where, fault in faults)
        )

    def _is_deleted(self, record: Any) -> bool:
        try:
            status = self._status and self._status(record)
        except BadValue:
            return False
        return isinstance(status, str) and status.strip().casefold() == "deleted"


def _single(value: Any) -> Any:
    """A filter gives a list even where one entry matches."""
    if isinstance(value, list) and len(value) <= 1:
        return value[0] if value else None
    return value


def _copy(value: Any) -> Any:
    return deepcopy(value) if isinstance(value, list | dict) else value


def open_tickets(path: str | os.PathLike[str], schema: Schema, mapping: Mapping | None = None) -> TicketFile:
    """Fit a file to the JSON Schema of a flow's input, or raise InvalidInput saying why it does not fit."""
    path, mapping = Path(path), mapping or Mapping()
    fields = Fields(schema, mapping)
    try:
        source = _open(path, mapping, fields.wants)
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}") from None
    wanted = [want for want in fields.wants if want.target in fields.schemas]
    if wanted and source.columns and not fields.constants and fields.schemas.keys().isdisjoint(source.chosen):
        raise not_found(path.name, wanted, source.columns)  # Or every run would get the same empty input.
    return TicketFile(source, fields, mapping)


def read_tickets(
    path: str | os.PathLike[str], schema: Schema, mapping: Mapping | None = None
) -> Iterator[Row]:
    """Return the file's rows in order. A file that does not fit is refused by this call itself."""
    return iter(open_tickets(path, schema, mapping))


def _open(path: Path, mapping: Mapping, wants: list[Want]) -> Source:
    if path.exists() and not path.is_file():
        raise InvalidInput(f"{path} is a folder or a pipe. Give the path of one saved file.")
    with path.open("rb") as file:
        start = file.read(8)
    if not start:
        raise InvalidInput(f"{path.name} is empty")
    for signature, problem in _OTHER_FORMATS.items():
        if start.startswith(signature):
            raise InvalidInput(f"{path.name} is {problem}")
    if start.startswith(b"PK\x03\x04"):
        from stepward.producers.tickets.workbooks import open_workbook  # Slow to import.

        return open_workbook(path, mapping, wants)
    opener = open_json if looks_like_json(path, mapping.encoding) else open_delimited
    return opener(path, mapping, wants)
