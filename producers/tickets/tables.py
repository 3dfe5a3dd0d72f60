"""Files with a header row: finding the header, and its column for each field."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from operator import itemgetter
from typing import Any

from stepward.errors import InvalidInput
from stepward.producers.tickets.cells import is_blank
from stepward.producers.tickets.fields import KEY, STATUS, Want, ambiguous, not_found
from stepward.producers.tickets.mapping import fold, spellings
from stepward.producers.tickets.source import Getter, Record, Source

HEADER_WITHIN = 30


@dataclass(frozen=True)
class Header:
    number: int
    names: tuple[str, ...]
    missing: tuple[Want, ...]
    likeness: tuple[int, ...]


def find_header(rows: Iterable[Record], wants: Sequence[Want]) -> Header | None:
    """Return the first row that names the most fields, which passes over titles and export details."""
    best = None
    for number, cells, _ in islice(rows, HEADER_WITHIN):
        names = tuple("" if cell is None else str(cell).strip() for cell in cells or ())
        if not any(names):
            continue
        folded = {fold(name[:500]) for name in names}
        absent = [want for want in wants if folded.isdisjoint(map(fold, want.names))]
        missing = tuple(want for want in absent if want.needed)
        likeness = (-len(missing), -len(absent), sum(map(bool, names)), len(names))
        if best is None or likeness > best.likeness:
            best = Header(number, names, missing, likeness)
        if not missing and any(want.needed for want in wants):
            break
    return best


def table_source(
    file: str,
    kind: str,
    header: Header | None,
    rows: Callable[[], Iterator[Record]],
    wants: Sequence[Want],
    *,
    delimiter: str | None,
) -> Source:
    if header is None:
        raise InvalidInput(f"{file} is empty, or has no header in its first {HEADER_WITHIN} rows")
    if header.missing:
        raise not_found(file, header.missing, header.names)
    chosen: dict[str, str] = {}
    getters: dict[str, Getter] = {}
    optional: set[str] = set()
    for want in wants:
        found = next(filter(None, (spellings(name, header.names) for name in want.names)), ())
        if len(found) > 1 and want.target != STATUS:
            raise InvalidInput(f"In {file}, {ambiguous(want.names[0], found)}")
        if found:
            chosen[want.target] = found[0]
            getters[want.target] = _getter(
                [i for i, name in enumerate(header.names) if name == found[0]], want
            )
            if not want.required and want.target not in (KEY, STATUS):
                optional.add(found[0])
    # A row that stops early may be half of a message. Only optional fields can be left off the end.
    fewest = max((i + 1 for i, name in enumerate(header.names) if name and name not in optional), default=0)
    return Source(
        description=f"{kind}, header in row {header.number}",
        columns=tuple(filter(None, header.names)),
        chosen=chosen,
        getters=getters,
        records=lambda: _records(rows(), header, fewest, delimiter),
        decimal_point=delimiter == ",",
    )


def _getter(positions: list[int], want: Want) -> Getter:
    if len(positions) == 1:
        return itemgetter(positions[0])
    return partial(_all_filled if want.many else _first_filled, positions)


def _all_filled(positions: list[int], cells: list[Any]) -> list[Any]:
    return [cells[position] for position in positions if not is_blank(cells[position])]


def _first_filled(positions: list[int], cells: list[Any]) -> Any:
    return next(iter(_all_filled(positions, cells)), None)


def _records(rows: Iterator[Record], header: Header, fewest: int, delimiter: str | None) -> Iterator[Record]:
    names = header.names
    width = max(i + 1 for i, name in enumerate(names) if name)
    for number, cells, fault in rows:
        if number <= header.number:
            continue
        if fault:
            yield number, None, fault
            continue
        if all(map(is_blank, cells)):
            continue
        count = len(cells)
        if delimiter and count != width and (count < fewest or not all(map(is_blank, cells[width:]))):
            cause = f"a {delimiter!r}" if count > width else "a line break"
            yield number, None, f"it has {count} cells and the header has {width}; is {cause} not in quotes?"
            continue
        if count < width:
            cells = [*cells, *[None] * (width - count)]
        if cells[width - 1] == names[width - 1] and tuple(cells[1:width]) == names[1:width]:
            yield number, None, "it repeats the header"
        else:
            yield number, cells, None
