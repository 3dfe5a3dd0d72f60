"""Result files. They appear whole or not at all, and customers' text never becomes a formula."""

import csv
import json
import math
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from stepward.errors import InvalidInput

Rows = Iterable[list[Any]]

SHEET_ROWS = 1_048_576
SHEET_COLUMNS = 16_384
CELL_LENGTH = 32_767
_PIECE = 16_000  # Fits a cell even if every character takes two UTF-16 units.
_FORMULA = re.compile(r"[\t\r\n]|[\s\x00-\x1f]*[-=+@＝＋－＠]").match


def check_results_path(path: str | os.PathLike[str]) -> None:
    """Raise InvalidInput if results cannot be written there. Call it before the work that makes them."""
    path = Path(path)
    if path.suffix.lower() not in _WRITERS:
        raise InvalidInput(f"Cannot tell the format of {path.name}. End its name in .csv, .jsonl or .xlsx.")
    if path.exists() and not path.is_file():
        raise InvalidInput(f"Cannot write {path}: it is a folder or a device. Name a file.")
    folder = path.resolve().parent
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InvalidInput(f"Cannot write {path}: the folder {folder} is missing or read-only")


def write_rows(
    path: str | os.PathLike[str], columns: Sequence[str], rows: Iterable[Mapping[str, Any]]
) -> int:
    """Write the rows in the format that the extension names, and return how many there were.

    A column that a row lacks is left empty. A value for a column that is not listed is an error.
    """
    check_results_path(path)
    write, target = _WRITERS[Path(path).suffix.lower()], Path(path).resolve()
    known = set(columns)
    if len(known) < len(columns):
        raise InvalidInput(f"Two columns share a name: {', '.join(columns)}")
    count = 0

    def values() -> Iterator[list[Any]]:
        nonlocal count
        for row in rows:
            count += 1
            if not known.issuperset(row):
                raise InvalidInput(f"Row {count} has values with no column: {sorted(set(row) - known)}")
            yield [row.get(column) for column in columns]

    with tempfile.TemporaryDirectory(prefix=".stepward-", dir=target.parent) as folder:
        draft = Path(folder, target.name)
        write(draft, columns, values())
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    return count


def _json(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False, default=to_jsonable_python)
    except ValueError:  # JSON has no NaN or Infinity.
        return json.dumps(json.loads(json.dumps(value, default=to_jsonable_python), parse_constant=str))


def _cell(value: Any) -> str | int | float | Decimal | None:
    if value is None or type(value) in (str, bool):
        return value  # type: ignore[no-any-return]
    if isinstance(value, int | float | Decimal):
        # A spreadsheet rounds to 15 digits.
        return value if math.isfinite(value) and -(10**15) < value < 10**15 else str(value)
    plain = to_jsonable_python(value) if not isinstance(value, dict | list) else value
    return plain if isinstance(plain, str) else _json(plain)


def _write_json_lines(path: Path, columns: Sequence[str], rows: Rows) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        file.writelines(_json(dict(zip(columns, row, strict=True))) + "\n" for row in rows)


def _write_csv(path: Path, columns: Sequence[str], rows: Rows) -> None:
    # Excel needs the byte-order mark to read UTF-8. Quotes keep "a;=b" whole where semicolons split too.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(_csv_cell, columns))
        writer.writerows(map(_csv_cell, row) for row in rows)


def _csv_cell(value: Any) -> Any:
    cell = _cell(value)
    if isinstance(cell, bool):
        return "true" if cell else "false"
    return f"'{cell}" if isinstance(cell, str) and _FORMULA(cell) else cell


def _write_xlsx(path: Path, columns: Sequence[str], rows: Rows) -> None:
    import xlsxwriter  # Slow to import.

    if len(columns) > SHEET_COLUMNS:
        raise InvalidInput(f"A sheet holds {SHEET_COLUMNS:,} columns. Write .csv or .jsonl instead.")
    options = {"constant_memory": True, "tmpdir": str(path.parent), "use_zip64": True}
    with xlsxwriter.Workbook(str(path), options) as book:
        results = _Sheets(book, "Results", columns)
        overflow = None
        for number, row in enumerate(rows, 2):
            cells = [_cell(value) for value in row]
            for position, cell in enumerate(cells):
                if not isinstance(cell, str):
                    continue
                cells[position] = text = cell.encode(errors="backslashreplace").decode()
                if len(text) > _PIECE and len(text.encode("utf-16-le")) > 2 * CELL_LENGTH:
                    overflow = overflow or _Sheets(book, "Long text", ["row", "column", "part", "text"])
                    for part, start in enumerate(range(0, len(text), _PIECE), 1):
                        overflow.append([number, columns[position], part, text[start : start + _PIECE]])
                    cells[position] = f'{text[:_PIECE]}… [the whole text is on the sheet "Long text"]'
            results.append(cells)


class _Sheets:
    """A table that carries on to another sheet when one is full."""

    def __init__(self, book: Any, name: str, columns: Sequence[str]) -> None:
        self._book, self._name, self._columns = book, name, columns
        self._bold = book.add_format({"bold": True})
        self._text = book.add_format({"num_format": "@"})  # So that editing a cell keeps it text.
        self._sheets = 0
        self._start()

    def _start(self) -> None:
        self._sheets += 1
        self._sheet = self._book.add_worksheet(self._name + (f" {self._sheets}" if self._sheets > 1 else ""))
        self._sheet.freeze_panes(1, 0)
        self._sheet.set_column(0, max(len(self._columns) - 1, 0), 22)
        self._row = 0
        self._put(self._columns, self._bold)

    def append(self, cells: Sequence[Any]) -> None:
        if self._row == SHEET_ROWS:
            self._start()
        self._put(cells, self._text)

    def _put(self, cells: Sequence[Any], style: Any) -> None:
        for column, cell in enumerate(cells):
            if isinstance(cell, bool):
                self._sheet.write_boolean(self._row, column, cell)
            elif isinstance(cell, str):
                self._sheet.write_string(self._row, column, cell, style)
            elif cell is not None:
                self._sheet.write_number(self._row, column, cell)
        self._row += 1


_WRITERS: dict[str, Callable[[Path, Sequence[str], Rows], None]] = {
    ".csv": _write_csv,
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
    ".xlsx": _write_xlsx,
}
