"""PostgreSQL through a pool of connections, with advisory locks in place of SQLite's single writer."""

from __future__ import annotations

import hashlib
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import psycopg
from psycopg_pool import ConnectionPool

from policyengine.errors import StoreError
from policyengine.store.base import Sql, Store


class PostgresStore(Store):
    def __init__(self, url: str, timeout: float, pool_size: int) -> None:
        self._url, self._timeout, self._pool_size = url, timeout, pool_size
        self._options: dict[str, Any] = {
            "autocommit": True,
            "connect_timeout": math.ceil(timeout),
            "tcp_user_timeout": int(timeout * 1000),  # with the next, notices a server that vanishes without a word
            "keepalives_idle": math.ceil(timeout),
        }
        self._pools: dict[int, ConnectionPool] = {}  # by process: a forked worker must leave its parent's alone

    def __call__(self, statement: str, /, *values: Any) -> Sequence[Any]:
        with self._connection(statement, *values) as (_, rows):
            return rows

    @contextmanager
    def transaction(self, *locks: str, durable: bool = True) -> Iterator[Sql]:
        # Taking locks in order rules out deadlock; READ COMMITTED then shows what their last holder wrote.
        numbers = sorted({int.from_bytes(hashlib.sha256(lock.encode()).digest()[:7]) for lock in locks})
        opening = ["BEGIN ISOLATION LEVEL READ COMMITTED", *(f"SELECT pg_advisory_xact_lock({n})" for n in numbers)]
        if not durable:
            opening.append("SET LOCAL synchronous_commit = off")
        with self._connection(";".join(opening)) as (connection, _):
            yield partial(_execute, connection)
            connection.commit()

    def prepare(self) -> None:
        """The pool reports only that it timed out, so a first connection of our own gives the reason."""
        try:
            psycopg.connect(self._url, **self._options).close()
        except psycopg.ProgrammingError:  # its text quotes the URL, password and all
            raise StoreError("the PostgreSQL URL is malformed: percent-encode any special characters") from None
        except psycopg.Error as error:
            raise _failure(error) from error
        super().prepare()

    def close(self) -> None:
        if pool := self._pools.pop(os.getpid(), None):
            pool.close()

    @contextmanager
    def _connection(self, statement: str, *values: Any) -> Iterator[tuple[psycopg.Connection, Sequence[Any]]]:
        """Lend a connection that has run a first statement, passing over any that a server restart left dead."""
        try:
            pool = self._pool()
            for spare in reversed(range(self._pool_size + 1)):
                with pool.connection() as connection:
                    try:
                        rows = _execute(connection, statement, *values)
                    except psycopg.OperationalError:
                        if spare and connection.broken:
                            continue
                        raise
                    yield connection, rows
                    return
        except psycopg.Error as error:
            raise _failure(error) from error

    def _pool(self) -> ConnectionPool:
        pid = os.getpid()
        if pid not in self._pools:
            pool = ConnectionPool(
                self._url,
                min_size=1,
                max_size=self._pool_size,
                kwargs=self._options,
                configure=self._configure,
                timeout=self._timeout,
                reconnect_timeout=1,  # each later use tries again, which recovers sooner than a long back-off
                open=False,
            )
            self._pools.setdefault(pid, pool)
        self._pools[pid].open()
        return self._pools[pid]

    def _configure(self, connection: psycopg.Connection) -> None:
        wait = int(self._timeout * 1000)
        connection.execute(f"SET statement_timeout = {wait}; SET idle_in_transaction_session_timeout = {wait}")
        connection.execute(
            "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
        )


def _failure(error: psycopg.Error) -> StoreError:
    reason = str(error).partition("\n")[0]
    return StoreError(f"the store is unavailable: {reason}")


def _execute(connection: psycopg.Connection, statement: str, *values: Any) -> Sequence[Any]:
    cursor = connection.execute(statement.replace("?", "%s"), values or None)
    return cursor.fetchall() if cursor.description else []
