import pytest

from stepward import Approval, Budget, Refuse, Route, read
from stepward.testing import call, fault, finish, parallel, raw, route, say
from tests.control.parts import READ, amounts, errors, offers, refunding, stop
from tests.support.shop import DONE, TICKET, get_invoice, refund_tool, shop

REFUND = route("refund")
FORCE_READ = ("ANY", "get_invoice", "escalate")
FORCE_WRITE = ("ANY", "refund", "escalate")
FREE = ("AUTO", "get_invoice", "escalate")


def routed(refund, *more, allow=None, **options):
    routes = [
        Route("refund", "Wants money back", phases=[get_invoice, refund], allow=allow),
        Route("question", "Asks about a bill", tools=[get_invoice]),
        *more,
    ]
    return shop(refund, routes=routes, **options)


def test_the_wire_and_the_record_show_each_phase(play, ledger):
    harness = play(routed(refund_tool(ledger)), route("refund", 0.9, "in_1"), READ, refunding(5), DONE)
    outcome = harness.run(TICKET)
    router = harness.gemini.requests[0]
    assert router.model == "gemini-3.5-flash-lite"
    assert router.routes == ["refund", "question", "unsure", "unsupported"]
    assert offers(harness) == [FORCE_READ, FORCE_WRITE, FREE]
    assert (outcome.route, outcome.confidence, outcome.applied, outcome.model_calls) == (
        "refund",
        0.9,
        True,
        4,
    )
    trace = harness.trace()
    assert [(turn.mode, *turn.allowed) for turn in trace.routing.turns] == offers(harness)
    assert ([turn.phase for turn in trace.routing.turns], trace.routing.target) == ([1, 2, None], "in_1")
    assert outcome.usd == pytest.approx(sum(reply.usd for reply in trace.replies))
    assert trace.replies[0].usd > 0


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        (route("unsure"), "unsure"),
        (route("unsupported"), "unsupported"),
        (route("refund", 0.69), "low_confidence"),
        (route("refund", 7), "unreadable"),
        (route("wire_money"), "unreadable"),
        (say("refund"), "unreadable"),
        (finish("MAX_TOKENS", REFUND.text), "unreadable"),
        (raw({}), "unreadable"),
    ],
)
def test_a_doubtful_route_forces_nothing_and_offers_no_write(play, ledger, reply, why):
    harness = play(routed(refund_tool(ledger)), reply, READ, refunding(5), DONE)
    assert harness.run(TICKET).applied is None
    assert (harness.trace().routing.fallback, offers(harness)) == (why, [FREE] * 3)
    assert (errors(harness), ledger) == ([None, "not_allowed"], [])


def test_the_routers_outage_is_waited_out(play, ledger):
    harness = play(routed(refund_tool(ledger)), fault(503), REFUND, READ, refunding(5), DONE)
    assert (harness.run(TICKET).status, offers(harness)) == ("running", [])
    assert harness.advance(120).applied is True


def test_the_router_counts_against_the_budget_and_its_model_is_a_setting(play, ledger):
    flow = routed(refund_tool(ledger), budget=Budget(model_calls=1))
    harness = play(flow, REFUND, router_model="gemini-3.8-flash")
    assert stop(harness.run(TICKET)) == ("in_review", "budget_model_calls")
    assert harness.gemini.requests[0].model == "gemini-3.8-flash"


def test_the_controller_enforces_each_phases_names_itself(play, ledger):
    turns = [refunding(1), READ, READ, refunding(2), refunding(3), DONE]
    harness = play(routed(refund_tool(ledger)), REFUND, *turns)
    harness.run(TICKET)
    assert errors(harness) == ["not_allowed", None, "not_allowed", None, "not_allowed"]
    assert amounts(ledger) == [2]


def test_a_forced_mode_cannot_loop_for_ever(play, ledger):
    """google/adk-python#4179"""

    @read
    def get_invoice() -> None:
        """Fail."""
        raise OSError

    route_ = Route("refund", "Wants money back", phases=[get_invoice])
    flow = shop(tools=[get_invoice], routes=[route_], budget=Budget(failures=10))
    harness = play(flow, lambda request: REFUND if request.is_router else READ)
    outcome = harness.run(TICKET)
    assert (*stop(outcome), outcome.applied) == ("in_review", "phase_exhausted", False)
    assert offers(harness) == [FORCE_READ] * 3


def test_after_a_refusal_the_model_may_explain_and_the_misfire_can_be_found(play, ledger):
    def too_much(cents):
        raise Refuse("Too much.")

    harness = play(routed(refund_tool(ledger, check=too_much)), REFUND, READ, refunding(5), DONE)
    outcome = harness.run(TICKET)
    assert offers(harness)[-1] == ("AUTO", "refund", "get_invoice", "escalate")
    assert (outcome.status, outcome.applied) == ("completed", False)
    assert [each.id for each in harness.client.runs.list(applied=False)] == [outcome.id]


def test_a_write_is_not_forced_against_a_reviewers_guidance(play, ledger):
    harness = play(routed(refund_tool(ledger, approval=Approval())), REFUND, READ, refunding(5), DONE)
    harness.run(TICKET)
    harness.reviews.send_back(harness.review.id, by="ana", guidance="No refund. Explain the policy.")
    assert (harness.resume().status, offers(harness)[-1][0], ledger) == ("completed", "AUTO", [])


def test_a_phase_of_several_reads_does_not_strand_a_write_that_needs_them_all(play, ledger):
    @read
    def get_policy() -> str:
        """Return the policy."""
        return "Be kind."

    refund = refund_tool(ledger, after=[get_invoice, get_policy])
    routes = [Route("refund", "Wants money back", phases=[[get_invoice, get_policy], refund])]
    harness = play(
        shop(get_policy, refund, routes=routes), REFUND, READ, call("get_policy"), refunding(5), DONE
    )
    assert harness.run(TICKET).applied is True
    assert offers(harness)[:3] == [
        ("ANY", "get_invoice", "get_policy", "escalate"),
        ("ANY", "get_policy", "refund", "escalate"),
        FORCE_WRITE,
    ]


def test_a_phase_takes_all_the_writes_of_its_turn(play, ledger):
    harness = play(routed(refund_tool(ledger)), REFUND, READ, parallel(refunding(1), refunding(2)), DONE)
    harness.run(TICKET)
    assert (amounts(ledger), offers(harness)[-1]) == ([1, 2], FREE)


def test_a_forced_phase_offers_the_question_which_costs_no_attempt(play, ledger):
    asking = [call("ask_customer", question="Which?")] * 3
    harness = play(routed(refund_tool(ledger), ask=True), REFUND, *asking, READ, refunding(5), DONE)
    harness.run(TICKET)
    assert [harness.reply("That one.").applied for _ in asking] == [False, False, True]
    assert offers(harness)[0] == (*FORCE_READ, "ask_customer")


def test_a_caller_whom_no_route_could_help_skips_the_router(play, ledger):
    harness = play(routed(refund_tool(ledger), allow=lambda ctx: ctx.caller == "agent"), DONE)
    assert harness.run(TICKET, caller="guest").route == "skipped"
    assert (len(harness.gemini.requests), offers(harness)) == (1, [FREE])


def test_the_router_cannot_choose_a_route_that_the_caller_lacks(play, ledger):
    legal = Route("legal", "Threatens to sue", escalate=True)
    harness = play(routed(refund_tool(ledger), legal, allow=lambda ctx: False), REFUND, DONE)
    harness.run(TICKET)
    assert "refund" not in harness.gemini.requests[0].routes
    assert offers(harness) == [FREE]


def test_a_route_withdrawn_during_a_review_blocks_its_write(play, ledger):
    agents = {"sam"}
    flow = routed(refund_tool(ledger, approval=Approval()), allow=lambda ctx: ctx.caller in agents)
    harness = play(flow, REFUND, READ, refunding(5))
    harness.run(TICKET, caller="sam")
    agents.clear()
    harness.reviews.approve(harness.review.id, by="ana")
    assert (stop(harness.resume()), ledger) == (("blocked", "not_authorized"), [])


def test_a_route_can_go_straight_to_a_person(play, ledger):
    legal = Route("legal", "Threatens to sue", escalate=True, flag="legal_threat")
    harness = play(routed(refund_tool(ledger), legal), route("legal"), DONE)
    outcome = harness.run(TICKET)
    assert (*stop(outcome), outcome.flags, offers(harness)) == ("in_review", "legal", ("legal_threat",), [])
    harness.reviews.send_back(harness.review.id, by="ana", guidance="It is only a question.")
    assert (harness.resume().status, offers(harness)) == ("completed", [FREE])


def test_any_route_can_raise_a_flag(play):
    harness = play(
        shop(routes=[Route("upset", "Is upset", tools=[get_invoice], flag="churn")]), route("upset"), DONE
    )
    outcome = harness.run(TICKET)
    assert (outcome.status, outcome.flags) == ("completed", ("churn",))
