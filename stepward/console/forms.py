"""Forms made from a schema.

All that a form holds is flat text under names such as `f.lines.0.amount`, so one that failed is drawn again
just as it was typed. A list's own name holds the ids of its rows, an optional group's whether it is there,
and a union's which variant is chosen.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from typing import Any

from stepward.console.schemas import DIGITS, Kind, Schema, Shape
from stepward.console.words import label, revealed
from stepward.errors import InvalidInput
from stepward.models.encoding import MAX_DEPTH, dumps, plain
from stepward.producers import validation

ROOT = "f"

_ABSENT: Any = object()
# Chosen in a list that does not offer what was proposed. A blank would quietly become the default.
_UNFIT = "?"
_WHOLE = re.compile(r"[-+]?[0-9]{1,18}")
_DECIMAL = re.compile(r"[-+]?([0-9]{1,18}(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")


@dataclass
class Field:
    name: str
    label: str
    shape: Shape
    required: bool
    text: str
    value: Any = _ABSENT
    error: str = ""
    options: list[tuple[str, str]] = field(default_factory=list)
    children: list["Field"] = field(default_factory=list)
    key: str | None = None  # Its name, if it is one of some pairs.

    @property
    def kind(self) -> Kind:
        return self.shape.kind

    @property
    def removable(self) -> bool:
        """An optional list can simply be empty."""
        return self.shape.nullable or (self.kind == "group" and not self.required)

    @property
    def optional(self) -> bool:
        """Whether it can be left without a value. One with a default has that instead."""
        return self.shape.nullable or not (self.required or "default" in self.shape.schema)

    @property
    def hint(self) -> str:
        rule = "" if self.control == "date" else self.shape.rule
        return f"{self.shape.schema.get('description', '')} {rule and f'Must be {rule}.'}".strip()

    @property
    def unseen(self) -> bool:
        return revealed(self.text) != self.text

    @property
    def control(self) -> str:
        """A one-line or date input would drop what it cannot show."""
        with suppress(ValueError):
            if self.shape.schema.get("format") == "date" and (
                not self.text or self.text == date.fromisoformat(self.text).isoformat()
            ):
                return "date"
        short = self.kind == "number" or self.shape.schema.keys() & {"format", "pattern"}
        return "text" if short and "\n" not in self.text else "textarea"

    @property
    def faults(self) -> list["Field"]:
        return [self] * bool(self.error) + [each for child in self.children for each in child.faults]


class Form:
    """`posted` is what a browser sent. Without it, the form holds `start`."""

    def __init__(self, schema: Schema, start: Any, posted: dict[str, str] | None = None) -> None:
        self._shape = Shape.of(schema, schema)
        self._start: dict[str, tuple[str, Any]] = {}
        self._spread(self._shape, ROOT, start)
        # What was off the page, such as a variant that was not chosen, comes back as it was proposed.
        self._typed = {name: text for name, (text, _) in self._start.items()} | (posted or {})
        self.focus = ""

    def change(self, order: str) -> None:
        """Carry out a button: `add NAME`, `remove ROW`, `include NAME`, `omit NAME` or `show NAME`."""
        verb, _, name = order.partition(" ")
        self.focus = name
        if verb == "add":
            rows = self._rows(name)
            # Above every row that the list began with, whose values a new one must not inherit.
            row = max([*rows, len(self._start.get(name, ("",))[0])]) + 1
            self._typed[name], self.focus = " ".join(map(str, [*rows, row])), f"{name}.{row}"
        elif verb == "remove":
            self.focus, _, gone = name.rpartition(".")
            self._typed[self.focus] = " ".join(str(n) for n in self._rows(self.focus) if str(n) != gone)
        elif verb in ("include", "omit"):
            self._typed[f"{name}:on"] = "1" if verb == "include" else ""

    def read(self) -> Field:
        """The fields, each with its value or its error."""
        return self._field(self._shape, ROOT, "", required=True)

    def _rows(self, name: str) -> list[int]:
        return list(dict.fromkeys(map(int, re.findall(r"[0-9]{1,9}", self._typed.get(name, "")))))

    def _spread(self, shape: Shape, name: str, value: Any) -> None:
        text = ""
        if shape.kind == "either":
            if (best := shape.variant_for(value)) is not None:
                text = str(best)
                self._spread(shape.variants[best], f"{name}.{text}", value)
            elif value is not None:
                text = _UNFIT
        elif shape.kind == "group" and isinstance(value, dict | list):
            given = value if isinstance(value, dict) else dict(enumerate(value))
            for key in shape.members.keys() & given.keys():
                self._spread(shape.inner(shape.members[key]), _member(name, key), given[key])
        elif shape.kind in ("list", "pairs") and shape.holds(value):
            text = " ".join(map(str, range(len(value))))
            for row, each in enumerate(value):
                if shape.kind == "pairs":
                    self._start[f"{name}.{row}:key"] = (re.sub(r"[\r\n]", " ", plain(each) or ""), each)
                self._spread(shape.entry, f"{name}.{row}", value[each] if shape.kind == "pairs" else each)
        elif shape.kind == "choice":
            text = dumps(value) if shape.holds(value) else "" if value is None else _UNFIT
        elif isinstance(value, str | int | float) or (shape.kind == "number" and value is not None):
            text = re.sub(r"\r\n?", "\n", plain(str(value)) or "")
        if shape.kind in ("group", "list", "pairs"):
            self._start[f"{name}:on"] = ("1" if isinstance(value, dict | list) else "", None)
        self._start[name] = (text, value)

    def _field(self, shape: Shape, name: str, title: str, *, required: bool) -> Field:
        if name.count(".") > 2 * MAX_DEPTH:
            raise InvalidInput("The form is nested too deeply")
        if name not in self._typed and f"{name}:on" not in self._typed and "default" in shape.schema:
            known = set(self._start)
            self._spread(shape, name, shape.schema["default"])
            self._typed = {n: text for n, (text, _) in self._start.items() if n not in known} | self._typed
        # Edits are laid over what was proposed, so leaving a value out would quietly keep it.
        required |= (
            name in self._start and "default" not in shape.schema and shape.schema.get("type") != "string"
        )
        made = Field(name, title, shape, required and not shape.nullable, self._typed.get(name, ""))
        if shape.kind in ("group", "list", "pairs"):
            if made.removable and not self._typed.get(f"{name}:on"):
                made.text = "off"
                _blank(made)
            elif shape.kind == "group":
                self._group(made)
            else:
                self._entries(made)
        elif shape.kind == "either":
            made.options = [(str(n), each.name) for n, each in enumerate(shape.variants)]
            if made.text in dict(made.options):
                chosen = self._field(
                    shape.variants[int(made.text)], f"{name}.{made.text}", title, required=True
                )
                made.children, made.value = [chosen], chosen.value
            else:
                _unchosen(made)
        elif shape.kind == "choice":
            _choose(made)
        else:
            self._scalar(made)
        return made

    def _group(self, made: Field) -> None:
        shape, values = made.shape, {}
        is_tuple = shape.schema["type"] == "array"
        start = self._start.get(made.name, ("", None))[1]
        for key, schema in shape.members.items():
            title = f"Part {key + 1}" if is_tuple else _title(key, schema)
            required = is_tuple or key in shape.schema.get("required", ())
            child = self._field(shape.inner(schema), _member(made.name, key), title, required=required)
            made.children.append(child)
            # To the system that gets it, a name that is left out can mean "keep", and an empty one "clear".
            empty = child.value is None or (child.value in ([], {}) and not child.removable)
            left_out = isinstance(start, dict) and key not in start and "default" not in child.shape.schema
            if child.value is not _ABSENT and not (empty and left_out and not required):
                values[key] = child.value
        if isinstance(start, dict) and shape.schema.get("additionalProperties"):
            values |= {key: each for key, each in start.items() if key not in shape.members}
        made.value = list(values.values()) if is_tuple else values

    def _entries(self, made: Field) -> None:
        for position, row in enumerate(self._rows(made.name), 1):
            title = f"{made.label} {position}".strip()
            made.children.append(self._field(made.shape.entry, f"{made.name}.{row}", title, required=True))
        if made.kind == "list":
            made.value = [child.value for child in made.children]
        else:
            made.value = {}
            for child in made.children:
                child.key = self._typed.get(f"{child.name}:key", "")
                shown, start = self._start.get(f"{child.name}:key", (None, None))
                key = start if child.key == shown else child.key.strip()
                if key in made.value or not (key or key == start):
                    made.error = "Give each of these a name of its own."
                made.value[key] = child.value
        if not made.faults:
            _check(
                made, {w: v for w, v in made.shape.schema.items() if w.startswith(("min", "max", "unique"))}
            )

    def _scalar(self, made: Field) -> None:
        schema, text = made.shape.schema, made.text.strip()
        shown, start = self._start.get(made.name, (None, _ABSENT))
        if kept := made.text == shown and made.shape.holds(start):
            made.value = start  # A browser would change its line breaks, and cannot tell empty from null.
        elif not text:
            emptied = made.kind == "text" and shown and not made.required and not made.shape.nullable
            if not emptied:
                return _blank(made)
            made.value = ""
        elif made.kind == "text":
            made.value = text if schema.keys() & {"pattern", "format"} else made.text
        elif _WHOLE.fullmatch(text):
            made.value = int(text)
        elif schema["type"] == "number" and _DECIMAL.fullmatch(text):
            made.value = float(text)
        else:
            example = "a whole number, such as 12" if schema["type"] == "integer" else "a number, such as 7.5"
            made.error = f"Enter {example}, with no commas or symbols."
            return None
        if DIGITS not in schema or not isinstance(made.value, str):
            _check(made, schema)
        if DIGITS in schema and not kept and not isinstance(start, int | float):
            made.value = text
        return None


def _member(name: str, key: Any) -> str:
    return f"{name}.{re.sub(r'[^A-Za-z0-9_]', lambda found: f'-{ord(found[0]):x}-', str(key))}"


def _title(key: str, schema: Any) -> str:
    """Pydantic makes a title from each name, so only one that differs was chosen by a person."""
    title = schema.get("title", "") if isinstance(schema, dict) else ""
    return label(key) if title.lower() in ("", key.replace("_", " ").strip().lower()) else title


def _blank(made: Field) -> None:
    if made.shape.nullable:
        made.value = None
    elif made.required:
        made.error = "Fill this in." if made.kind in ("text", "number") else "Choose one."
    else:
        made.value = made.shape.schema.get("default", _ABSENT)


def _choose(made: Field) -> None:
    choices = {dumps(each): each for each in made.shape.choices}
    for code, each in choices.items():
        made.options.append((code, {"true": "Yes", "false": "No", "null": "None"}.get(code) or label(each)))
    if len(choices) == 1 and not made.optional and not made.text:
        made.text = next(iter(choices))
    if made.text in choices:
        made.value = choices[made.text]
    else:
        _unchosen(made)


def _unchosen(made: Field) -> None:
    if made.text:
        made.options.insert(0, (made.text, "Choose…"))
        made.error = "Choose one. What was proposed is not among them."
    else:
        _blank(made)


def _check(made: Field, schema: Schema) -> None:
    try:
        validation.check(made.value, schema, "value")
    except InvalidInput:
        rule = "" if "pattern" in schema else made.shape.rule
        made.error = f"Must be {rule}." if rule else "This is not written the way it needs to be."
