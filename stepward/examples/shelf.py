"""Sample data for the editor and the blog, in a SQLite file that all workers share."""

import sqlite3
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from stepward.settings import Settings


class Shelf:
    """Texts by name. `seed` is what a new file starts with."""

    def __init__(self, name: str, seed: Mapping[str, str]) -> None:
        self._path = Settings.load().home.expanduser().resolve() / f"sample-{name}.db"
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._execute("CREATE TABLE IF NOT EXISTS shelf (name TEXT PRIMARY KEY, text TEXT)")
        for item in seed.items():
            self._execute("INSERT OR IGNORE INTO shelf VALUES (?, ?)", *item)

    def all(self) -> dict[str, str]:
        return dict(self._execute("SELECT name, text FROM shelf ORDER BY name")[0])

    def swap(self, name: str, old: str, new: str) -> bool:
        """Change the text only if it is still `old`."""
        return self._execute("UPDATE shelf SET text = ? WHERE name = ? AND text = ?", new, name, old)[1] == 1

    def _execute(self, sql: str, *values: str) -> tuple[list[Any], int]:
        with closing(sqlite3.connect(self._path, timeout=30)) as db, db:
            cursor = db.execute(sql, values)
            return cursor.fetchall(), cursor.rowcount
