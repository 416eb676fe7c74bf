"""A temporary store that spills to disk, so that replay uses constant memory."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from policyengine.store import Sql, Store
from policyengine.store.base import TABLES

# Sized to hold a long conversation's records. Past it, SQLite spills to a private temporary file that has no name.
CACHE_KIB = 4096


class Scratch(Store):
    """A single-threaded SQLite store. Its errors are not `StoreError`s, which dispatch would turn into verdicts."""

    def __init__(self) -> None:
        self._connection = sqlite3.connect("", isolation_level=None)
        self._connection.executescript(f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -{CACHE_KIB}; BEGIN")
        self._cleared_at = 0

    def __call__(self, statement: str, /, *values: Any) -> Sequence[Any]:
        return self._connection.execute(statement, values).fetchall()

    def stream(self, statement: str, /, *values: Any) -> Iterator[Any]:
        """Run a query, and return its rows lazily."""
        return self._connection.execute(statement, values)

    def transaction(self, *locks: str, durable: bool = True) -> AbstractContextManager[Sql]:
        return nullcontext(self)

    def clear(self) -> None:
        """Delete every record."""
        if self._connection.total_changes != self._cleared_at:
            for table in TABLES:
                self(f"DELETE FROM {table}")
            self._cleared_at = self._connection.total_changes

    def close(self) -> None:
        self._connection.close()
