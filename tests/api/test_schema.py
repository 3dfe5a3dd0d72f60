"""Schemathesis: no generated request gets a 5xx, or an answer that the OpenAPI document does not describe.

STEPWARD_TEST_EXAMPLES=200 searches for longer.
"""

import os

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from stepward import Submission
from tests.api.conftest import open_site, ticket
from tests.support.sites import connected

EXAMPLES = int(os.environ.get("STEPWARD_TEST_EXAMPLES", "6"))
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


@pytest.fixture
def site(tmp_path, postgres):
    """PostgreSQL is the stricter about what a parameter may hold."""
    with open_site(tmp_path, postgres) as site:
        yield site


def test_every_operation(site):
    client = site.client
    ended, _ = client.submit_many("shop", [ticket(), ticket("refund")])
    batch = client.batches.create("shop", [Submission(ticket("refund"), key="1"), {}]).id
    site.work()
    # Made-up names alone would get no further than a 404. The run has ended, so nothing waits for it.
    real = {"flow": "shop", "run_id": ended.id, "batch_id": batch, "other_id": batch}
    real |= {"review_id": client.reviews.list()[0].id, "release": client.releases.list()[0].id}
    headers = {"Authorization": f"Bearer {client.tokens.create('fuzz', role='admin').secret}"}
    with connected(site.url) as http:
        schema = schemathesis.openapi.from_dict(http.get("/openapi.json").json())
    schema.config.generation.update(with_security_parameters=False)
    statuses = set()

    def search(operation):
        modes = (operation.as_strategy(generation_mode=mode) for mode in GenerationMode)

        @given(st.one_of(*modes), st.integers(0, 3))
        @settings(
            max_examples=EXAMPLES,
            derandomize=True,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        def send(case, plausible):
            if plausible < 3:
                names = case.path_parameters or {}
                case.path_parameters = {name: real.get(name, value) for name, value in names.items()}
                case.query = {name: value for name, value in (case.query or {}).items() if name != "tenant"}
            if operation.path.endswith("{flow}/runs") and case.query:
                case.query.pop("wait", None)
            response = case.call(site.url, headers=headers, timeout=60, allow_redirects=False)
            statuses.add(response.status_code)
            case.validate_response(response, checks=CHECKS)

        send()

    for operation in schema.get_all_operations():
        search(operation.ok())
    assert {200, 404, 409, 422} <= statuses
