"""Pruning of idle sessions and settled records, and its schedule.

Unknown outcomes, live keys, amounts inside a limit's window and sessions' flags and labels are never pruned.
"""

from __future__ import annotations

import atexit
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from policyengine.errors import StoreError
from policyengine.store.base import ID_RANGES, PRUNED_WITH_SESSION, Sql, Store

# Microseconds from the start of one sweep to the next.
SWEEP_INTERVAL = 3600 * 10**6
# How long closing waits for a sweep. That is enough for a small store, and the next process resumes a larger one.
CLOSE_TIMEOUT_SECONDS = 5.0

# Sessions in one statement: well below either database's limit on parameters.
_BATCH = 500
# The concatenation stops the planner from using an index on `policy`, which would scan every record for each range.
_IN_RANGE = "id >= ? AND id < ? AND policy || '' = ?"
# A flag is unkeyed boolean state. An entry whose first write is in doubt has no type yet, so it counts as one.
_IS_FLAG = (
    "slot = '' AND (replace(entry, ' ', '') IN ('[null,true]', '[null,false]') "
    "OR replace(entry, ' ', '') = '[null,null]' AND doubt IS NOT NULL)"
)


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
        self._began_name = f"swept {policy}"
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
        sweep(self._store, self._policy, self._now(), self._now() - self._retention)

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
                _prune_range(sql, self._policy, ID_RANGES[position], now, before)
                _set(sql, self._position_name, position + 1)
                return True
            sql("DELETE FROM pe_meta WHERE name = ?", self._position_name)
        _finish(self._store, self._policy, before)
        return False


def sweep(store: Store, policy: str, now: int, before: int) -> None:
    """Prune the policy's records that have been idle or settled since `before`, in one pass."""
    for id_range in ID_RANGES:
        with store.transaction(f"swept {policy}", durable=False) as sql:
            _prune_range(sql, policy, id_range, now, before)
    _finish(store, policy, before)


def _is_due(began: int, now: int) -> bool:
    """A start far in the future was written by a worker with a fast clock, and must not postpone every sweep."""
    return abs(now - began) >= SWEEP_INTERVAL


def _set(sql: Sql, name: str, value: int) -> None:
    sql("INSERT INTO pe_meta VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value", name, value)


def _prune_range(sql: Sql, policy: str, id_range: tuple[str, str], now: int, before: int) -> None:
    scope = (*id_range, policy, before)
    # The update locks each session's row. It also spares one that stays for its flags another visit in every sweep.
    idle = sql(
        f"UPDATE pe_sessions SET touched = ? WHERE {_IN_RANGE} AND touched < ? AND NOT EXISTS "
        "(SELECT 1 FROM pe_limits WHERE session = pe_sessions.id AND (at >= ? OR expires > ?)) RETURNING id",
        *(now, *scope, before, now),
    )
    for start in range(0, len(idle), _BATCH):
        _prune_sessions(sql, [session for (session,) in idle[start : start + _BATCH]])
    # An operator's command reports under no policy name.
    sql("DELETE FROM pe_workers WHERE id >= ? AND id < ? AND policy IN (?, '') AND seen < ?", *scope)
    sql(f"DELETE FROM pe_keys WHERE {_IN_RANGE} AND updated < ? AND status = 'done' AND until <= ?", *scope, now)
    sql(f"DELETE FROM pe_calls WHERE {_IN_RANGE} AND updated < ? AND until <= ?", *scope, now)
    sql(f"DELETE FROM pe_approvals WHERE {_IN_RANGE} AND updated < ? AND expires <= ?", *scope, now)
    # Without a window, the newest entry holds the whole sum, and only an unknown outcome's entry can still be refunded.
    sql(
        "DELETE FROM pe_limits WHERE bucket >= ? AND bucket < ? AND policy = ? AND at < ? AND (expires <= ? "
        "OR expires IS NULL AND at < (SELECT max(at) FROM pe_limits AS other WHERE other.bucket = pe_limits.bucket) "
        "AND owner NOT IN (SELECT owner FROM pe_keys WHERE policy = ? AND status <> 'done'))",
        *(*scope, now, policy),
    )


def _prune_sessions(sql: Sql, sessions: Sequence[str]) -> None:
    """Remove what these sessions hold, except flags and labels: forgetting "has read private data" would fail open.

    A session with either keeps its own row, and so its owner. A flag keeps its epoch row, which may put it in doubt.
    """
    listed = f"IN ({', '.join('?' * len(sessions))})"
    for statement in (
        *(f"DELETE FROM {table} WHERE session {listed}" for table in PRUNED_WITH_SESSION),
        # By bucket, because entries that release 0.1.0 wrote name no session.
        f"DELETE FROM pe_limits WHERE bucket IN (SELECT bucket FROM pe_limits WHERE session {listed})",
        f"DELETE FROM pe_state WHERE session {listed} AND slot <> '*' AND NOT ({_IS_FLAG})",
        f"DELETE FROM pe_state WHERE session {listed} AND slot = '*' AND NOT EXISTS (SELECT 1 FROM pe_state AS flag "
        "WHERE flag.session = pe_state.session AND flag.name = pe_state.name AND flag.slot = '')",
        f"DELETE FROM pe_sessions WHERE id {listed} "
        "AND NOT EXISTS (SELECT 1 FROM pe_state WHERE session = pe_sessions.id) "
        "AND NOT EXISTS (SELECT 1 FROM pe_labels WHERE session = pe_sessions.id)",
    ):
        sql(statement, *sessions)


def _finish(store: Store, policy: str, before: int) -> None:
    """Remove unused offers and dead workers' locks, then erase what was deleted from the store's files."""
    unused = "NOT EXISTS (SELECT 1 FROM pe_views WHERE offer = pe_offers.id)"
    for (offer,) in store(f"SELECT id FROM pe_offers WHERE {unused}"):
        with store.transaction(offer, durable=False) as sql:
            sql(f"DELETE FROM pe_offers WHERE id = ? AND {unused}", offer)
    with store.transaction(durable=False) as sql:
        sql(  # a lock's id starts with its session's
            "DELETE FROM pe_locks WHERE lease < ? AND NOT EXISTS "
            "(SELECT 1 FROM pe_sessions WHERE id = substr(pe_locks.id, 1, 32) AND policy <> ?)",
            *(before, policy),
        )
    store.scrub()
