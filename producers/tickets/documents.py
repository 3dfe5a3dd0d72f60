"""JSON and JSON Lines: from a file to its tickets, out of any envelope."""

import json
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any

from stepward.errors import InvalidInput
from stepward.producers.tickets.cells import BadValue
from stepward.producers.tickets.expressions import Lookup, compile_expression, paths
from stepward.producers.tickets.fields import KEY_NAMES, Want, not_found
from stepward.producers.tickets.mapping import Mapping, spellings
from stepward.producers.tickets.source import Getter, Record, Source
from stepward.producers.tickets.text import MAX_TEXT, read_lines

Records = Callable[[], Iterator[Record]]

_SAMPLE = 100
# Any other list could be one ticket's comments, private notes among them, so only --rows opens it.
_ENVELOPES = {"tickets", "conversations", "issues", "cases", "results", "records", "rows", "items", "data"}
_NOT_DATA = re.compile(r"\s*(?:$|//|```)").match
_OPENS_JSON = re.compile(r'\s*(?:\{\s*(?:"|$)|\[\s*(?:\{|$))').match
_GAP = re.compile(r"(?:\s+|//.*|```\w*)*")


def looks_like_json(path: Path, encoding: str) -> bool:
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return True
    return any(map(_OPENS_JSON, _head(path, encoding)[:1]))


def open_json(path: Path, mapping: Mapping, wants: Sequence[Want]) -> Source:
    documents: Records
    expression = mapping.rows
    if _is_json_lines(path, mapping.encoding):
        deque(read_lines(path, mapping.encoding), maxlen=0)  # Refuse bad bytes before one ticket has run.
        kind, documents = "JSON Lines", partial(_lines, path, mapping.encoding)
    else:
        values = _load(path, mapping.encoding)
        kind, documents = "JSON", lambda: ((number, value, None) for number, value in enumerate(values, 1))
        if not expression and all(isinstance(value, list) for value in values):
            expression = "@"
    expression = expression or _envelope(path.name, documents, wants)
    records = documents
    if expression:
        records = partial(_unwrapped, path.name, documents, expression)
        deque(records(), maxlen=0)
        kind += f", rows at {expression}" if expression != "@" else ""

    sample = list(islice(_tickets(records), _SAMPLE))
    columns = tuple(dict.fromkeys(name for ticket in sample for name, _ in paths(ticket)))
    if not sample and (broken := next(records(), None)):
        raise InvalidInput(f"{path.name} holds no tickets. Row {broken[0]}: {broken[2]}.")
    chosen: dict[str, str] = {}
    getters: dict[str, Getter] = {}
    missing = []
    for want in wants:
        lookups = [Lookup(name, expression=want.named) for name in want.names]
        for lookup in lookups:
            # A custom field can be absent from the first thousands of tickets.
            if name := lookup.first_in(_tickets(records) if want.needed else sample):
                chosen[want.target], getters[want.target] = name, lookup.get
                break
        else:
            if sample and want.needed and (want.required or not lookups[0].is_plausible(columns)):
                lookups[0].check_syntax()
                missing.append(want)
            elif lookups:
                getters[want.target] = lookups[0].get
                if want.named:
                    chosen[want.target] = lookups[0].source
    if missing:
        lists = [] if expression else [name for name, value in paths(sample[0]) if _is_objects(value)]
        advice = f"If the tickets are in {' or '.join(lists)}, say so with --rows." if lists else ""
        raise not_found(path.name, missing, columns, advice)
    return Source(kind, columns, chosen, getters, records, decimal_point=True)


def _tickets(records: Records) -> Iterator[dict[str, Any]]:
    return (ticket for _, ticket, fault in records() if not fault)


def _head(path: Path, encoding: str) -> list[str]:
    return list(islice((line for line in read_lines(path, encoding) if not _NOT_DATA(line)), 2))


def _is_json_lines(path: Path, encoding: str) -> bool:
    head = _head(path, encoding)
    if len(head) < 2 or head[0].lstrip().startswith("["):
        return False
    return any(line.startswith("{") and _parse(line)[1] is None for line in (head[0].lstrip(), head[1]))


def _parse(line: str) -> tuple[Any, str | None]:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError) as error:
        detail = f"{error.msg}, column {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
        return None, f"it is not valid JSON ({detail})"
    return _ticket(value)


def _ticket(value: Any) -> tuple[Any, str | None]:
    return (value, None) if isinstance(value, dict) else (None, "it is not a JSON object")


def _lines(path: Path, encoding: str) -> Iterator[Record]:
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line[0] == "{" or not _NOT_DATA(line):
            yield number, *_parse(line)


def _load(path: Path, encoding: str) -> list[Any]:
    """Return the file's values: one, or several in a row as jq and a loop over an API's pages write them."""
    if path.stat().st_size > MAX_TEXT:
        raise InvalidInput(
            f"{path.name} is a JSON document of over {MAX_TEXT >> 20} MB. "
            "Convert it to JSON Lines, which has no such limit: jq -c '.[]' FILE"
        )
    text = "".join(read_lines(path, encoding))
    if "\n" not in text:
        text = text.replace("\r", "\n")
    values, position, decoder = [], 0, json.JSONDecoder()
    try:
        while (gap := _GAP.match(text, position)) and gap.end() < len(text):
            value, position = decoder.raw_decode(text, gap.end())
            values.append(value)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(
            f"{path.name} is not valid JSON ({error}). Look there for a stray comma or a cut-off export."
        ) from None
    if not values:
        raise InvalidInput(f"{path.name} is empty")
    if not all(isinstance(value, dict | list) for value in values):
        raise InvalidInput(f"{path.name} holds no tickets: expected JSON objects")
    return values


def _is_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _envelope(file: str, documents: Records, wants: Sequence[Want]) -> str | None:
    """Return the expression for the tickets, if the first document is a page of them."""
    first = next(_tickets(documents), {})
    if not isinstance(first, dict):
        return "@"
    lookups = [Lookup(want.names[0], expression=want.named) for want in wants if want.required]

    def fits(tickets: Iterable[Any]) -> bool:
        return all(lookup.first_in(t for t in tickets if isinstance(t, dict)) for lookup in lookups)

    lists = {
        name: value
        for name, value in paths(first)
        if name.rpartition(".")[2] in _ENVELOPES and "[" not in name and (value == [] or _is_objects(value))
    }
    fitting = [name for name, value in lists.items() if fits(value)]
    if any(spellings(name, tuple(first)) for name in KEY_NAMES) or (lookups and fits([first])):
        fitting += ["@"] if fitting else []  # The document could be a ticket itself.
    else:
        fitting = fitting or list(lists)
    if len(fitting) > 1:
        raise InvalidInput(f"The tickets of {file} could be {' or '.join(fitting)}. Choose one with --rows.")
    return fitting[0] if fitting else None


def _unwrapped(file: str, documents: Records, expression: str) -> Iterator[Record]:
    select = compile_expression(expression, "--rows")
    numbers = count(1)
    for number, document, fault in documents():
        rows = None
        try:
            rows = None if fault else select(document)
        except BadValue as error:
            fault = str(error)
        if isinstance(rows, dict) and (expression == "@" or not any(map(_is_objects, rows.values()))):
            rows = [rows]
        if not isinstance(rows, list):
            lists = [name for name, value in paths(document) if _is_objects(value) and "[" not in name]
            fault = fault or f"it finds no list there; the lists are: {', '.join(lists) or 'none'}"
            raise InvalidInput(f"--rows {expression} fails on document {number} of {file}: {fault}")
        users = _side_loaded_users(document)
        for row in rows:
            if users and isinstance(row, dict) and "requester" not in row:
                with suppress(KeyError):
                    row = {**row, "requester": users[str(row["requester_id"])]}
            yield next(numbers), *_ticket(row)


def _side_loaded_users(document: Any) -> dict[str, Any]:
    """Zendesk sends a page's requesters beside its tickets, where no expression on a ticket reaches."""
    users = document.get("users") if isinstance(document, dict) else None
    if not isinstance(users, list):
        return {}
    return {str(user["id"]): user for user in users if isinstance(user, dict) and user.get("id") is not None}
