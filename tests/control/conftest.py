import pytest

from stepward.testing import Harness


@pytest.fixture
def ledger():
    """The outside world: what the writes did."""
    return []


def _harnesses(database):
    made = []

    def start(flow, *turns, **options):
        script = turns[0] if len(turns) == 1 and callable(turns[0]) else turns
        made.append(Harness(flow, script, **database() | options))
        return made[-1]

    yield start
    for harness in made:
        harness.close()
        assert harness.gemini.rejections == []


@pytest.fixture
def play():
    """Starts a Harness. The test fails if Gemini would have refused a request, or the script runs out."""
    yield from _harnesses(dict)


@pytest.fixture(params=["sqlite", "postgres"])
def play_on_both(request):
    server = request.getfixturevalue("postgres") if request.param == "postgres" else None
    yield from _harnesses(lambda: {"database_url": server.create_database()} if server else {})
