"""CSV and TSV."""

import csv
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, count
from pathlib import Path

from stepward.errors import InvalidInput
from stepward.producers.tickets.fields import Want
from stepward.producers.tickets.mapping import Mapping
from stepward.producers.tickets.source import Record, Source
from stepward.producers.tickets.tables import find_header, table_source
from stepward.producers.tickets.text import read_lines

MAX_CELL = 16 * 2**20
_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_EXCEL_HINT = re.compile(r'"?sep=."?\s*', re.IGNORECASE).fullmatch
_FENCE = re.compile(r"```\w*").fullmatch


def open_delimited(path: Path, mapping: Mapping, wants: Sequence[Want]) -> Source:
    if mapping.rows:
        raise InvalidInput(f"--rows applies to JSON and xlsx, and {path.name} is delimited text")
    csv.field_size_limit(max(MAX_CELL, csv.field_size_limit()))  # The setting is the whole process's.
    rows = partial(_rows, path, mapping.encoding)
    headers = {mark: header for mark in _SEPARATORS if (header := find_header(_head(rows(mark)), wants))}
    mark = max(headers, key=lambda mark: headers[mark].likeness, default=",")
    if mark not in headers or not headers[mark].missing:
        deque(rows(mark), maxlen=0)  # Damage anywhere refuses the file before one ticket has run.
    kind = f"text separated by {_SEPARATORS[mark]}"
    return table_source(path.name, kind, headers.get(mark), partial(rows, mark), wants, delimiter=mark)


def _head(rows: Iterator[Record]) -> Iterator[Record]:
    with suppress(InvalidInput):  # Under the wrong separator, sound quoting looks broken.
        yield from rows


def _rows(path: Path, encoding: str, delimiter: str) -> Iterator[Record]:
    lines = read_lines(path, encoding)
    first = next(lines, "")
    reader = csv.reader(
        lines if _EXCEL_HINT(first) else chain([first], lines),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=True,
    )
    for number in count(1):
        before = reader.line_num
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if "field limit" in str(error):
                problem = f"has a cell of over {MAX_CELL >> 20} MB, or a quote that never closes"
            elif reader.line_num > before + 1:
                problem = (
                    "opens a quote that does not close properly, so the rows after it cannot be told apart"
                )
            else:
                yield number, None, 'its quotes do not pair up; inside a quoted cell, write " as ""'
                continue
            raise InvalidInput(
                f"Row {number} of {path.name} (line {before + 1}) {problem}. Mend the row or export again."
            ) from None
        if len(cells) != 1 or not _FENCE(cells[0]):
            yield number, cells, None
