"""A unified diff with its changed words marked, since a prompt's line is often a whole paragraph."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby

# Matching is quadratic.
_MOST_WORDS = 2000

Pieces = list[tuple[str, bool]]


def marked(lines: Sequence[str]) -> Iterator[tuple[str, Pieces]]:
    """Each block's HTML tag, and its text in pieces that did or did not change."""
    for changed, group in groupby(lines[1:], key=lambda line: line.startswith(("-", "+"))):
        block = list(group)
        if not changed:
            yield from (("span", [("⋯" if line.startswith("@@") else line[1:], False)]) for line in block)
            continue
        sides = {sign: [line[1:] for line in block if line[0] == sign] for sign in "-+"}
        old, new = (re.findall(r"\w+|\W", "\n".join(side)) for side in sides.values())
        compared = old and new and max(len(old), len(new)) <= _MOST_WORDS
        edits = SequenceMatcher(None, old, new).get_opcodes() if compared else []
        if sides["-"]:
            yield "del", _pieces(old, [(edit, i, j) for edit, i, j, _, _ in edits])
        if sides["+"]:
            yield "ins", _pieces(new, [(edit, i, j) for edit, _, _, i, j in edits])


def _pieces(words: list[str], spans: Sequence[tuple[str, int, int]]) -> Pieces:
    whole = [("equal", 0, len(words))]
    return [
        ("".join(words[start:end]), edit != "equal") for edit, start, end in spans or whole if start < end
    ]
