"""Turning a cell into the type that a field asks for. What could mean two things is refused."""

import json
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from stepward.producers.tickets.mapping import spellings

Convert = Callable[[Any], Any]

SHEET_ERRORS = frozenset({"#NAME?", "#VALUE!", "#REF!", "#DIV/0!", "#NUM!", "#NULL!", "#N/A", "#ERROR!"})
_EXACT_BELOW = 1e15  # A spreadsheet keeps 15 digits.
_ROUNDED_FROM = 10**11  # Where Excel starts to save six digits and an exponent.
_LONGEST_NUMBER = 100
_MANGLED_ID = re.compile(r"\d(?:[.,]\d+)?E\+\d\d|\d+\.0").fullmatch
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.\s'’])\d{3}(?:\1\d{3})*").fullmatch
_SURROGATE = re.compile("[\ud800-\udfff]").search
_BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "on", "wahr", "vrai", "verdadero"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "off", "falsch", "faux", "falso"), False),
}
_NUMBER_SHAPES = {
    point: re.compile(rf"[-+]?(?=.*\d)(\d*|[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+)(?:[{point}]\d+)?")
    for point, group in (".,", ",.")
}
_DAYS = ("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y", "%Y/%m/%d", "%Y-%m-%d", "%d/%b/%y")
_DAYS_IN_WORDS = ("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%d-%b-%Y")
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p", " %H:%M:%S %z")


class BadValue(Exception):
    """Why one row cannot be used."""

    def __init__(self, fault: str, shown: str | None = None) -> None:
        super().__init__(f"{shown} {fault}" if shown else fault)
        self.unquoted = f"the value {fault}" if shown else fault


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def quoted(value: object) -> str:
    shown = repr(value)
    return shown if len(shown) <= 60 else f"{shown[:57]}..."


def to_text(value: Any) -> str:
    if isinstance(value, str):
        if value in SHEET_ERRORS:
            raise BadValue(f"a spreadsheet replaced the value with {value}; use the original export")
        if "\r" in value:
            value = value.replace("\r\n", "\n").replace("\r", "\n")
        if "\0" in value:  # PostgreSQL cannot store it.
            value = value.replace("\0", "")
        if not value.isascii():
            if _SURROGATE(value):
                raise BadValue("the text holds half of a character (a lone surrogate), as when it is cut off")
            value = unicodedata.normalize("NFC", value).replace("\xa0", " ").strip().strip("\u200b\ufeff")
        return str(value.strip())
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return str(value)
    if isinstance(value, float):
        if not math.isfinite(value):
            raise BadValue(f"the export has {value} in place of a value")
        if abs(value) >= _EXACT_BELOW:
            raise BadValue("was saved as a number and has lost digits; export it as text", str(value))
        return f"{Decimal(f'{value:.15g}'):f}"
    if isinstance(value, list | dict):
        # Never shown or joined: a list of comments holds private notes too.
        kind = f"a list of {len(value)}" if isinstance(value, list) else "an object"
        raise BadValue(f"expected one value and found {kind}; point the source at one value")
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    return str(value)


def to_id(value: Any, *, may_group: bool = False) -> str:
    text = to_text(value)
    if text.isdecimal():
        return unicodedata.normalize("NFKC", text)  # Full-width digits.
    if _MANGLED_ID(text) or (not may_group and _GROUPED(text)):
        raise BadValue("is an id that was rewritten as a number; use the original export", quoted(text))
    return text


def to_boolean(value: Any) -> bool:
    text = to_text(value)
    if (answer := _BOOLEANS.get(text.casefold())) is None:
        raise BadValue("is not true or false", quoted(text))
    return answer


def to_decimal(value: Any, *, decimal_point: bool, example: str = "1234.50") -> Decimal:
    """Read a number. `decimal_point` says that the file's format makes 1.234 a fraction."""
    if isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value):
        return Decimal(to_text(value) if abs(value) < _EXACT_BELOW else str(value))
    text = unicodedata.normalize("NFKC", to_text(value)).replace("−", "-")
    if re.fullmatch(r"[-+]?\d([.,]\d{1,20})?[eE][-+]?\d{1,2}", text):
        number = Decimal(text.replace(",", "."))
        if abs(number) >= _ROUNDED_FROM:
            raise BadValue("may have been rounded by a spreadsheet; write all of its digits", quoted(text))
        return number
    readings = [
        Decimal(re.sub(rf"[^-+\d{point}]", "", text).replace(point, "."))
        for point, shape in _NUMBER_SHAPES.items()
        if len(text) <= _LONGEST_NUMBER and shape.fullmatch(text)
    ]
    if not readings:
        raise BadValue(f"is not a plain number; write it like {example}", quoted(text))
    if len(set(readings)) > 1 and not (decimal_point and "." in text):
        small, large = sorted(readings, key=abs)
        raise BadValue(f"could be {large} or {small}; write {large} or {small}0", quoted(text))
    return readings[0]


def to_amount(value: Any, *, decimal_point: bool) -> str:
    """A Decimal and `float | str` have one schema, so words are left for the model's validation."""
    if isinstance(value, str) and any(map(str.isalpha, value)):
        return to_text(value)
    return f"{to_decimal(value, decimal_point=decimal_point):f}"


def to_integer(value: Any) -> int:
    # In a column of whole numbers, "1.000" is as likely a thousand whatever the format.
    number = to_decimal(value, decimal_point=False, example="1234")
    if number != number.to_integral_value():
        raise BadValue("is not a whole number", quoted(value))
    return int(number)


def to_moment(value: Any) -> datetime:
    if isinstance(value, datetime):
        return value
    text = to_text(value)
    if re.fullmatch(r"\d{10}|\d{13}", text):
        return datetime.fromtimestamp(int(text[:10]), UTC)
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    days = _DAYS + _DAYS_IN_WORDS
    for clock in _CLOCKS[1:] if ":" in text else _CLOCKS[:1]:
        readings = set()
        for day in days:
            with suppress(ValueError):
                readings.add(datetime.strptime(text, day + clock))
        if len(readings) > 1:
            raise BadValue("could be day first or month first; write it like 2026-12-31", quoted(text))
        if readings:
            return readings.pop()
    raise BadValue("is not a date; write it like 2026-12-31 or 2026-12-31 14:05", quoted(text))


def to_choice(value: Any, choices: Sequence[Any]) -> Any:
    by_text = {to_text(choice): choice for choice in choices}
    text = to_text(value)
    # Punctuation can be the whole meaning of a choice, as in "A+" or "-1".
    found = [entry for entry in spellings(text, tuple(by_text)) if _signs(entry) == _signs(text)]
    if len(found) != 1:
        raise BadValue(f"is not one of {', '.join(by_text)}", quoted(text))
    return by_text[found[0]]


def _signs(text: str) -> str:
    return re.sub(r"[\w\s]|(?<=[^\W\d])-(?=\w)|\.$", "", text)


def to_list(value: Any, item: Convert, *, numbers: bool) -> list[Any]:
    if isinstance(value, str):
        text = to_text(value)
        if text.startswith("["):
            value = _parse_json(text, list)
        elif numbers and re.fullmatch(r"[-+]?[\d.]+,[\d.]+", text):
            raise BadValue("could be one number or several; write it like [1, 5] or [1.5]", quoted(text))
        elif "," in text and ";" in text:
            raise BadValue('has both commas and semicolons; write it like ["a", "b"]', quoted(text))
        else:
            value = [part for part in re.split("[,;\n]", text) if part.strip()]
    parts = value if isinstance(value, list) else [value]
    return [None if part is None else item(part) for part in parts]


def to_object(value: Any, fields: Callable[[str], Convert]) -> dict[str, Any]:
    entries = value if isinstance(value, dict) else _parse_json(to_text(value), dict)
    return {name: None if part is None else fields(name)(part) for name, part in entries.items()}


def _parse_json(text: str, kind: type) -> Any:
    with suppress(ValueError):
        if isinstance(value := json.loads(text), kind):
            return value
    raise BadValue(f"is not a JSON {'list' if kind is list else 'object'}", quoted(text))


def unchanged(value: Any) -> Any:
    """For a field of several types, or of any: the value stays what the file made it."""
    return to_text(value) if isinstance(value, str | date | time | timedelta) else value
