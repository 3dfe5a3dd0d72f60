"""A cell becomes the type of its field, and is rejected where it could mean two things."""

import csv
import json
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import StrEnum
from typing import Literal

import pytest
from pydantic import BaseModel, create_model

from stepward.errors import InvalidInput
from stepward.producers.tickets import Mapping, read_tickets


class Priority(StrEnum):
    LOW = "low"
    VERY_HIGH = "very_high"


class Customer(BaseModel):
    id: str
    parent: "Customer | None" = None


@pytest.fixture
def read(tmp_path):
    def read(kind, cell, *, delimiter=";", default=..., **flags):
        model = create_model("Input", note=(str, ...), value=(kind, default))
        path = tmp_path / "tickets.csv"
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows([("note", "value"), ("x", cell)])
        (row,) = read_tickets(path, model.model_json_schema(), Mapping.from_flags(**flags))
        return row.reason or model.model_validate_json(json.dumps(row.input), strict=True).value

    return read


@pytest.mark.parametrize(
    ("kind", "cell", "expected"),
    [
        (str, " 007310 ", "007310"),
        (str, "null", "null"),
        (str, "a\0", "a"),
        (int, "12.0", 12),
        (int, "-7", -7),
        (int, "1,234,567", 1234567),
        (int, "12345678901234567890", 12345678901234567890),
        (float, "12,5", 12.5),
        (float, "0.125", 0.125),
        (float, "1.234,50", 1234.5),
        (float, "1,234.50", 1234.5),
        (float, "−1\u202f234,5", -1234.5),
        (float, "1.2345E+03", 1234.5),
        (float, "1e-05", 0.00001),
        (Decimal, "19,90", Decimal("19.90")),
        (Decimal | None, "19,90", Decimal("19.90")),
        (float | str, "unknown", "unknown"),
        (bool, "YES", True),
        (bool, "0", False),
        (date, "31/01/2026", date(2026, 1, 31)),
        (date, "1/31/2026", date(2026, 1, 31)),
        (date, "03.12.2026", date(2026, 12, 3)),
        (date, "3 Dec 2026", date(2026, 12, 3)),
        (datetime, "03/Dec/26 2:05 PM", datetime(2026, 12, 3, 14, 5)),
        (datetime, "2026-12-03 14:05:00Z", datetime(2026, 12, 3, 14, 5, tzinfo=UTC)),
        (datetime, "1796306700", datetime(2026, 12, 3, 14, 5, tzinfo=UTC)),
        (Priority, "Very High", Priority.VERY_HIGH),
        (Priority | None, "LOW", Priority.LOW),
        (Literal[1, 2], "2", 2),
        (list[str], "a, 007", ["a", "007"]),
        (list[str], '["a, b", 7]', ["a, b", "7"]),
        (list[int], "1;2", [1, 2]),
        (list[str], "", []),
        (int | None, " ", None),
        (int | str, "007", "007"),
        (Customer, '{"id": 7, "parent": {"id": 8}}', Customer(id="7", parent=Customer(id="8"))),
    ],
)
def test_a_cell_takes_its_fields_type(read, kind, cell, expected):
    assert read(kind, cell) == expected


@pytest.mark.parametrize(
    ("kind", "cell", "reason"),
    [
        (str, "", "value is empty"),
        (int, "1.000", "could be 1000 or 1.000"),
        (int, "3.82114E+13", "rounded by a spreadsheet"),
        (int, "2.5", "not a whole number"),
        (float, "1,234", "could be 1234 or 1.234"),
        (Decimal, "1.234", "could be 1234 or 1.234"),
        (float, "$5", "not a plain number"),
        (float, "nan", "not a plain number"),
        (float, "1,2,3", "not a plain number"),
        pytest.param(int, "9" * 5000, "not a plain number", id="endless"),
        (bool, "maybe", "not true or false"),
        (date, "01/02/2026", "day first or month first"),
        (date, "46000", "not a date"),
        (Priority, "urgent", "not one of low, very_high"),
        (Literal["A+", "B"], "A-", "not one of"),
        (Literal[1, 2], "-1", "not one of"),
        (list[str], "a, b; c", "both commas and semicolons"),
        (list[float], "1,5", "one number or several"),
        (Customer, "Ada", "not a JSON object"),
    ],
)
def test_a_doubtful_cell_rejects_its_row(read, kind, cell, reason):
    assert reason in read(kind, cell)


def test_a_comma_separated_file_has_decimal_points(read):
    assert read(float, "1.234", delimiter=",") == 1.234
    assert "could be" in read(float, "1,234", delimiter=",")


def test_an_empty_cell_leaves_the_default(read):
    assert read(int, "", default=3) == 3


def test_a_constant_takes_its_fields_type_and_beats_a_column(read):
    assert read(int, "1", set=["value=5"]) == 5
    with pytest.raises(InvalidInput, match="value: 'five' is not a plain number"):
        read(int, "1", set=["value=five"])


def test_a_list_takes_every_column_of_its_name(tmp_path):
    (tmp_path / "a.csv").write_text("Labels,Labels,Labels\na,,b\n")
    schema = create_model("Input", labels=(list[str], [])).model_json_schema()
    assert [row.input for row in read_tickets(tmp_path / "a.csv", schema)] == [{"labels": ["a", "b"]}]


def test_a_file_that_fills_no_field_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("body\nHello\n")
    with pytest.raises(InvalidInput, match="No column for message"):
        read_tickets(tmp_path / "a.csv", create_model("Input", message=(str, "")).model_json_schema())


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("<p>acct_<b>44</b>17</p><p>R&amp;D&nbsp;&lt;$60</p>", "acct_4417\n\nR&D <$60"),
        ("<style>p{}</style><script>x()</script>a<br><br>b<img src='cid:1'>", "a\n\nb"),
        ("<meta charset='koi8-r'><p>é</p>", "é"),
        ("<html><body>Reply</body></html><div>Footer</div>", "Reply\nFooter"),
        ("Plain <$60\nfrom <ada@example.com> &amp; co", "Plain <$60\nfrom <ada@example.com> & co"),
        ("<p><img src='cid:1'></p>", "value is empty"),
        ("<!-- nothing -->", "value is empty"),
        pytest.param("<div>" * 300 + "deep", "deep", id="deep"),
        pytest.param("<div>" * 5000 + "x", "value: the HTML is nested too deeply to read", id="too deep"),
        pytest.param(f"<p>a</p><img src='data:{'A' * 10_100_000}'><p>b</p>", "a\n\nb", id="inline image"),
    ],
)
def test_html_becomes_text(read, body, expected):
    assert read(str, body, html=["value"]) == expected
