"""JSON at the border. What `clean` returns can be stored in either database and sent to the model."""

import hashlib
import json
import math
import os
import re
import time
from enum import Enum
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import from_json, to_json, to_jsonable_python

from stepward.errors import InvalidInput

MAX_DEPTH = 64
MAX_INPUT = 1_000_000
MAX_RESULT = 5_000_000
MAX_LABEL = 255

_SURROGATE = re.compile("[\ud800-\udfff]")

loads = from_json


class Value(BaseModel):
    """An immutable record."""

    model_config = ConfigDict(frozen=True, defer_build=True)


def dumps(value: Any) -> str:
    return to_json(value).decode()


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def new_id(prefix: str) -> str:
    """A random id that sorts by time, so that indexes grow at one end."""
    return f"{prefix}_{time.time_ns() // 1000:013x}{os.urandom(6).hex()}"


def first_id_at(prefix: str, at: float) -> str:
    """Sorts before every id that is made from that time on."""
    return f"{prefix}_{max(0, int(at * 1e6)):013x}"


def unicode(text: str) -> str:
    """Replace lone surrogates, which no database or UTF-8 body can hold."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def plain(text: str | None) -> str | None:
    """Text for a plain column. PostgreSQL takes NUL only inside JSON, where it is escaped."""
    return text and unicode(text).replace("\0", "\ufffd")


def label(value: object, what: str) -> str:
    """Check a key, tenant, subject or name. These are compared, so they are refused and never repaired."""
    if isinstance(value, int) and not isinstance(value, bool):
        value = str(value)
    if not isinstance(value, str) or not value.strip() or len(value) > MAX_LABEL or plain(value) != value:
        fault = f"must be text of 1 to {MAX_LABEL} characters, without NUL or lone surrogates"
        raise InvalidInput(f"The {what} is not valid", {what: fault})
    return value


def clean(value: Any, what: str, *, limit: int = MAX_INPUT, name_nan: bool = False) -> Any:
    """Return `value` as plain JSON data, or raise InvalidInput.

    With `name_nan`, NaN and the infinities become their names, for results that must not be lost.
    """
    room = limit

    def walk(item: Any, depth: int) -> Any:
        nonlocal room
        room -= len(item) + 2 if isinstance(item, str) else 2
        if room < 0:
            raise InvalidInput(f"The {what} is larger than the limit of {limit:,} characters")
        if type(item) is str:
            return unicode(item)
        if item is None or type(item) is bool:
            return item
        if type(item) is int:
            if item.bit_length() > 1024:
                raise InvalidInput(f"The {what} holds a number that is too large")
            return item
        if type(item) is float:
            if math.isfinite(item):
                return item
            if name_nan:
                return json.dumps(item)
            raise InvalidInput(f"The {what} holds {json.dumps(item)}, which is not a JSON number")
        if depth > MAX_DEPTH:
            raise InvalidInput(f"The {what} is nested deeper than the limit of {MAX_DEPTH} levels")
        if isinstance(item, str) and not isinstance(item, Enum):
            return unicode(str.__str__(item))
        if isinstance(item, dict):
            return {str(walk(key, depth + 1)): walk(inner, depth + 1) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            return [walk(inner, depth + 1) for inner in item]
        try:
            data = to_jsonable_python(item, by_alias=True, bytes_mode="base64")
        except (ValueError, TypeError) as error:
            raise InvalidInput(f"The {what} holds a {type(item).__name__}, which is not JSON") from error
        return walk(str.__str__(data) if isinstance(data, str) else data, depth + (data is item))

    return walk(value, 1)


def faults(error: ValidationError) -> dict[str, str]:
    """What was wrong with each field, without the values."""
    found = error.errors(include_url=False, include_input=False)[:20]
    return {".".join(map(str, fault["loc"])) or "value": fault["msg"] for fault in found}
