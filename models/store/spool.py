"""A source's rows in a nameless temporary file, so that memory stays flat however many there are."""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import NamedTuple


class Entry(NamedTuple):
    number: int
    key: str | None
    ident: str
    digest: str | None = None
    job: str | None = None
    subject: str | None = None
    status: str | None = None
    note: str | None = None


_COLUMNS = ", ".join(Entry._fields)
# A repeated key runs once. Rows without a key all run, each under a name of its own.
_MARK_REPEATS = """
    UPDATE entries SET ident = ident || '.' || r.n,
        status = CASE WHEN key IS NOT NULL THEN 'duplicate' END,
        note = CASE WHEN key IS NOT NULL THEN 'the same key as row ' || r.first_number
            || CASE WHEN digest = r.first_digest THEN '' ELSE ', with other content' END END
    FROM (
        SELECT rowid AS id, row_number() OVER same AS n, first_value(number) OVER same AS first_number,
            first_value(digest) OVER same AS first_digest
        FROM entries
        WHERE ident IN (SELECT ident FROM entries WHERE status IS NULL GROUP BY ident HAVING count(*) > 1)
        WINDOW same AS (PARTITION BY ident ORDER BY rowid)) AS r
    WHERE entries.rowid = r.id AND r.n > 1"""


class Spool:
    def __init__(self) -> None:
        self._file = sqlite3.connect("")
        self._file.executescript(
            f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -1000; CREATE TABLE entries ({_COLUMNS})"
        )

    def fill(self, entries: Iterable[Entry]) -> None:
        self._file.executemany(f"INSERT INTO entries VALUES ({', '.join('?' * len(Entry._fields))})", entries)
        self._file.execute(_MARK_REPEATS)

    def sample(self, size: int) -> None:
        """Idents are hashes, so the lowest are spread over the file, and a larger sample holds a smaller."""
        self._file.execute(
            """UPDATE entries SET status = 'skipped' WHERE status IS NULL
            AND rowid NOT IN (SELECT rowid FROM entries WHERE status IS NULL ORDER BY ident LIMIT ?)""",
            (min(size, 2**62),),
        )

    def counts(self) -> dict[str | None, int]:
        return dict(self._file.execute("SELECT status, count(*) FROM entries GROUP BY status"))

    def first(self, size: int, *, valid: bool) -> list[Entry]:
        sql = f"SELECT {_COLUMNS} FROM entries WHERE (status IS NULL) = ? ORDER BY rowid LIMIT ?"
        return list(map(Entry._make, self._file.execute(sql, (valid, size))))

    def pages(self, size: int) -> Iterator[list[Entry]]:
        cursor = self._file.execute(f"SELECT {_COLUMNS} FROM entries ORDER BY rowid")
        while page := cursor.fetchmany(size):
            yield list(map(Entry._make, page))

    def close(self) -> None:
        self._file.close()
