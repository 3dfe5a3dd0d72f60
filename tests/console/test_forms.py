"""Forms made from schemas, drawn by the real template and read back as a browser would send them."""

import re
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal, NotRequired

import lxml.html
import pytest
from pydantic import BaseModel, ConfigDict, Field, create_model
from typing_extensions import TypedDict

from stepward.console import pages
from stepward.console.forms import Form
from tests.console.world import MARKUP, Address, Courier, Pickup


class Level(Enum):
    LOW = 1
    HIGH = 2


class Tree(BaseModel):
    name: str
    twig: "Tree | None" = None
    leaves: list["Tree"] = []


class Loose(BaseModel):
    model_config = ConfigDict(extra="allow")
    known: int = Field(alias="a.b c")


class Cash(BaseModel):
    cents: int = 100


class Foreign(Cash):
    currency: str = "USD"


class Patch(TypedDict):
    """To the system that gets it, a name that is left out means "keep", and an empty value "clear"."""

    plan: str
    coupon: NotRequired[str | None]
    seats: NotRequired[list[str]]
    limits: NotRequired[dict[str, int]]


def schema(hint, default=...):
    return create_model("Shown", x=(hint, default)).model_json_schema()


def sent(form):
    html = pages._templates.get_template("fields.html").module.field(form.read(), False)
    page = lxml.html.fromstring(f"<form>{html}</form>")
    values = {each.name: re.sub("[\r\n]", "", each.value or "") for each in page.xpath("//input | //select")}
    return values | {each.name: each.text_content().removeprefix("\n") for each in page.xpath("//textarea")}


def edit(of, start, *steps):
    """Each step is a button's order, or what is typed."""
    form = Form(of, start)
    for step in ({}, *steps, {}):
        form = Form(of, start, sent(form) | (step if isinstance(step, dict) else {}))
        if isinstance(step, str):
            form.change(step)
    return form.read()


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (str, f"\n two\r\nlines {MARKUP} "),
        (str, ""),
        (str | None, ""),
        (str | None, None),
        (int, -(2**70)),
        (float, 1e-07),
        (bool | None, False),
        (Decimal, "0.10"),
        (float | str, "n/a"),
        (float | str, 2.5),
        (Level, 2),
        (Literal["1", 1, True, None], True),
        (date, "2027-02-01"),
        (datetime, "2027-02-01T09:00:00+01:00"),
        (list[list[int | None]], [[1, None], []]),
        (list[str] | None, []),
        (list[str] | None, None),
        (tuple[int, str], [1, "a"]),
        (dict[str, list[float]], {"a.b": [1.5], MARKUP: []}),
        (int | str, "12"),
        (Annotated[Courier | Pickup, Field(discriminator="by")], {"by": "pickup", "store": "Mitte"}),
        (Tree, {"name": "a", "twig": {"name": "b", "twig": None, "leaves": []}, "leaves": []}),
        (Loose, {"a.b c": 1, "extra": [1]}),
        (Any, {"a": [1, "1", None, True, {"b": 2.5}]}),
        (dict, {}),
        (Cash | Foreign, {"cents": 5, "currency": "JPY"}),
        (list[Cash] | list[Foreign], [{"cents": 5, "currency": "JPY"}]),
        (list[int] | list[str], ["007"]),
        (tuple[int] | tuple[int, int], [1, 2]),
        (Decimal | Literal["all"], "all"),
        (date | str, "soon"),
        (float | str, " n/a\r\n"),
        (Patch, {"plan": "team"}),
        (dict[str, int], {"two\nlines": 1, "": 2, " a": 3}),
        (Decimal, "12345678901234567890.123456789"),
    ],
)
def test_an_untouched_form_gives_back_exactly_what_it_was_given(hint, value):
    field = edit(schema(hint), {"x": value})
    assert (field.faults, repr(field.value)) == ([], repr({"x": value}))


@pytest.mark.parametrize(
    ("hint", "default", "start", "steps", "value"),
    [
        (int, ..., 1, [{"f.x": " 12 "}], 12),
        (int, 7, 1, [{"f.x": ""}], 7),
        (str, "usual", "a", [{"f.x": ""}], ""),
        (str | None, "usual", "a", [{"f.x": " "}], None),
        (Decimal, ..., "1", [{"f.x": "0.10"}], "0.10"),
        (list[str], ..., ["a", "b"], ["remove f.x.0"], ["b"]),
        (list[str | None], ..., ["a", ""], ["remove f.x.1", "add f.x"], ["a", None]),
        (Address | None, None, {"street": "s", "country": "DE"}, ["omit f.x"], None),
        (dict[str, int], ..., {}, ["add f.x", {"f.x.1:key": "k", "f.x.1": "2"}], {"k": 2}),
        (int | str, ..., 1, [{"f.x": "1"}, {"f.x.1": "2"}], "2"),
        (Cash | str, ..., {"cents": 5}, [{"f.x": "1"}, {"f.x": "0"}], {"cents": 5}),
        (Cash | None, None, {"cents": 5}, ["omit f.x", "include f.x"], {"cents": 5}),
        (Patch, ..., {"plan": "team"}, [{"f.x.plan": "solo"}], {"plan": "solo"}),
        (Patch, ..., {"plan": "a", "coupon": "B"}, [{"f.x.coupon": ""}], {"plan": "a", "coupon": None}),
    ],
)
def test_edits(hint, default, start, steps, value):
    field = edit(schema(hint, default), {"x": start}, *steps)
    assert (field.faults, field.value) == ([], {"x": value})


@pytest.mark.parametrize(
    ("hint", "typed", "error"),
    [
        (str, " ", "Fill this in."),
        (int, "1.5", "Enter a whole number"),
        (float, "1,200", "Enter a number"),
        (float, "nan", "Enter a number"),
        (Annotated[Decimal, Field(gt=0)], "-1", "Must be more than 0."),
        (Annotated[float, Field(ge=0, le=1)] | None, "2", "Must be at least 0 and at most 1."),
        (Annotated[str, Field(pattern="^a$")], "b", "not written the way"),
        (date, "2027-02-30", "Must be a date"),
        (Level, "3", "Choose one."),
    ],
)
def test_a_bad_value_is_marked_in_plain_words_and_kept(hint, typed, error):
    (fault,) = Form(schema(hint), None, {"f:on": "1", "f.x": typed}).read().faults
    assert error in fault.error and fault.text == typed


@pytest.mark.parametrize(
    ("hint", "default", "start"),
    [(Literal["EUR", "USD"], "USD", "JPY"), (int | None, None, {"cents": 5}), (int | bool, 1, "5")],
)
def test_a_value_that_no_longer_fits_is_not_swapped_for_the_default(hint, default, start):
    assert edit(schema(hint, default), {"x": start}).faults


def test_two_pairs_cannot_share_a_name():
    assert edit(schema(dict[str, int]), {"x": {"a": 1, "b": 2}}, {"f.x.1:key": "a"}).faults


@pytest.mark.parametrize("draft", [None, "Not JSON at all", [1], {"x": 5}, {"x": {"street": []}}])
def test_a_draft_of_the_wrong_shape_leaves_fields_to_fill_in(draft):
    assert [fault.label for fault in edit(schema(Address), draft).faults] == ["Street", "Country"]
