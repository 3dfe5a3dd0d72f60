"""The examples in the manual, for tests to run."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def examples(page, language="python"):
    """The fenced blocks of a page such as "docs/tools.md", in order."""
    blocks = re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / page).read_text(), re.M | re.S)
    assert blocks, f"{page} has no {language} example"
    return blocks
