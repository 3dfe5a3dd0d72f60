"""The lines of a text file, in flat memory."""

import io
from collections.abc import Iterator
from pathlib import Path

import webencodings

from stepward.errors import InvalidInput

MAX_TEXT = 256 * 2**20
"""Characters held at once: one line, or one JSON document."""
_CHUNK = 2**18


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    """Yield each line with its line end. A byte-order mark overrides `encoding`, and nothing is guessed."""
    if webencodings.lookup(encoding) is None:
        raise InvalidInput(f"{encoding!r} is not a known encoding. Use a name such as windows-1252.")
    count = 0
    rest = ""
    try:
        with path.open("rb") as file:
            # Reading as much again as is left over keeps a very long line linear.
            blocks = iter(lambda: file.read(max(_CHUNK, len(rest))), b"")
            chunks, _ = webencodings.iter_decode(blocks, encoding, errors="strict")
            for chunk in chunks:
                *lines, rest = io.StringIO(rest + chunk, newline="").readlines() or [""]
                if len(rest) > MAX_TEXT:
                    raise InvalidInput(f"{path.name} has a line of over {MAX_TEXT >> 20} MB. Split the file.")
                count += len(lines)
                yield from lines
    except UnicodeDecodeError as error:
        line = count + rest.endswith("\n") + error.object.count(b"\n", 0, error.start) + 1
        raise InvalidInput(
            f"{path.name} is not {error.encoding} text: line {line} has the byte "
            f'0x{error.object[error.start]:02X}. Save it as "CSV UTF-8" or xlsx, or name its encoding: '
            "Excel's plain CSV in Western Europe and the Americas is --encoding windows-1252."
        ) from None
    if rest:
        yield rest
