"""Fitting text to a terminal's width. Ids and codes are never split, so that they can be copied."""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len, chop_cells, set_cell_size

_GAP = "  "
# Prose that is squeezed further than this is harder to read than a second line.
_NARROWEST = 24


def columns() -> int:
    """A pipe has no width, so that `grep` sees whole lines."""
    known = sys.stdout.isatty() or os.environ.get("COLUMNS")
    return shutil.get_terminal_size().columns if known else sys.maxsize


def wrap(text: str, width: int) -> list[str]:
    """Breaks at spaces, and inside a word only if it is longer than a line."""
    lines = []
    for given in text.split("\n"):
        if cell_len(given) <= width:
            lines.append(given)
            continue
        line, used = list[str](), -1
        for word in given.split(" "):
            size = cell_len(word)
            for piece in chop_cells(word, width) if size > width else [word]:
                size = cell_len(piece)
                if line and used + 1 + size > width:
                    lines.append(" ".join(line).rstrip())
                    line, used = [], -1
                line.append(piece)
                used += 1 + size
        lines.append(" ".join(line))
    return lines


def table(rows: Sequence[Sequence[str]], room: int) -> Iterator[list[str]]:
    """The lines of each row. Prose is wrapped first; columns that still do not fit go on a second line."""
    cells = list(zip(*rows, strict=True))
    full = [max(cell_len(line) for cell in column for line in cell.split("\n")) for column in cells]
    words = [max((cell_len(word) for cell in column for word in cell.split()), default=0) for column in cells]
    widest = max(_NARROWEST, room - len(_GAP))
    least = [min(size, widest, max(word, _NARROWEST)) for size, word in zip(full, words, strict=True)]

    bands: list[dict[int, int]] = [{}]

    def spare() -> int:
        return room - sum(bands[-1].values()) - len(_GAP) * (len(bands[-1]) - (len(bands) == 1))

    def widen() -> None:
        for position in sorted(bands[-1], key=lambda position: full[position]):
            bands[-1][position] += max(0, min(spare(), full[position] - least[position]))

    for position, size in enumerate(least):
        if bands[-1] and size + len(_GAP) > spare():
            widen()
            bands.append({})
        bands[-1][position] = size
    widen()

    for row in rows:
        lines = []
        for band in bands:
            wrapped = [wrap(row[position], size) for position, size in band.items()]
            for parts in zip_longest(*wrapped, fillvalue=""):
                if line := _GAP.join(map(set_cell_size, parts, band.values())).rstrip():
                    lines.append(line if band is bands[0] else _GAP + line)
        yield lines
