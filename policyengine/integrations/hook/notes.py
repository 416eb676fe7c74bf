"""What the hook must remember between events. It is on disk, since the engine may restart in the middle of a call."""

from __future__ import annotations

import sqlite3
import time

# Seconds. Sized for a call whose question the user answers after a weekend.
_KEPT_FOR = 7 * 24 * 3600


class Notes:
    """A stack of strings under each key."""

    def __init__(self, path: str) -> None:
        self._database = sqlite3.connect(path, isolation_level=None)
        self._database.executescript("""
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = NORMAL;
            CREATE TABLE IF NOT EXISTS notes (key TEXT NOT NULL, value TEXT NOT NULL, created REAL NOT NULL);
            CREATE INDEX IF NOT EXISTS notes_by_key ON notes (key);
        """)
        self._database.execute("DELETE FROM notes WHERE created < ?", (time.time() - _KEPT_FOR,))

    def push(self, key: str, value: str) -> None:
        """Add a value."""
        self._database.execute("INSERT INTO notes VALUES (?, ?, ?)", (key, value, time.time()))

    def latest(self, key: str) -> str | None:
        """Return the newest value."""
        row = self._database.execute("SELECT value FROM notes WHERE key = ? ORDER BY rowid DESC", (key,)).fetchone()
        return str(row[0]) if row else None

    def pop(self, key: str) -> str | None:
        """Remove and return the newest value."""
        value = self.latest(key)
        self._database.execute("DELETE FROM notes WHERE rowid = (SELECT max(rowid) FROM notes WHERE key = ?)", (key,))
        return value

    def close(self) -> None:
        """Close the file."""
        self._database.close()
