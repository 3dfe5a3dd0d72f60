import asyncio
import threading

import pytest

from stepward import Budget, Context, Escalate, KnownId, NotFound, Refuse, Unavailable, any_of, read
from stepward.testing import answer, call, fault, parallel, say
from tests.control.parts import READ, errors, offers, refunding, stop, told
from tests.support.shop import DONE, TICKET, Reply, Ticket, get_invoice, refund_tool, shop


def lookup_that(behave, **rules):
    @read(**rules)
    def lookup(order: str = "A") -> str:
        """Look an order up."""
        return behave(order)

    return lookup


def raising(error):
    def behave(*_):
        raise error

    return behave


LOOKUP = call("lookup")


def test_a_ticket_is_answered_and_the_model_sees_neither_caller_nor_metadata(play):
    harness = play(shop(), READ, DONE)
    outcome = harness.run(TICKET, caller={"user": "u_secret"}, metadata={"desk": "m_secret"})
    assert (outcome.status, outcome.output, outcome.tools) == (
        "completed",
        Reply(text="Done."),
        ("get_invoice",),
    )
    assert (outcome.model_calls, outcome.tool_calls) == (2, 1)
    assert "secret" not in str([request.body for request in harness.gemini.requests])


def test_the_trace_gives_back_each_request_as_it_was_sent(play):
    harness = play(shop(), READ, say("Not JSON"), DONE)
    harness.run(TICKET)
    trace = harness.trace()
    derived = [trace.request(n) for n, step in enumerate(trace.steps) if step.step == "replied"]
    assert derived == [request.body for request in harness.gemini.requests]


@pytest.mark.parametrize(
    ("turn", "kind", "fault"),
    [
        (call("wire_money"), "unknown_tool", "no such tool"),
        (call("refund"), "invalid_arguments", "cents: Field required"),
        (call("refund", cents=5, to="me"), "invalid_arguments", "to: Extra inputs"),
        (refunding("5"), "invalid_arguments", "cents: Input should be a valid integer"),
        (call("ask_customer", question="Why?"), "unknown_tool", "no such tool"),
    ],
)
def test_a_bad_call_runs_nothing_and_the_model_may_try_again(play, ledger, turn, kind, fault):
    harness = play(shop(refund_tool(ledger)), READ, turn, refunding(7), DONE)
    assert harness.run(TICKET).tool_calls == (2 if turn.calls[0].name == "ask_customer" else 3)
    error = harness.gemini.requests[2].results[-1].error
    assert fault in error.pop("message")
    made = turn.calls[0]
    assert error == {"type": kind, "tool": made.name, "arguments": made.arguments, "retryable": True}
    assert [cents for _, cents in ledger] == [7]


def test_a_prerequisite_must_have_succeeded_in_an_earlier_turn(play, ledger):
    lookup = lookup_that(raising(Refuse("No such order.")))
    flow = shop(lookup, refund_tool(ledger, after=[any_of(lookup, get_invoice)]))
    harness = play(flow, LOOKUP, refunding(1), parallel(READ, refunding(2)), refunding(3), DONE)
    harness.run(TICKET)
    assert errors(harness) == ["refused", "prerequisite_missing", None, "prerequisite_missing", None]


@pytest.mark.parametrize("verdict", [False, 0, "Not your account.", {"allowed": False}])
def test_authorize_allows_only_by_none_or_true(play, verdict):
    harness = play(shop(authorize=lambda ctx: verdict))
    assert stop(harness.run(TICKET)) == ("blocked", "not_authorized")
    assert harness.gemini.requests == []


def test_a_broken_guard_lets_nothing_through(play):
    harness = play(shop(authorize=raising(KeyError("role"))))
    assert stop(harness.run(TICKET)) == ("in_review", "guard_failed")
    assert harness.gemini.requests == []


def test_an_exception_reaches_the_model_as_a_summary_and_the_trace_whole(play):
    harness = play(shop(lookup_that(raising(OSError("password=hunter2")))), LOOKUP, LOOKUP)
    assert stop(harness.run(TICKET)) == ("in_review", "tool_failed")
    assert told(harness).error["message"] == "lookup failed with OSError."
    assert "OSError: password=hunter2" in harness.trace().calls[0].traceback


def test_a_refusal_is_not_a_failure(play):
    harness = play(shop(lookup_that(raising(Refuse("No such order.")))), *[LOOKUP] * 4, DONE)
    assert harness.run(TICKET).status == "completed"
    assert told(harness).error["message"] == "No such order."


def test_a_tool_can_escalate_with_a_code_and_a_flag(play):
    signal = Escalate("Two totals.", code="conflict", flag="ledger")
    outcome = play(shop(lookup_that(raising(signal))), LOOKUP).run(TICKET)
    assert (*stop(outcome), outcome.message, outcome.flags) == (
        "in_review",
        "conflict",
        "Two totals.",
        ("ledger",),
    )


def test_when_the_model_escalates_nothing_beside_it_runs(play, ledger):
    harness = play(shop(refund_tool(ledger)), READ, parallel(refunding(1), call("escalate", reason="Odd.")))
    assert stop(harness.run(TICKET)) == ("in_review", "model_escalated")
    assert (harness.review.message, ledger) == ("Odd.", [])


def test_a_read_that_times_out_is_retried_once_and_its_time_is_free(play):
    @read(timeout=0.2)
    async def lookup() -> None:
        """Never answer."""
        await asyncio.Event().wait()

    harness = play(shop(lookup, budget=Budget(seconds=1000)), LOOKUP, DONE)
    harness.run(TICKET)
    while harness.resume().status != "completed":  # On a busy machine the call may have had to wait.
        harness.advance(60)
    trace = harness.trace()
    retries = [step for step in trace.steps if getattr(step, "reason", None) == "tool_timeout"]
    assert (len(retries), errors(harness)) == (1, ["timeout"])
    assert trace.state().own.seconds == pytest.approx(sum(reply.seconds for reply in trace.replies))


def test_reads_of_one_turn_run_together(play):
    together = threading.Barrier(3, timeout=20)
    lookups = parallel(*(call("lookup", order=order) for order in "ABC"))
    harness = play(shop(lookup_that(lambda order: (together.wait(), order)[1])), lookups, DONE)
    harness.run(TICKET)
    assert [result.output for result in harness.gemini.requests[-1].results] == ["A", "B", "C"]


def test_waiting_spends_no_budget(play):
    outages = [Unavailable("Down.", retry_in=600)] * 2

    def behave(order):
        if outages:
            raise outages.pop()
        return order

    flow = shop(lookup_that(behave), budget=Budget(model_calls=2, tool_calls=1, seconds=100))
    harness = play(flow, fault(503), LOOKUP, DONE)
    assert harness.run(TICKET).status == "running"
    assert [harness.advance(n).status for n in (120, 500, 500, 1000)] == ["running"] * 3 + ["completed"]


@pytest.mark.parametrize("retry_in", [0, -1, float("nan")])
def test_a_tool_that_asks_to_be_retried_at_once_cannot_spin(play, retry_in):
    harness = play(shop(lookup_that(raising(Unavailable(retry_in=retry_in)))), LOOKUP)
    assert harness.run(TICKET).status == "running"
    assert all(step.retry_in > 0 for step in harness.trace().state().stalls)
    assert stop(harness.advance(27 * 3600)) == ("in_review", "waited_too_long")


@pytest.mark.parametrize(
    ("budget", "turn", "calls"),
    [
        ({"model_calls": 3}, READ, (3, 3)),
        ({"tool_calls": 3}, parallel(READ, READ), (2, 3)),
        ({"tool_calls": 1}, call("wire_money"), (2, 1)),
        ({"seconds": 0.001}, READ.after(0.002), (1, 0)),
        ({"usd": 0.025}, READ.using(prompt=9000, output=0, thoughts=100), (3, 2)),
    ],
)
def test_each_budget_stops_the_run(play, budget, turn, calls):
    prices = {"gemini-3.8-flash": {"input": 1, "output": 10}}
    outcome = play(shop(budget=Budget(**budget)), lambda _: turn, prices=prices).run(TICKET)
    assert stop(outcome) == ("in_review", f"budget_{next(iter(budget))}")
    assert (outcome.model_calls, outcome.tool_calls) == calls


def test_only_invalid_calls_end_with_a_person(play):
    assert stop(play(shop(), lambda _: call("wire_money")).run(TICKET)) == ("in_review", "invalid_calls")


def test_a_deadline_ends_a_wait(play):
    harness = play(shop(lookup_that(raising(Unavailable(retry_in=3000)))), LOOKUP)
    harness.run(TICKET, deadline=600)
    assert stop(harness.advance(601)) == ("in_review", "deadline")


def test_an_invalid_answer_gets_one_repair_turn_without_tools(play):
    harness = play(shop(), say("Hello"), answer(words="Hello"))
    assert stop(harness.run(TICKET)) == ("in_review", "invalid_output")
    assert [mode for mode, *_ in offers(harness)] == ["AUTO", "NONE"]
    assert harness.review.draft == {"words": "Hello"}


def test_checks_judge_the_answer_against_the_state(play):
    def grounded(ctx, reply):
        if not ctx.results(get_invoice):
            raise Refuse("Look at the invoice first.")

    harness = play(shop(checks=[grounded]), DONE, READ, DONE, DONE, DONE)
    assert harness.run(TICKET).status == "completed"
    assert "Look at the invoice first." in harness.gemini.requests[1].texts[0]
    assert stop(harness.run(TICKET)) == ("in_review", "check_failed")


def test_result_is_typed_and_does_not_guess(play):
    lookup, seen = lookup_that(str.lower), []

    def inspect(ctx: Context[Ticket], reply):
        with pytest.raises(NotFound, match="different arguments"):
            ctx.result(lookup)
        with pytest.raises(NotFound, match="no such result"):
            ctx.result(lookup, order="C")
        seen.extend([ctx.result(lookup, order="A"), ctx.results(lookup), ctx.result(get_invoice).cents])

    play(shop(lookup, checks=[inspect]), parallel(LOOKUP, call("lookup", order="B"), READ), DONE).run(TICKET)
    assert seen == ["a", ["a", "b"], 5000]


def test_a_large_result_is_cut_for_the_model_and_stored_whole(play):
    harness = play(shop(lookup_that(lambda _: "x" * 1000), settings={"max_result_chars": 100}), LOOKUP, DONE)
    harness.run(TICKET)
    assert told(harness).output == "x" * 100 + "… [cut: 900 more characters]"
    assert harness.trace().calls[0].output == "x" * 1000


def test_a_known_id_must_have_been_given_whole(play):
    @read
    def track(id: KnownId) -> str:
        """Track something."""
        return "on its way"

    ids = ["in_acct_1", "acct", "", "W-12", "W-123", "acct_1"]
    tracks = parallel(*(call("track", id=id) for id in ids))
    harness = play(shop(track), parallel(READ, tracks), call("track", id="in_acct_1"), DONE)
    harness.run(TICKET | {"message": "Where is W-123?"})
    results = harness.gemini.requests[-1].results[1:]
    assert [each.arguments["id"] for each in results if each.output] == ["W-123", "acct_1", "in_acct_1"]
    assert results[0].error["type"] == "invalid_arguments"


def test_a_lifespan_opens_once_and_gives_deps(play):
    events = []

    async def lifespan():
        events.append("open")
        yield "pool"
        events.append("close")

    harness = play(shop(lifespan=lifespan, authorize=lambda ctx: events.append(ctx.deps)), DONE, DONE)
    harness.run(TICKET)
    harness.run(TICKET)
    harness.close()
    assert events == ["open", "pool", "pool", "close"]
