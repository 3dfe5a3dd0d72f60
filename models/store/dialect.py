"""One SQL text for both databases.

Statements are written for PostgreSQL, with `:name` parameters and these additions:

- `:now` is the database's clock, in seconds since the epoch.
- `= ANY(:ids)` takes a list of strings.
- `= ANY(ARRAY(SELECT ...))` is `IN (SELECT ...)` that is run once and first, whatever the planner believes.
- `ROWS(:rows, a text, b bigint)` is a table `r` made from a list of dicts: many rows, one statement.
- `FOR UPDATE`, with or without `SKIP LOCKED`, is dropped on SQLite, where a writer has the whole file.
"""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from stepward.models.encoding import dumps

_ROWS = re.compile(r"ROWS\(:(\w+),([^)]*)\)")
_ANY = re.compile(r"= ANY\(:(\w+)\)")
_LOCK = re.compile(r"FOR UPDATE( OF \w+)?( SKIP LOCKED)?")
_PARAMETER = re.compile(r"(?<![:\w]):([a-z_]\w*)")


@dataclass(frozen=True, slots=True)
class Statement:
    named: str
    pyformat: str
    as_json: frozenset[str]
    needs_clock: bool

    def bind(self, parameters: dict[str, Any], now: float) -> dict[str, Any]:
        for name in self.as_json:
            parameters[name] = dumps(parameters[name])
        if self.needs_clock:
            parameters["now"] = now
        return parameters


def _sqlite_rows(match: re.Match[str]) -> str:
    names = (column.split()[0] for column in match[2].split(","))
    columns = ", ".join(f"json_extract(value, '$.{name}') AS {name}" for name in names)
    return f"(SELECT {columns} FROM json_each(:{match[1]})) AS r"


@lru_cache(maxsize=1024)
def translate(sql: str, postgres: bool) -> Statement:
    as_json = frozenset(name for name, _ in _ROWS.findall(sql)) | frozenset(_ANY.findall(sql))
    if postgres:
        sql = _ROWS.sub(r"json_to_recordset(CAST(CAST(:\1 AS text) AS json)) AS r(\2)", sql)
        sql = _ANY.sub(r"= ANY(ARRAY(SELECT json_array_elements_text(CAST(CAST(:\1 AS text) AS json))))", sql)
        sql = re.sub(r":now\b", "date_part('epoch', statement_timestamp())", sql)
    else:
        sql = _ROWS.sub(_sqlite_rows, sql)
        sql = _ANY.sub(r"IN (SELECT value FROM json_each(:\1))", sql)
        sql = _LOCK.sub("", sql).replace("= ANY(ARRAY(", "IN (SELECT * FROM (")
    return Statement(sql, _PARAMETER.sub(r"%(\1)s", sql.replace("%", "%%")), as_json, not postgres)


def where(conditions: dict[str, str], values: dict[str, Any]) -> str:
    """Join the conditions whose value is given."""
    return " AND ".join(sql for name, sql in conditions.items() if values.get(name) is not None) or "true"
