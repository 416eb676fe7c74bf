"""The PostgreSQL store: a connection pool, with advisory locks in place of SQLite's single writer.

Nothing outlives a transaction on the server: no named prepared statement, session-level setting or session-level lock.
A pooler in transaction mode may therefore give each transaction a different server connection.
"""

from __future__ import annotations

import hashlib
import math
import os
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen
from psycopg_pool import ConnectionPool

from policyengine.errors import StoreError
from policyengine.store.base import Sql, Store

T = TypeVar("T")

# The pool closes one connection for each period of this length in which it had one to spare.
MAX_IDLE_SECONDS = 20.0

_NO_ANSWER = "PostgreSQL did not answer within `store_timeout`"
# A stronger setting, such as `remote_apply`, is left as it is.
_DURABLE = "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
_NOT_DURABLE = "SET LOCAL synchronous_commit = off"


class _Connection(psycopg.Connection[Any]):
    """A connection with a client-side timeout. A stalled server or pooler does not enforce `statement_timeout`."""

    timeout = math.inf  # seconds, for each round trip

    def wait(self, gen: PQGen[T], *args: Any, **kwargs: Any) -> T:
        return super().wait(self._with_deadline(gen), *args, **kwargs)

    def _with_deadline(self, operation: PQGen[T]) -> PQGen[T]:
        """Wrap one of psycopg's I/O generators, which it resumes ten times a second even if no data arrives."""
        deadline = time.monotonic() + self.timeout
        try:
            waiting_for = next(operation)
            while True:
                ready = yield waiting_for
                if not ready and time.monotonic() >= deadline:
                    self.close()
                    raise psycopg.OperationalError(_NO_ANSWER)
                waiting_for = operation.send(ready)
        except StopIteration as finished:
            result: T = finished.value
            return result


class PostgresStore(Store):
    """A store for workers on any number of machines."""

    list_tables = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"

    def __init__(self, url: str, timeout: float, pool_size: int) -> None:
        self._url = url
        self._timeout = timeout
        self._pool_size = pool_size
        milliseconds = math.ceil(timeout * 1000)
        self._options: dict[str, Any] = {
            "autocommit": True,
            "prepare_threshold": None,
            "client_encoding": "UTF8",  # otherwise a SQL_ASCII database returns text as bytes
            "connect_timeout": math.ceil(timeout),
            "tcp_user_timeout": milliseconds,  # with keepalives, detects an idle connection whose server has gone
            "keepalives_idle": math.ceil(timeout),
        }
        # These free the server's connection and locks when this worker has given up or has stalled.
        self._statement_timeout = f"SET LOCAL statement_timeout = {milliseconds}"
        self._idle_timeout = f"SET LOCAL idle_in_transaction_session_timeout = {milliseconds}"
        self._pools: dict[int, ConnectionPool[_Connection]] = {}  # by process id: a fork must not use its parent's

    def __call__(self, statement: str, /, *values: Any) -> Sequence[Any]:
        with self._connection([self._statement_timeout, statement], values) as (_, rows):
            return rows

    @contextmanager
    def transaction(self, *locks: str, durable: bool = True) -> Iterator[Sql]:
        # Taking locks in order prevents deadlock. READ COMMITTED then shows what their last holder wrote.
        numbers = sorted({int.from_bytes(hashlib.sha256(lock.encode()).digest()[:7]) for lock in locks})
        opening = [
            "BEGIN ISOLATION LEVEL READ COMMITTED",
            self._statement_timeout,
            self._idle_timeout,
            _DURABLE if durable else _NOT_DURABLE,
            *(f"SELECT pg_advisory_xact_lock({number})" for number in numbers),
        ]
        with self._connection(opening) as (connection, _):
            yield partial(_execute, connection)
            connection.commit()

    def prepare(self) -> None:
        self._check_connection()
        super().prepare()

    def close(self) -> None:
        if pool := self._pools.pop(os.getpid(), None):
            pool.close(timeout=self._timeout)

    def _check_connection(self) -> None:
        """Connect once outside the pool, which would report only that it timed out and not why.

        The thread bounds the wait: `connect_timeout` is at least 2 seconds for each address, and excludes DNS.
        """
        connected: Future[None] = Future()

        def connect() -> None:
            try:
                psycopg.connect(self._url, **self._options).close()
                connected.set_result(None)
            except Exception as error:
                connected.set_exception(error)

        threading.Thread(target=connect, name="policyengine-connect", daemon=True).start()
        try:
            connected.result(self._timeout)
        except TimeoutError:
            raise _failure(_NO_ANSWER) from None
        except psycopg.ProgrammingError:  # its text quotes the URL, including the password
            raise StoreError("the PostgreSQL URL is malformed: percent-encode any special characters") from None
        except psycopg.Error as error:
            raise _failure(error) from error

    @contextmanager
    def _connection(self, opening: list[str], values: Sequence[Any] = ()) -> Iterator[tuple[_Connection, list[Any]]]:
        """Borrow a connection and run `opening` on it, all within one timeout.

        `opening` must not write: it is retried on another connection if a server restart has broken this one.
        """
        deadline = time.monotonic() + self._timeout
        try:
            pool = self._pool()
            while True:
                with pool.connection(timeout=deadline - time.monotonic()) as connection:
                    connection.timeout = deadline - time.monotonic()
                    try:
                        rows = _execute_batch(connection, opening, values)
                    except psycopg.OperationalError:
                        if connection.broken and time.monotonic() < deadline:
                            continue
                        raise
                    connection.timeout = self._timeout
                    yield connection, rows
                    return
        except psycopg.Error as error:
            raise _failure(error) from error

    def _pool(self) -> ConnectionPool[_Connection]:
        pid = os.getpid()
        if pid not in self._pools:
            pool = ConnectionPool(
                self._url,
                connection_class=_Connection,
                min_size=0,
                max_size=self._pool_size,
                max_idle=MAX_IDLE_SECONDS,
                kwargs=self._options,
                reconnect_timeout=1,  # each later use tries again, which recovers sooner than a long back-off
                open=False,
            )
            self._pools.setdefault(pid, pool)
        self._pools[pid].open()
        return self._pools[pid]


def _failure(cause: object) -> StoreError:
    reason = str(cause).partition("\n")[0]
    return StoreError(f"the store is unavailable: {reason}")


def _execute(connection: _Connection, statement: str, *values: Any) -> Sequence[Any]:
    """Run one statement. The values travel apart from it, which keeps them out of the server's error log."""
    cursor = connection.execute(statement.replace("?", "%s"), values or None)
    return cursor.fetchall() if cursor.description else []


def _execute_batch(connection: _Connection, statements: list[str], values: Sequence[Any]) -> list[Any]:
    """Run statements in one round trip and one transaction, and return the rows of the last."""
    cursor = psycopg.ClientCursor(connection)
    cursor.execute(";".join(statements).replace("?", "%s"), values or None)
    while cursor.nextset():
        pass
    return cursor.fetchall() if cursor.description else []
