"""What is masked before a value is stored or shown to the model."""

import re
from functools import lru_cache
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, field_validator
from pydantic_core import to_json

from stepward.models.cards import CARD_WORD, SHORTEST, mask_cards

REDACTED = "[redacted]"

_MASK = re.compile(r"\[redacted\]|\[card ending \d{4}\]")
_MASK_LENGTH = len("[card ending 0000]")
_MAX_PASSES = 8
_SMALLEST_CARD = 10 ** (SHORTEST - 1)

# Leaves a 0 for whatever may be a digit, in any script, and the quotes that end each string.
_AS_ZERO = bytes(byte if byte == ord('"') else ord("0") for byte in range(256))
_NO_DIGIT = bytes(set(range(0xC0)) - set(b'0123456789"'))
_LONG_FLOAT = re.compile(rb"e\+?1[2-8]")

_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z\d])(?=[A-Z])")
_IDENTIFIER = re.compile(
    r"(?:^|_)(?:(?:id|uuid|guid|sku|iban|imei|phone|barcode)s?"
    r"|(?:invoice|order|tracking|ticket|receipt|reference|serial|shipment|transaction|confirmation|phone)"
    r"_?(?:id|number|num|no|nr|code|ref|reference)s?)$"
)

_Kind = Literal["text", "secret", "identifier", "card"]


class Redaction(BaseModel):
    """A contract's masking rules. Keys match at any depth, whatever their case and punctuation."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    cards: bool = True
    """Mask card numbers, except in identifier fields such as `id`, `*_id` and `invoice_number`."""
    patterns: tuple[str, ...] = ()
    """Regular expressions to mask in all text. They run on customers' text: avoid nested repeats."""
    fields: tuple[str, ...] = ()
    """Keys whose whole value is masked."""
    keep: tuple[str, ...] = ()
    """More keys that are exempt from card masking."""

    @field_validator("patterns")
    @classmethod
    def _check_patterns(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        for pattern in patterns:
            try:
                compiled = re.compile(pattern)
            except re.error as error:
                raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
            if compiled.fullmatch(""):
                raise ValueError(f"{pattern!r} matches empty text; make it match at least one character")
        return patterns

    def text(self, text: str) -> str:
        """Mask one piece of text."""
        return self._text(text, "text")

    def apply(self, value: Any) -> Any:
        """Mask a JSON-like value, keys included. Whatever needs no change is returned, not copied.

        A masked value is a string, even where it was a number or an object.
        """
        if not (self.patterns or self.fields or _may_hold_card(value)):
            return value
        return self._value(value, "text")

    def _text(self, text: str, kind: _Kind) -> str:
        # A mask changes what its neighbours look like, so repeat until nothing more is found.
        for _ in range(_MAX_PASSES):
            masked = text
            if self.cards and kind != "identifier":
                masked = mask_cards(masked, expected=kind == "card")
            for pattern in self.patterns:
                masked = re.sub(pattern, _mask_match, masked)
            if masked == text:
                return text
            text = masked
        return REDACTED

    def _value(self, value: Any, kind: _Kind) -> Any:
        if kind == "secret":
            return value if value is None or value == REDACTED else REDACTED
        if isinstance(value, str):
            return self._text(value, kind)
        if isinstance(value, dict):
            return self._mapping(value)
        if isinstance(value, list | tuple):
            items = [self._value(item, kind) for item in value]
            if all(new is old for new, old in zip(items, value, strict=True)):
                return value
            return items if isinstance(value, list) else tuple(items)
        # Spreadsheets hand a card number over as a number.
        if isinstance(value, int | float) and _SMALLEST_CARD <= value < 1e19 and value == int(value):
            digits = str(int(value))
            masked = self._text(digits, kind)
            return value if masked is digits else masked
        return value

    def _mapping(self, mapping: dict[Any, Any]) -> dict[Any, Any]:
        result = {}
        changed = False
        for position, (key, value) in enumerate(mapping.items()):
            new_key = self._value(key, "text")
            kind = _kind(key, self.fields, self.keep) if isinstance(key, str) else "text"
            if new_key is not key:
                # Two keys can share a mask, and neither value may be lost.
                while new_key in result or new_key in mapping:
                    new_key = f"{new_key}#{position}"
            result[new_key] = new_value = self._value(value, kind)
            changed = changed or new_key is not key or new_value is not value
        return result if changed else mapping


def _may_hold_card(value: Any) -> bool:
    """Whether any one string or number has enough digits. Far quicker than walking a large result."""
    try:
        text = to_json(value)
    except ValueError:
        return True
    return b"0" * SHORTEST in text.translate(_AS_ZERO, _NO_DIGIT) or bool(_LONG_FLOAT.search(text))


def _mask_match(match: re.Match[str]) -> str:
    start, end = match.span()
    nearby = _MASK.finditer(match.string, max(0, start - _MASK_LENGTH), end + _MASK_LENGTH)
    if start == end or any(mask.start() <= start and end <= mask.end() for mask in nearby):
        return match[0]
    return REDACTED


def _words(key: str) -> str:
    return _WORD_BREAK.sub("_", key).strip("_").lower()


def _names(keys: tuple[str, ...]) -> set[str]:
    return {_words(key).replace("_", "") for key in keys}


@lru_cache(maxsize=4096)
def _kind(key: str, fields: tuple[str, ...], keep: tuple[str, ...]) -> _Kind:
    words = _words(key)
    name = words.replace("_", "")
    if name in _names(fields):
        return "secret"
    if name in _names(keep) or _IDENTIFIER.search(words):
        return "identifier"
    return "card" if CARD_WORD.search(words) else "text"
