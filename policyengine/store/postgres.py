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
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from typing import Any, TypeVar

import psycopg
from psycopg.pq import PipelineStatus, TransactionStatus
from psycopg_pool import ConnectionPool

from policyengine.errors import StoreError
from policyengine.store.base import Deferred, Sql, Store, unavailable
from policyengine.store.libpq import NO_ANSWER, Statement, run_batch

T = TypeVar("T")

# The pool closes one connection for each period of this length in which it had one to spare.
MAX_IDLE_SECONDS = 20.0

# A stronger setting, such as `remote_apply`, is left as it is.
_DURABLE = "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
_NOT_DURABLE = "SET LOCAL synchronous_commit = off"


class _Conversation(Sql):
    """The statements of one read or one transaction, which are sent in batches on one borrowed connection.

    The first batch is sent again on another connection if the first one turns out to be broken, as each in the pool
    is after a server restart. So it must not commit anything that is unsafe to repeat.
    """

    def __init__(self, pool: ConnectionPool, timeout: float, opening: list[Statement]) -> None:
        self._pool = pool
        self._timeout = timeout  # seconds, for each batch
        self._connection: psycopg.Connection[Any] | None = None
        self._unsent = opening
        self._results: list[list[Any]] = []

    def __call__(self, statement: str, /, *values: Any) -> Sequence[Any]:
        return self.defer(statement, *values)()

    def defer(self, statement: str, /, *values: Any) -> Deferred[Sequence[Any]]:
        position = len(self._results) + len(self._unsent)
        self._unsent.append((statement, values))

        def rows() -> Sequence[Any]:
            if position >= len(self._results):
                self.flush()
            return self._results[position]

        return rows

    def flush(self) -> None:
        deadline = time.monotonic() + self._timeout
        while self._unsent:
            if self._connection is None:
                self._connection = self._pool.getconn(deadline - time.monotonic())
            try:
                self._results += run_batch(self._connection, self._unsent, deadline)
                self._unsent = []
            except psycopg.OperationalError:
                if self._results or not self._connection.broken or time.monotonic() >= deadline:
                    raise
                self.close()

    def commit(self, is_idempotent: bool) -> None:
        """Commit, in the same batch as the deferred statements unless that could apply them twice."""
        if not self._results and not is_idempotent:
            self.flush()
        self("COMMIT")

    def close(self) -> None:
        """Roll back anything that is not committed, and return the connection to the pool."""
        connection = self._connection
        if connection is None:
            return
        self._connection = None
        pgconn = connection.pgconn
        try:
            if pgconn.pipeline_status == PipelineStatus.OFF and pgconn.transaction_status != TransactionStatus.IDLE:
                with suppress(psycopg.Error):
                    run_batch(connection, [("ROLLBACK", ())], time.monotonic() + self._timeout)
        finally:
            if pgconn.pipeline_status != PipelineStatus.OFF:
                connection.close()
            self._pool.putconn(connection)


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
        self._statement_timeout = f"set_config('statement_timeout', '{milliseconds}', true)"
        self._idle_timeout = f"set_config('idle_in_transaction_session_timeout', '{milliseconds}', true)"
        self._pools: dict[int, ConnectionPool] = {}  # by process id: a fork must not use its parent's

    def __call__(self, statement: str, /, *values: Any) -> Sequence[Any]:
        with self._conversation([(f"SELECT {self._statement_timeout}", ())]) as sql:
            return sql(statement, *values)

    @contextmanager
    def transaction(self, *locks: str, durable: bool = True) -> Iterator[Sql]:
        with self._conversation(self._begin(locks, durable)) as sql:
            yield sql
            sql.commit(is_idempotent=False)

    def write_idempotent(self, write: Callable[[Sql], T], *locks: str, durable: bool = True) -> T:
        with self._conversation(self._begin(locks, durable)) as sql:
            result = write(sql)
            sql.commit(is_idempotent=True)
        return result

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
            raise unavailable(NO_ANSWER) from None
        except psycopg.ProgrammingError:  # its text quotes the URL, including the password
            raise StoreError("the PostgreSQL URL is malformed: percent-encode any special characters") from None
        except psycopg.Error as error:
            raise unavailable(error) from error

    def _begin(self, locks: Sequence[str], durable: bool) -> list[Statement]:
        # Taking locks in order prevents deadlock. READ COMMITTED then shows what their last holder wrote.
        numbers = sorted({int.from_bytes(hashlib.sha256(lock.encode()).digest()[:7]) for lock in locks})
        return [
            ("BEGIN ISOLATION LEVEL READ COMMITTED", ()),
            (f"SELECT {self._statement_timeout}, {self._idle_timeout}", ()),
            (_DURABLE if durable else _NOT_DURABLE, ()),
            *(("SELECT pg_advisory_xact_lock(?)", [number]) for number in numbers),
        ]

    @contextmanager
    def _conversation(self, opening: list[Statement]) -> Iterator[_Conversation]:
        try:
            with closing(_Conversation(self._pool(), self._timeout, opening)) as conversation:
                yield conversation
        except psycopg.Error as error:
            raise unavailable(error) from error

    def _pool(self) -> ConnectionPool:
        pid = os.getpid()
        if pid not in self._pools:
            pool = ConnectionPool(
                self._url,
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
