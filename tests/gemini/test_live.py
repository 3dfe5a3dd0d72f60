"""The opt-in live test, run against the offline Gemini so that it cannot rot."""

import pytest

from stepward.testing import OfflineGemini, answer, call, route
from tests.gemini import live
from tests.gemini.support import BAD_KEY, Switch


def model(request):
    if request.is_router:
        return route("question" if request.model_turns else "refund")
    match [result.output for result in request.results]:
        case []:
            return call("get_invoice")
        case [invoice]:
            return call("refund", invoice_id=invoice["id"], cents=invoice["cents"])
        case [_, refund]:
            return answer(refund, customer_message="It is refunded.")


@pytest.fixture
def gemini(monkeypatch):
    with OfflineGemini(model) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


def test_it_passes_with_a_model_that_behaves(gemini, tmp_path):
    live.test_a_routed_refund_and_a_follow_up(tmp_path)
    assert len(gemini.requests) == 6 and gemini.rejections == []


def test_it_fails_at_once_with_googles_words_when_the_key_is_bad(gemini, tmp_path):
    gemini.script = Switch(BAD_KEY)
    with pytest.raises(AssertionError, match="API key not valid"):
        live.test_a_routed_refund_and_a_follow_up(tmp_path)
