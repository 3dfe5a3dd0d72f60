import contextlib
import functools
import socket
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, ValidationError

from stepward import (
    Approval,
    Context,
    Contract,
    DefinitionError,
    Flow,
    InvalidInput,
    Route,
    any_of,
    read,
    write,
)
from tests.support.shop import SHOP, Reply, Ticket, get_invoice, refund_tool, shop

refund = refund_tool([])


def tool(name, declare=read, **rules):
    def function() -> str:
        """Do something."""

    function.__name__ = name
    return declare(**rules)(function)


def documented(function):
    function.__name__, function.__doc__ = "function", "Do something."
    return function


def undocumented() -> None: ...
def nested(ticket: Ticket) -> None: ...
def not_json(connection: socket.socket) -> None: ...
def unresolved(thing: "Missing") -> None: ...  # noqa: F821
def generator():
    yield


def routed(**route):
    return shop(refund, routes=[Route("refund", "Wants money back", **route)])


BROKEN = {
    "needs a docstring": lambda: read(undocumented),
    "type hint": lambda: read(documented(lambda cents: None)),
    "by name": lambda: read(documented(lambda *cents: None)),
    "no JSON form": lambda: read(documented(not_json)),
    "cannot be resolved": lambda: read(documented(unresolved)),
    "is a generator": lambda: read(documented(generator)),
    "a function or a method": lambda: read(functools.partial(undocumented)),
    "a tool already": lambda: write(get_invoice),
    "escalate is a built-in": lambda: tool("escalate"),
    "ask_customer is a built-in": lambda: shop(
        Flow(Contract("ask_customer", input=Ticket, output=Reply), prompt="Help.")
    ),
    "timeout= must be": lambda: tool("a", timeout=0),
    "after= takes a list": lambda: tool("a", after=get_invoice),
    "can take only ctx": lambda: refund_tool([], check=lambda ctx, amount: None),
    "takes cent=0": lambda: refund_tool([], approval=Approval(when=lambda cent=0: cent > 100)),
    "approval= takes an Approval": lambda: refund_tool([], approval=True),
    "not one of its arguments": lambda: refund_tool([], confirm="Refund {amount}?"),
    "takes the question": lambda: refund_tool([], confirm=True),
    "not a valid template": lambda: refund_tool([], confirm="Refund {cents?"),
    "Ticket has no mesage": lambda: write(confirm="Send {ticket.mesage}?")(documented(nested)),
    "To read that file, give a pathlib.Path": lambda: shop(prompt="prompts/billing.md"),
    "lifespan= takes a function": lambda: shop(lifespan={"pool": None}),
    "a function of no arguments": lambda: shop(lifespan=lambda app: None),
    "Give `connect`, not": lambda: shop(lifespan=contextlib.contextmanager(generator)()),
    "version= must be of type str": lambda: shop(version=2),
    "the tool itself, not its name": lambda: shop("refund"),
    "expires= must be": lambda: Approval(expires=-1),
    "Decorate it": lambda: shop(undocumented),
    "two tools named": lambda: shop(get_invoice),
    "not in tools=": lambda: Flow(SHOP, prompt="Help.", tools=[refund]),
    "form a cycle": lambda: shop(tool("a", after=["b"]), tool("b", after=["a"])),
    "prompt is empty": lambda: shop(prompt=" "),
    "starts with its Contract": lambda: Flow("shop", prompt="Help."),
    "budget= must be of type Budget": lambda: shop(budget={"model_calls": 3}),
    "approval= must be of type Approval": lambda: shop(approval=True),
    "checks= must be of type list": lambda: shop(checks=lambda ctx, answer: None),
    "settings= is not valid": lambda: shop(settings={"temperature": 0}),
    "list of Route": lambda: shop(routes=["refund"]),
    "on_outcome= must take": lambda: shop(on_outcome=lambda ctx: None),
    "must be a pydantic model": lambda: Contract("shop", input=dict, output=Reply),
    "not a field of its input": lambda: Contract("shop", input=Ticket, output=Reply, subject="user"),
    "not in the flow's tools": lambda: routed(phases=[tool("other")]),
    "no route offers refund": lambda: routed(tools=[get_invoice]),
    "can never run": lambda: routed(phases=[refund, get_invoice]),
    "no write after its phases": lambda: routed(phases=[get_invoice], tools=[refund]),
    "an empty phase": lambda: routed(phases=[[]]),
    "can have no tools": lambda: routed(escalate=True, tools=[get_invoice]),
    "always exists": lambda: Route("unsure", "Anything"),
    "with no read before it": lambda: shop(
        tool("close", write), routes=[Route("close", "Wants out", phases=["close"])]
    ),
}


@pytest.mark.parametrize("message", BROKEN)
def test_what_cannot_work_fails_where_it_is_defined(message):
    with pytest.raises(DefinitionError, match=message):
        BROKEN[message]()


def test_an_author_can_state_that_a_forced_write_needs_no_read():
    route = Route("close", "Wants out", phases=["close"], input_suffices=True)
    assert shop(tool("close", write), routes=[route]).release("router").routes[0].phases == (("close",),)


def test_a_cycle_with_a_way_in_is_no_cycle():
    flow = shop(tool("a", after=[any_of("b", get_invoice)]), tool("b", after=["a"]))
    assert list(flow.tools) == ["get_invoice", "a", "b"]


def test_a_prompt_can_be_a_file(tmp_path):
    (tmp_path / "prompt.md").write_text("\ufeffHelp.\n")
    assert shop(prompt=tmp_path / "prompt.md").prompt == "Help."
    with pytest.raises(DefinitionError, match="cannot be read"):
        shop(prompt=tmp_path / "missing.md")


class Line(BaseModel):
    sku: str


@read
def quote(
    ctx: Context[Ticket],
    lines: list[Line],
    schema: Literal["net", "gross"] = "net",
    count: Annotated[int, Field(gt=0)] = 1,
) -> str:
    """Price an order.

    Args:
        lines: What is in it.
    """
    return schema


def test_hints_and_docstring_are_the_declaration_and_the_function_stays_callable():
    line = {"type": "object", "properties": {"sku": {"type": "string"}}, "required": ["sku"]}
    assert quote.spec().description == "Price an order."
    assert quote.spec().parameters == {
        "type": "object",
        "required": ["lines"],
        "additionalProperties": False,
        "properties": {
            "lines": {"type": "array", "description": "What is in it.", "items": line},
            "schema": {"type": "string", "enum": ["net", "gross"], "description": '(default "net")'},
            "count": {"type": "integer", "minimum": 1, "description": "(default 1)"},
        },
    }
    assert quote(None, [], schema="gross") == "gross"


@pytest.mark.parametrize(
    "arguments",
    [
        {"count": "3"},
        {"count": 1.5},
        {"count": True},
        {"count": 2**53},
        {"count": None},
        {"schema": "NET"},
        {"ctx": {}},
        {"p2": 3},
        {"lines": [{"sku": "a", "price": 0}]},
        {"lines": {"sku": "a"}},
    ],
    ids=str,
)
def test_no_argument_is_silently_repaired(arguments):
    with pytest.raises((ValidationError, InvalidInput)):
        quote.parameters.validate({"lines": []} | arguments)


def test_a_whole_number_may_arrive_as_a_double():
    assert quote.parameters.validate({"lines": [], "count": 3.0})[0]["count"] == 3


def test_a_release_changes_with_what_the_model_sees_and_not_with_guards():
    def release(*tools, **options):
        return shop(*tools, **options).release("router").id

    assert release(refund) == release(refund_tool([], approval=Approval()), authorize=lambda ctx: True)
    assert len({release(), release(refund), release(prompt="Be brief."), release(ask=True)}) == 4
