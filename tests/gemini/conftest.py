from contextlib import ExitStack

import pytest

from stepward.testing import Harness


@pytest.fixture
def play():
    """Starts a Harness. The test fails if Gemini would have refused a request, or the script runs out."""
    made = []
    with ExitStack() as exits:

        def start(flow, *turns, **settings):
            script = turns[0] if len(turns) == 1 and callable(turns[0]) else turns
            made.append(exits.enter_context(Harness(flow, script, **settings)))
            return made[-1]

        yield start
    assert [why for harness in made for why in harness.gemini.rejections] == []
