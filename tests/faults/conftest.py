from contextlib import ExitStack

import pytest

from benchmarks.faults.site import Site
from tests.support.servers import Postgres, Redis


@pytest.fixture
def open_site(request):
    """Makes a site whose leases are short, so that tests need not wait ten seconds for each.

    It has servers of its own, unless it is `embedded` or `shares` those that a test must leave alone.
    """
    with ExitStack() as exits:

        def open_site(latency=0, shares=(), **options):
            if shares:
                options |= {"embedded": True} | {name: request.getfixturevalue(name) for name in shares}
            if not options.get("embedded") and (reason := Postgres.missing() or Redis.missing()):
                pytest.skip(reason)
            return exits.enter_context(Site(latency, **{"lease_seconds": 3} | options))

        yield open_site
