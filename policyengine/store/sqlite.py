"""The SQLite store, in WAL mode. Each process has one connection, which its threads share."""

from __future__ import annotations

import os
import random
import sqlite3
import stat
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from policyengine.store.base import Sql, Store, unavailable

_jitter = random.SystemRandom()

# No usual umask gives this mode, so a file that has it was shared with its group on purpose.
_SHARED_WITH_GROUP = 0o660


class _Transaction(Sql):
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def __call__(self, statement: str, /, *values: Any) -> Sequence[Any]:
        return self._connection.execute(statement, values).fetchall()


class SqliteStore(Store):
    """A store for the processes of one machine. With no path, it is held in memory."""

    def __init__(self, path: Path | None, timeout: float) -> None:
        self._path = path
        self._timeout = timeout
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._durable: bool | None = None
        with _registry:
            _stores.add(self)

    def __call__(self, statement: str, /, *values: Any) -> Sequence[Any]:
        rows = self._acquire(statement, values)
        self._lock.release()
        return rows

    @contextmanager
    def transaction(self, *locks: str, durable: bool = True) -> Iterator[Sql]:
        self._acquire("BEGIN IMMEDIATE", (), durable)  # one writer at a time, so `locks` adds nothing
        connection = self._connect()
        try:
            try:
                yield _Transaction(connection)
                connection.execute("COMMIT")
            finally:
                if connection.in_transaction:
                    connection.rollback()
        except sqlite3.Error as error:
            raise unavailable(error) from error
        finally:
            self._lock.release()

    def scrub(self) -> None:
        """Empty the write-ahead log. `secure_delete` overwrites deleted text, but the log keeps the older pages."""
        deadline = time.monotonic() + self._timeout
        while self("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:  # true if another process is using the log
            if time.monotonic() > deadline:
                raise unavailable("a long-running reader prevents emptying the write-ahead log")
            _back_off()

    def compact(self) -> None:
        """Rebuild the database. `secure_delete` misses the copies that rebalancing leaves in a page's free space."""
        self("VACUUM")
        self.scrub()

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _acquire(self, statement: str, values: Sequence[Any], durable: bool | None = None) -> list[Any]:
        """Lock the connection and run a first statement, retrying while the database is busy. The caller unlocks.

        SQLite's own busy handler backs off so far that a busy store starves a worker, and it would block this
        process's readers meanwhile.
        """
        deadline = time.monotonic() + self._timeout
        while self._lock.acquire(timeout=max(deadline - time.monotonic(), 0)):
            try:
                connection = self._connect()
                if durable is not None and durable != self._durable:
                    connection.execute("PRAGMA synchronous = " + ("FULL" if durable else "NORMAL"))
                    self._durable = durable
                return connection.execute(statement, values).fetchall()
            except BaseException as error:
                self._lock.release()
                if not isinstance(error, sqlite3.Error | OSError):
                    raise
                busy = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
                if not busy or time.monotonic() > deadline:
                    raise unavailable(error) from error
            _back_off()
        raise unavailable("database is locked")

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            if self._path:
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                # Closing a descriptor drops the process's locks on that file, so an existing one is never opened here.
                with suppress(FileExistsError):
                    self._path.touch(mode=0o600, exist_ok=False)
            connection = sqlite3.connect(
                self._path or ":memory:", timeout=0, isolation_level=None, check_same_thread=False
            )
            try:
                connection.executescript("PRAGMA journal_mode = WAL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON")
                if self._path:
                    _make_private(self._path)
            except (sqlite3.Error, OSError):
                connection.close()
                raise
            self._connection = connection
            self._durable = None
        return self._connection

    def _disconnect(self) -> None:
        if self._connection and self._path:
            self._connection.close()
            self._connection = None


def _back_off() -> None:
    time.sleep(_jitter.uniform(0.0002, 0.003))


def _make_private(database: Path) -> None:
    """Remove other users' access to a database and its side files. A file that another user owns is left as it is."""
    for suffix in ("", "-wal", "-shm"):
        file = Path(f"{database.resolve()}{suffix}")
        with suppress(FileNotFoundError, PermissionError):
            status = file.stat()
            mode = stat.S_IMODE(status.st_mode)
            if stat.S_ISREG(status.st_mode) and mode & 0o077 and mode != _SHARED_WITH_GROUP:
                file.chmod(mode & 0o700)


# A connection that crosses a fork corrupts the database, so each is closed first and reopened on demand.
_stores: weakref.WeakSet[SqliteStore] = weakref.WeakSet()
_registry = threading.Lock()
_paused: list[SqliteStore] = []


def _before_fork() -> None:
    _registry.acquire()
    _paused.extend(_stores)
    for store in _paused:
        store._lock.acquire()
        store._disconnect()


def _after_fork() -> None:
    while _paused:
        _paused.pop()._lock.release()
    _registry.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
