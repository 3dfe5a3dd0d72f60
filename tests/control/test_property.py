"""Whatever the model, the tools and people do, a run ends within its budget and makes no forbidden call."""

import uuid
from collections import Counter
from contextlib import contextmanager

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from stepward.controller import budget, calls
from stepward.controller.state import Call
from stepward.models.reviews import Kind
from stepward.producers.reviews import actions_for
from stepward.testing import Harness, call, empty, finish, parallel, route, say
from tests.control.world import FAULTS, World, flow_for
from tests.support.shop import DONE, TICKET


def mostly(usual, other, times=3):
    return st.sampled_from([usual] * times + [other]).flatmap(lambda strategy: strategy)


AMOUNTS = st.sampled_from([500, 501, 50, 51, 5000])
ANY_CALL = st.one_of(
    st.builds(
        call, st.sampled_from(["refund", "close"]), cents=mostly(AMOUNTS, st.sampled_from([0, "5", 1.5]))
    ),
    st.sampled_from([call("look"), call("ask_customer", question="Why?")]),
    st.sampled_from([call("escalate", reason="Odd."), call("steal"), call("look", at="others")]),
)
WILD = mostly(
    st.lists(ANY_CALL, min_size=1, max_size=3).map(lambda made: parallel(*made)),
    st.sampled_from([DONE, say("Hi"), empty(), finish("MAX_TOKENS"), finish("SAFETY", calls=[call("look")])]),
)
ROUTES = mostly(
    st.sampled_from([route("money"), route("leave")]),
    st.sampled_from([route("money", 0.2), route("legal"), route("unsure"), route("other"), say("money")]),
)
ACTS = mostly(st.just("yes"), st.sampled_from(["no", "edit", "words", "resolve", "wait", "cancel"]), 1)
STORIES = st.fixed_dictionaries(
    {
        "routed": st.booleans(),
        "caller": mostly(st.just("agent"), st.sampled_from(["guest", "stranger"]), 7),
        "route": ROUTES,
        "moves": st.lists(mostly(st.lists(AMOUNTS, min_size=1, max_size=2), WILD, 1), min_size=4, max_size=8),
        "results": st.lists(mostly(st.just("ok"), st.sampled_from(list(FAULTS))), min_size=4, max_size=6),
        "acts": st.lists(st.tuples(ACTS, AMOUNTS), min_size=5, max_size=8),
    }
)


def as_customer(harness, world, question, act):
    confirming = question.startswith("Close")
    if confirming and act == "yes":
        world.consents.append(("close", {"cents": int(question.split()[-1][:-1])}))
        harness.last.confirm()
    elif confirming and act == "no":
        world.declined.add("close")
        harness.last.confirm(False)
    else:
        harness.last.reply("Yes, go ahead.")


def as_reviewer(harness, world, act, cents):
    item, reviews = harness.review, harness.reviews
    if item.kind is Kind.UNKNOWN_WRITE:
        if act == "yes":
            world.applied.append((item.tool, item.arguments))
            world.succeeded.add(item.tool)
        reviews.settle(item.id, by="ana", happened=act == "yes")
    elif act == "no":
        world.declined.add(item.tool)
        reviews.reject(item.id, by="ana", reason="No.")
    elif act == "resolve":
        reviews.resolve(item.id, by="ana", output={"text": "From Ana."})
    elif act in ("yes", "edit") and "approve" in actions_for(item):
        edit = {"cents": cents} if act == "edit" and item.tool else None
        world.consents.append((item.tool, edit or item.arguments))
        reviews.approve(item.id, by="ana", arguments=edit)
    else:
        world.model_calls, world.keys = 0, set()
        reviews.send_back(item.id, by="ana", guidance="Try again.")


def live_through(harness, world, acts):
    outcome = harness.run(TICKET | {"account_id": uuid.uuid4().hex}, caller=world.caller)
    for act, cents in [*acts, ("cancel", 0), ("no", 0)]:
        if outcome.status == "running" and act != "cancel":
            for _ in range(30):  # Each wait ends a backoff, and no run may wait for 26 hours on end.
                if (outcome := harness.advance(14 * 3600)).status != "running":
                    break
            world.hold(outcome.status.settled, "a run that goes on by itself")
        if outcome.ended_at:
            break
        if act == "cancel":
            world.cancelled = True
            harness.last.cancel()
        elif act == "wait":
            harness.advance(4 * 86400)
        elif outcome.question:
            as_customer(harness, world, outcome.question, act)
        else:
            as_reviewer(harness, world, act, cents)
        outcome = harness.resume()
    world.hold(outcome.ended_at, "a run that does not end")
    world.reached.update([outcome.status, f"applied {outcome.applied}"])


@contextmanager
def stage():
    worlds = []

    def start(routed):
        return Harness(flow_for(lambda: worlds[-1], routed), lambda request: worlds[-1].model(request))

    with start(False) as free, start(True) as routed:

        def check(story):
            acts = story.pop("acts")
            worlds.append(world := World(**story))
            harness = routed if world.routed else free
            live_through(harness, world, acts)
            assert world.broken + harness.gemini.rejections == []

        yield check, worlds


def explore(check, *phases):
    @seed(1)
    @settings(
        max_examples=120,
        database=None,
        deadline=None,
        phases=[Phase.generate, *phases],
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
    )
    @given(STORIES)
    def run(story):
        check(story)

    run()


def test_any_run_ends_within_its_budget_and_makes_no_forbidden_call():
    with stage() as (check, worlds):
        explore(check, Phase.shrink)
    reached = sum((world.reached for world in worlds), Counter())
    depths = ["consented refund", "consented close", "retry", "applied True", "completed", "cancelled"]
    assert all(reached[depth] for depth in depths), reached


def lets_any_tool_through(release, state, made):
    return None if made.name in release.tools else calls.refusal(made, "unknown_tool", "No.")


@pytest.mark.parametrize(
    ("bug", "caught"),
    [
        ((Call, "grants", lambda *_: set(Kind)), "a write without consent"),
        ((calls, "_screen", lets_any_tool_through), "not offered|before its read"),
        (
            (
                budget,
                "left",
                lambda release, state: budget.Room(9 - state.stint.spent.model_calls, 7, 1, None),
            ),
            "over the budget",
        ),
    ],
    ids=["approval", "prerequisites", "budget"],
)
def test_the_observer_catches_a_planted_bug(monkeypatch, bug, caught):
    monkeypatch.setattr(*bug)
    with stage() as (check, _), pytest.raises(AssertionError, match=caught):
        explore(check)
