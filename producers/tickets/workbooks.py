"""xlsx workbooks."""

import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import openpyxl

from stepward.errors import InvalidInput
from stepward.producers.tickets.fields import Want
from stepward.producers.tickets.mapping import Mapping, spellings
from stepward.producers.tickets.source import Record, Source
from stepward.producers.tickets.tables import find_header, table_source

MAX_UNPACKED = 2**30
_ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f])_")
_ZERO_PADDED = re.compile(r"0(?:\\?[- ]?0)+").fullmatch


def open_workbook(path: Path, mapping: Mapping, wants: Sequence[Want]) -> Source:
    with _workbook(path) as book:
        names = tuple(sheet.title for sheet in book.worksheets)
        visible = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
        sheets = spellings(mapping.rows, names) if mapping.rows else visible
        if not sheets:
            raise InvalidInput(
                f"{path.name} has no sheet {mapping.rows!r}. Its sheets are: {', '.join(names)}."
            )
        headers = {name: header for name in sheets if (header := find_header(_rows(book[name]), wants))}
    fitting = [name for name, header in headers.items() if not header.missing]
    if len(fitting) > 1:
        raise InvalidInput(
            f"{path.name} has tickets on several sheets: {', '.join(map(repr, fitting))}. "
            "Choose one with --rows SHEET."
        )
    sheet = max(headers, key=lambda name: headers[name].likeness, default=sheets[0])

    def rows() -> Iterator[Record]:
        with _workbook(path) as book:
            yield from _rows(book[sheet])

    return table_source(path.name, f"sheet {sheet!r}", headers.get(sheet), rows, wants, delimiter=None)


@contextmanager
def _workbook(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file:
            with zipfile.ZipFile(file) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED:
                    raise InvalidInput(
                        f"{path.name} unpacks to over {MAX_UNPACKED >> 30} GB. Save it as CSV."
                    )
            with warnings.catch_warnings(action="ignore"):  # About styles and extensions that we do not use.
                book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            with closing(book):
                yield book
    except InvalidInput:
        raise
    except Exception as error:  # Damage surfaces as whatever the zip or XML code happened to raise.
        raise InvalidInput(
            f"{path.name} is not a readable xlsx workbook ({error}). "
            "Unpack it if it is a zip archive; otherwise save it again as xlsx or CSV."
        ) from error


def _rows(sheet: Any) -> Iterator[Record]:
    sheet.reset_dimensions()  # Exporters write wrong ones, which would cut rows off.
    for number, cells in enumerate(sheet.iter_rows(), 1):
        yield number, [_value(cell) for cell in cells], None


def _value(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, str):
        return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), value) if "_x00" in value else value
    if type(value) not in (int, float) or value % 1:
        return value
    if abs(value) >= 10**15:
        return float(value)  # The spreadsheet has rounded it, and an int would look exact.
    if value >= 0 and _ZERO_PADDED(mask := cell.number_format):  # The sheet shows 7310 as 007310.
        places = mask.count("0")
        digits = str(int(value)).zfill(places)
        return digits[:-places] + mask.replace("\\", "").replace("0", "{}").format(*digits[-places:])
    return value
