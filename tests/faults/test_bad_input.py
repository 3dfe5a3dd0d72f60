"""Hostile values from a caller, a tool or the model lose no paid result and wedge no run."""

import asyncio
import json

import pytest

from stepward import Context, Escalate, Flow, InvalidInput, Refuse, read, write
from stepward.testing import answer, call, conversation, raw
from stepward.testing.signatures import sign
from tests.support.inline import inline
from tests.support.shop import DONE, SHOP, TICKET, Ticket


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def cycle():
    value = {}
    value["self"] = value
    return value


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


class Falsy(Exception):
    def __len__(self):
        return 0


TEXT, STORED = "a\0b\ud800c \\u0000 %s :now '", "a\0b\ufffdc \\u0000 %s :now '"
KEPT = {
    "text": (TEXT, STORED),
    "subclass": (type("Markup", (str,), {})(TEXT), STORED),
    "key": ({TEXT: 1}, {STORED: 1}),
    "nan": ([float("nan"), float("-inf")], ["NaN", "-Infinity"]),
    "big_number": (10**30, 10**30),
    "large": ("x" * 2_000_000, "x" * 2_000_000),
    "deep": (nested(60), nested(60)),
}
REFUSED = {
    "huge": "x" * 6_000_000,
    "too_deep": nested(5000),
    "cycle": cycle(),
    "object": object(),
    "huge_number": 10**5000,
}
RAISED = {
    "error": ValueError(TEXT),
    "unprintable": Unprintable(),
    "refuse": Refuse(TEXT),
    "escalate": Escalate(TEXT),
    "exit": SystemExit(3),
    "stop": StopIteration(),
    "falsy": Falsy(),
    "cancelled": asyncio.CancelledError(),
}
VALUES = {name: given for name, (given, _) in KEPT.items()} | REFUSED


def give(ctx):
    if ctx.input.message in RAISED:
        raise RAISED[ctx.input.message]
    return VALUES.get(ctx.input.message)


@read
def look(ctx: Context[Ticket], note: str = "", amount: float = 0) -> object:
    """Look."""
    return give(ctx)


@write
def change(ctx: Context[Ticket]) -> object:
    """Change."""
    return give(ctx)


FLOW = Flow(SHOP, prompt="Help.", tools=[look, change], on_outcome=lambda ctx, outcome: None)


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def play(request, tmp_path_factory):
    postgres = request.getfixturevalue("postgres") if request.param == "postgres" else None
    with inline([FLOW], tmp_path_factory.mktemp("bad"), postgres) as site:

        def play(*turns, message="hello", **options):
            site.gemini.script = conversation(*turns) if turns[0].kind != "raw" else turns
            run = site.client.submit(SHOP, TICKET | {"message": message}, **options)
            site.work()
            trace = run.trace()
            assert trace.outcome.status.settled, trace.steps[-1]
            json.dumps(trace.as_json(), allow_nan=False, ensure_ascii=False).encode()
            return trace

        play.client = site.client
        yield play


def test_a_callers_odd_text_is_kept(play):
    trace = play(DONE, message=TEXT, caller={TEXT: TEXT}, metadata={TEXT: TEXT})
    assert (trace.job.input["message"], trace.job.request.caller) == (STORED, {STORED: STORED})


@pytest.mark.parametrize("where", ["input", "caller", "metadata"])
@pytest.mark.parametrize("name", [*REFUSED, "nan"])
def test_a_callers_impossible_value_is_refused_by_name(play, where, name):
    given = {"input": TICKET} | {where: TICKET | {"extra": VALUES[name]}}
    with pytest.raises(InvalidInput, match=f"The {where} (is|holds)"):
        play.client.submit(SHOP, **given)


@pytest.mark.parametrize("option", ["key", "subject"])
@pytest.mark.parametrize("value", [TEXT, "x" * 10_000, " "], ids=["odd", "long", "blank"])
def test_an_impossible_label_is_refused(play, option, value):
    with pytest.raises(InvalidInput, match=option):
        play.client.submit(SHOP, TICKET, **{option: value})


@pytest.mark.parametrize("tool", ["look", "change"])
@pytest.mark.parametrize("name", KEPT)
def test_an_odd_result_is_kept(play, tool, name):
    trace = play(call(tool), DONE, message=name, subject=f"{tool}-{name}")
    assert (trace.outcome.status, trace.calls[0].output) == ("completed", KEPT[name][1])


@pytest.mark.parametrize("name", REFUSED)
def test_an_impossible_result_fails_a_read_and_still_counts_a_write_as_applied(play, name):
    assert play(call("look"), DONE, message=name).calls[0].error.type == "failed"
    (applied,) = play(call("change"), DONE, message=name).calls
    assert applied.error is None
    assert "was applied" in applied.output


@pytest.mark.parametrize("name", RAISED)
def test_whatever_a_tool_raises_is_recorded(play, name):
    assert play(call("look"), DONE, message=name).calls[0].error
    written = play(call("change"), DONE, message=name, subject=name).outcome
    assert (written.reason == "unknown_write") == (name not in ("refuse", "escalate"))


def reply(part):
    usage = '"usageMetadata":{"promptTokenCount":10,"candidatesTokenCount":5}'
    content = f'"content":{{"role":"model","parts":[{part}]}}'
    return raw(f'{{"candidates":[{{{content},"finishReason":"STOP"}}],{usage}}}')


def function_call(arguments, name='"look"'):
    return (
        f'{{"functionCall":{{"name":{name},"args":{arguments}}},"thoughtSignature":"{sign(vertex=False)}"}}'
    )


PARTS = {
    "nul": function_call(json.dumps({"note": TEXT})),
    "name": function_call("{}", json.dumps(TEXT)),
    "long_name": function_call("{}", json.dumps("x" * 100_000)),
    "nan": function_call('{"amount":NaN}'),
    "overflow": function_call('{"amount":1e999}'),
    "digits": function_call(f'{{"amount":{"9" * 6000}}}'),
    "deep": function_call(f'{{"note":{"[" * 150}{"]" * 150}}}'),
    "deeper": function_call(f'{{"note":{"[" * 5000}{"]" * 5000}}}'),
    "not_an_object": function_call("[1]"),
    "escalate": function_call(json.dumps({"reason": TEXT}), '"escalate"'),
    "huge_text": json.dumps({"text": "x" * 6_000_000}),
    "deep_answer": json.dumps({"text": "[" * 5000}),
    "nan_answer": json.dumps({"text": '{"text":NaN}'}),
    "surrogate_answer": json.dumps({"text": '{"text":"\\ud800"}'}),
    "null": "null",
}


@pytest.mark.parametrize("name", PARTS)
def test_whatever_the_model_says_is_paid_for_and_the_run_goes_on(play, name):
    trace = play(reply(PARTS[name]), DONE, DONE)
    assert trace.outcome.model_calls == len(trace.replies) >= 1
    assert trace.outcome.status == ("in_review" if name == "escalate" else "completed"), trace.outcome.message


def test_an_answer_with_nul_reaches_the_caller(play):
    assert play(answer(text="a\0b")).outcome.output == {"text": "a\0b"}
