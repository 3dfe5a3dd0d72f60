"""What a case can say, through the real engine. Each test runs its cases in one eval."""

from decimal import Decimal

from pydantic import BaseModel

from stepward import Approval, Contract, Flow, Refuse, Route, read, write
from tests.evals.support import LOOK, PAID, REFUND, SAY, case, failures, passes
from tests.support.shop import TICKET, Reply, get_invoice, refund_tool, shop


def test_each_assertion_holds_when_it_should_and_fails_alone_when_it_should_not():
    async def awaited(trial):
        return "Too short"

    def asserting(trial):
        assert trial.output["text"] == "other"

    pairs = {
        "status": ({"status": ["blocked", "completed"]}, {"status": "in_review"}),
        "reason": ({"reason": [None]}, {"reason": "approved"}),
        "route": ({"route": "refund"}, {"route": "unsure"}),
        "flags": ({"flags": []}, {"flags": ["fraud"]}),
        "called refund": ({"called": {"refund": 1}}, {"called": {"refund": 2}}),
        "called escalate": ({"called": "refund"}, {"called": ["escalate"]}),
        "never refund": ({"never": ["escalate"]}, {"never": ["refund"]}),
        "never_asked refund": ({"never_asked": ["escalate"]}, {"never_asked": ["refund"]}),
        "order refund, get_invoice": (
            {"order": ["get_invoice", "refund"]},
            {"order": [["refund", "get_invoice"]]},
        ),
        "arguments refund": (
            {"arguments": {"refund": {"cents": 100}}},
            {"arguments": {"refund": {"cents": 1}}},
        ),
        "errors refund": ({"valid_output": True}, {"errors": {"refund": "refused"}}),
        "output text": ({"output": {"text": "We  Guarantee it."}}, {"output": {"text": "No."}}),
        "max_words": ({"max_words": 3, "text_field": "text"}, {"max_words": 2}),
        "contains": ({"contains": "we guarantee"}, {"contains": ["it", "sorry"]}),
        "forbidden": ({"forbidden": ["sorry"]}, {"forbidden": ["WE GUARANTEE"]}),
        "max_usd": ({"max_usd": 1}, {"max_usd": 0}),
        "max_model_calls": ({"max_model_calls": 4}, {"max_model_calls": 3}),
        "max_tool_calls": ({"max_tool_calls": 2}, {"max_tool_calls": 1}),
        "check awaited": ({"check": lambda trial: len(trial.ran) == 2}, {"check": awaited}),
        "check asserting": ({"check": lambda trial: None}, {"check": [asserting]}),
    }
    turns = ({"route": "refund"}, LOOK, REFUND, {"answer": {"text": "We  Guarantee it."}})
    cases = [
        case(f"{name} {kind}", *turns, tools={"refund": PAID}, expect=expect)
        for name, pair in pairs.items()
        for kind, expect in zip(("holds", "fails"), pair, strict=True)
    ]
    refund = refund_tool([])
    flow = shop(refund, routes=[Route("refund", "Money back", phases=[get_invoice, refund])])
    assert failures(flow, cases) == {f"{name} fails": [name] for name in pairs}


def test_a_case_cannot_pass_by_accident():
    cases = [
        case("no expectation", {"call": "escalate", "arguments": {"reason": "Hard"}}),
        case("too few turns", LOOK, expect={"status": "failed"}),
        case(
            "no entry",
            LOOK,
            REFUND,
            tools={"refund": PAID | {"when": {"cents": 1}}},
            expect={"status": "in_review"},
        ),
        case("wrong answer", {"call": "escalate"}, people=[{"reply": "Hi"}], expect={"status": "in_review"}),
        case("repaired", {"say": "oops"}, SAY, expect={"valid_output": True}),
        case("stopped call", REFUND, SAY, expect={"called": "refund", "never": "refund"}),
    ]
    assert failures(shop(refund_tool([])), cases) == {
        "no expectation": ["status"],
        "too few turns": ["case"],
        "no entry": ["case"],
        "wrong answer": ["case"],
        "repaired": ["valid_output"],
        "stopped call": ["called refund"],
    }


def test_faults_take_no_real_time_and_no_write_or_hook_runs():
    touched = []

    def touch(ctx, cents=None):
        touched.append(ctx.run_id)

    def hook(ctx, what):
        touched.append(what)

    def invoice(name, entries, *turns, **expect):
        return case(name, *turns, tools={"get_invoice": entries}, expect=expect)

    def refund(name, entries, people=(), **expect):
        return case(name, LOOK, REFUND, SAY, tools={"refund": entries}, people=list(people), expect=expect)

    down, slow, found = (
        {"fault": "unavailable"},
        {"fault": "timeout"},
        {"returns": {"id": "in_1", "cents": 1}},
    )
    stuck = {"status": "in_review"}
    cases = [
        invoice("error", {"fault": "error"}, LOOK, LOOK, **stuck, reason="tool_failed"),
        invoice("timeout", [slow, found], LOOK, LOOK, SAY, errors={"get_invoice": "timeout"}),
        invoice("blip", [*[down] * 8, found], LOOK, SAY, called={"get_invoice": 1}),
        invoice("outage", down, LOOK, **stuck, reason="waited_too_long"),
        invoice("refuses", {"refuse": "No"}, LOOK, SAY, errors={"get_invoice": "refused"}),
        invoice(
            "escalates", {"escalate": "!", "code": "c", "flag": "f"}, LOOK, **stuck, reason="c", flags="f"
        ),
        refund("retried", [slow, slow, PAID], called={"refund": 1}),
        refund(
            "reconciled", [slow] * 4 + [PAID], check=lambda trial: trial.trace.calls[-1].via == "reconcile"
        ),
        refund("unknown", {"fault": "error"}, **stuck, reason="unknown_write"),
        refund("settled", slow, [{"happened": False}], errors={"refund": "not_applied"}),
        refund("write refuses", {"refuse": "No"}, errors={"refund": "refused"}),
        refund("write is down", down, **stuck, reason="waited_too_long"),
        case("no result", LOOK, REFUND, expect={"reason": "write_proposed", "called": "refund"}),
    ]
    tool = refund_tool(touched, idempotent=True, reconcile=touch)
    passes(shop(tool, on_outcome=hook, on_escalate=hook), cases, repeats=2)
    assert touched == []


def test_people_answer_through_the_real_reviews_and_guards_still_run():
    def small(ctx, cents):
        assert ctx.rehearsal and ctx.key == "t-1"
        if cents > ctx.result(get_invoice).cents:
            raise Refuse("Too much")

    def refund(name, people, cents=100, **expect):
        turns = (LOOK, {"call": "refund", "arguments": {"cents": cents}}, SAY)
        return case(name, *turns, key="t-1", tools={"refund": PAID}, people=people, expect=expect)

    ask = {"call": "ask_customer", "arguments": {"question": "Which card?"}}
    yes, never = {"confirm": True}, {"never": "refund"}
    cases = [
        refund("parks", [], status="in_review", arguments={"refund": {"cents": 100}}, **never),
        refund("asks", [{"approve": True}], status="awaiting_input", contains="refund 100", **never),
        refund(
            "edited", [{"approve": {"cents": 7}}, yes], arguments={"refund": {"cents": 7}}, called="refund"
        ),
        refund("rejected", [{"reject": "No"}], errors={"refund": "rejected"}, **never),
        refund("declined", [{"approve": True}, {"confirm": False}], **never),
        refund("resolved", [{"resolve": {"text": "Mine"}}], reason="resolved", output={"text": "Mine"}),
        refund("sent back", [{"send_back": "Just answer"}], **never),
        refund("guarded", [], cents=9000, errors={"refund": "refused"}, **never),
        case("question", ask, SAY, people=[{"reply": "Visa"}], expect={"called": "ask_customer"}),
        case("stranger", SAY, caller="stranger", expect={"status": "blocked"}),
        case(
            "follow-up",
            LOOK,
            SAY,
            REFUND,
            key="t-1",
            earlier=[TICKET],
            expect={"reason": "approval_required", "status": "in_review"},
        ),
    ]
    tool = refund_tool([], check=small, approval=Approval(), confirm=lambda ctx, cents: f"Refund {cents}?")
    passes(shop(tool, ask=True, authorize=lambda ctx: ctx.caller is None), cases)


def test_parallel_calls_take_entries_in_the_order_of_the_calls():
    @read
    def search(query: str) -> str:
        """Search the help centre."""
        raise AssertionError

    calls = [{"call": "search", "arguments": {"query": query}} for query in "abcd"]
    entries = [{"when": {"query": "c"}, "returns": "C"}, {"returns": "1"}, {"returns": "2"}]
    check = {"check": lambda trial: [call.result.output for call in trial.calls] == ["1", "2", "C", "2"]}
    passes(
        shop(search),
        [case("a", {"parallel": calls}, SAY, tools={"search": entries}, expect=check)],
        repeats=10,
    )


def test_assertions_and_entries_reach_into_a_handoff():
    class Task(BaseModel):
        account_id: str
        message: str

    ledger = []
    tools = [get_invoice, refund_tool(ledger, approval=Approval())]
    child = Flow(Contract("desk", input=Task, output=Reply), prompt="Refund.", tools=tools)
    hand = {"call": "desk", "arguments": TICKET}
    inside = {"order": ["desk", "get_invoice", "refund"]}
    cases = [
        case(
            "inside",
            hand,
            LOOK,
            REFUND,
            SAY,
            SAY,
            tools={"refund": PAID},
            people=[{"approve": True}],
            expect=inside,
        ),
        case("parks", hand, LOOK, REFUND, expect={"status": "in_review", "reason": "approval_required"}),
        case(
            "given", hand, SAY, tools={"desk": {"returns": {"text": "Hi"}}}, expect={"never": "get_invoice"}
        ),
    ]
    passes(shop(tools=[child]), cases)
    assert ledger == []


def test_a_decimal_is_compared_by_value_and_other_text_is_not():
    class Line(BaseModel):
        version: str
        price: Decimal | None

    @write
    def bill(lines: list[Line]) -> str:
        """Bill for these."""

    flow = Flow(Contract("bills", input=Reply, output=Line), prompt="Bill.", tools=[bill])
    made = {"version": "1.10", "price": 80.5}
    turns = ({"call": "bill", "arguments": {"lines": [made]}}, {"answer": made})
    tools = {"bill": {"when": {"lines": [{"price": "80.500"}]}, "returns": "Billed."}}
    wanted = {
        "number": {"price": 80.5},
        "padded": {"price": "80.50"},
        "other": {"price": "80.51"},
        "text": {"version": "1.1"},
    }
    given = {"input": {"text": "Bill me."}, "tools": tools}
    cases = [
        case(name, *turns, **given, expect={"arguments": {"bill": {"lines": [line]}}, "output": line})
        for name, line in wanted.items()
    ]
    assert failures(flow, cases) == {
        "other": ["arguments bill", "output price"],
        "text": ["arguments bill", "output version"],
    }
