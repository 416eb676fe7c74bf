"""The schedule on which workers share the pruning of a store."""

from __future__ import annotations

import atexit
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from policyengine.errors import StoreError
from policyengine.store.base import Sql, Store
from policyengine.store.clauses import ID_RANGES
from policyengine.store.pruning import finish_sweep, prune_range

# Microseconds from the start of one sweep to the next.
SWEEP_INTERVAL = 3600 * 10**6
# How long closing waits for a sweep. That is enough for a small store, and the next process resumes a larger one.
CLOSE_TIMEOUT_SECONDS = 5.0

_BEGAN = "swept "  # with a policy's name, the row of pe_meta that says when its last sweep began


class Retention:
    """Applies `retention` to one policy's records. Times are in microseconds.

    The store records when the last sweep began and which range comes next. Workers therefore share one sweep in each
    interval, and a sweep that is cut short by an exit or a crash is resumed by the next process.
    """

    def __init__(self, store: Store, policy: str, retention: int, now: Callable[[], int]) -> None:
        self._store = store
        self._policy = policy
        self._retention = retention
        self._now = now
        self._began_name = _BEGAN + policy
        self._position_name = f"sweeping {policy}"
        self._thread: threading.Thread | None = None
        self._closed = False
        self._due = 0
        with suppress(StoreError):
            self._due = self._first_due(now())

    def poll(self) -> None:
        """Start a sweep in the background if one is due. It never blocks, so any call can afford it."""
        now = self._now()
        if now < self._due:
            return
        self._due = now + SWEEP_INTERVAL
        if self._closed or (self._thread and self._thread.is_alive()):
            return
        thread = threading.Thread(target=self._sweep, args=[now], name="policyengine-sweep", daemon=True)
        with suppress(RuntimeError):  # the interpreter is exiting
            thread.start()
            self._thread = thread

    def prune(self) -> None:
        """Prune everything that is due, now and in this thread."""
        now = self._now()
        before = now - self._retention
        for id_range in ID_RANGES:
            with self._store.transaction(self._began_name, durable=False) as sql:
                prune_range(sql, self._policy, id_range, now, before)
        finish_sweep(self._store, self._policy, before)

    def close(self) -> None:
        """Give a sweep in progress a few seconds to finish, then stop it. Call this before closing the store."""
        if self._thread:
            self._thread.join(CLOSE_TIMEOUT_SECONDS)
        self._closed = True

    def _first_due(self, now: int) -> int:
        began, position = self._progress(self._store)
        if began is None:  # a new store has nothing to prune, so its first interval starts now
            with self._store.transaction(self._began_name, durable=False) as sql:
                _set(sql, self._began_name, now)
            return now + SWEEP_INTERVAL
        if position is not None or _is_due(began, now):
            return now
        return began + SWEEP_INTERVAL

    def _progress(self, sql: Sql) -> tuple[int | None, int | None]:
        """Return when the last sweep began, and its next range if it is unfinished."""
        meta = dict(sql("SELECT name, value FROM pe_meta WHERE name IN (?, ?)", self._began_name, self._position_name))
        return meta.get(self._began_name), meta.get(self._position_name)

    def _sweep(self, now: int) -> None:
        atexit.register(self.close)  # for a program that exits without closing its engine
        try:
            with suppress(StoreError):  # the next sweep resumes from the same range
                while not self._closed and self._advance(now):
                    time.sleep(0.001)  # lets waiting calls have SQLite's write lock
        finally:
            atexit.unregister(self.close)

    def _advance(self, now: int) -> bool:
        """Do the next step of the shared sweep, starting one if it is due. Return whether there is more to do."""
        before = now - self._retention
        with self._store.transaction(self._began_name, durable=False) as sql:
            began, position = self._progress(sql)
            if position is None:
                if began is not None and not _is_due(began, now):
                    return False
                position = 0
                _set(sql, self._began_name, now)
            if position < len(ID_RANGES):
                prune_range(sql, self._policy, ID_RANGES[position], now, before)
                _set(sql, self._position_name, position + 1)
                return True
            sql("DELETE FROM pe_meta WHERE name = ?", self._position_name)
        finish_sweep(self._store, self._policy, before)
        return False


def policy_names(sql: Sql) -> list[str]:
    """Return the name of every policy that has been loaded on this store, since each has a schedule."""
    return [name.removeprefix(_BEGAN) for (name,) in sql("SELECT name FROM pe_meta WHERE name LIKE ?", f"{_BEGAN}%")]


def _is_due(began: int, now: int) -> bool:
    """A start far in the future was written by a worker with a fast clock, and must not postpone every sweep."""
    return abs(now - began) >= SWEEP_INTERVAL


def _set(sql: Sql, name: str, value: int) -> None:
    sql("INSERT INTO pe_meta VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value", name, value)
