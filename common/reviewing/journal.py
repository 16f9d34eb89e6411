"""Everything that the person did, in order, in one SQLite file."""

import json
import sqlite3
from pathlib import Path
from typing import Any

from common.data.photographs import JOURNAL
from common.errors import UserError

VERSION = 1
Event = dict[str, Any]


class Journal:
    """A change is on disk when its method returns. Only one thread may call at a time."""

    def __init__(self, folder: Path) -> None:
        self._path = path = folder / JOURNAL
        try:
            self._database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            if self._database.execute("PRAGMA user_version").fetchone()[0] > VERSION:
                raise UserError(f"{path} is from a newer release: upgrade zsl-tf")
            self._database.executescript(
                f"PRAGMA synchronous = FULL; PRAGMA user_version = {VERSION};"
                "CREATE TABLE IF NOT EXISTS events "
                "(number INTEGER PRIMARY KEY, event TEXT NOT NULL, undone INTEGER DEFAULT 0)"
            )
        except sqlite3.Error as error:
            raise UserError(f"{path} cannot be opened: {error}") from None

    def _run(self, statement: str, *values: object) -> sqlite3.Cursor:
        try:
            return self._database.execute(statement, values)
        except sqlite3.Error as error:
            raise UserError(f"nothing was stored in {self._path}: {error}") from None

    def events(self) -> dict[int, Event]:
        """By number, without those that were undone."""
        rows = self._run("SELECT number, event FROM events WHERE NOT undone ORDER BY number")
        return {number: json.loads(event) for number, event in rows}

    def add(self, event: Event) -> int:
        return self._run("INSERT INTO events (event) VALUES (?)", json.dumps(event)).lastrowid or 0

    def undo(self, number: int) -> None:
        self._run("UPDATE events SET undone = 1 WHERE number = ?", number)

    def close(self) -> None:
        self._database.close()
