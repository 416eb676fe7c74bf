"""Runs several statements in one round trip to PostgreSQL, with libpq's pipeline mode.

Values travel as parameters, apart from the statements, which keeps them out of the server's error log. psycopg's own
`pipeline()` is not used, since it has no timeout and sends each statement in a packet of its own.
"""

from __future__ import annotations

import selectors
import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import psycopg
from psycopg import abc
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import DiagnosticField, ExecStatus
from psycopg.pq.abc import PGconn, PGresult

NO_ANSWER = "PostgreSQL did not answer within `store_timeout`"

Statement = tuple[str, Sequence[Any]]  # SQL with `?` for each value, and the values


def run_batch(connection: psycopg.Connection[Any], statements: Sequence[Statement], deadline: float) -> list[list[Any]]:
    """Run statements in order until one fails, and return the rows of each. Raises `psycopg.Error`.

    The deadline is on the monotonic clock. It is needed because a stalled server or pooler does not enforce
    `statement_timeout`. If the answer is cut short, the connection stays in pipeline mode and must be closed.
    """
    pgconn = connection.pgconn
    adapter = Transformer(connection)
    pgconn.enter_pipeline_mode()
    for statement, values in statements:
        parameters = adapter.dump_sequence(values, [PyFormat.AUTO] * len(values))
        pgconn.send_query_params(_numbered(statement), parameters, adapter.types, adapter.formats)
    pgconn.pipeline_sync()
    results = []
    for _ in statements:
        results.append(_next_result(pgconn, deadline))
        _next_result(pgconn, deadline)  # None follows each statement's result
    _next_result(pgconn, deadline)  # the answer to `pipeline_sync`
    pgconn.exit_pipeline_mode()
    return [_rows(adapter, result) for result in results]


@lru_cache(maxsize=256)
def _numbered(statement: str) -> bytes:
    first, *rest = statement.split("?")
    return (first + "".join(f"${number}{text}" for number, text in enumerate(rest, 1))).encode()


def _next_result(pgconn: PGconn, deadline: float) -> PGresult | None:
    while (is_sending := pgconn.flush()) or pgconn.is_busy():
        with selectors.DefaultSelector() as selector:
            selector.register(pgconn.socket, selectors.EVENT_READ | (selectors.EVENT_WRITE if is_sending else 0))
            if not selector.select(deadline - time.monotonic()):
                raise psycopg.OperationalError(NO_ANSWER)
        pgconn.consume_input()
    return pgconn.get_result()


def _rows(adapter: abc.Transformer, result: PGresult | None) -> list[Any]:
    if result is None:
        raise psycopg.OperationalError("the connection was lost")
    if result.status == ExecStatus.COMMAND_OK:
        return []
    if result.status != ExecStatus.TUPLES_OK:
        message = result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message
        raise psycopg.DatabaseError(message.decode(errors="replace"))
    adapter.set_pgresult(result)
    return adapter.load_rows(0, result.ntuples, tuple)
