"""Calls that a host runs itself: recorded by `begin`, and completed by `finish` on any worker."""

from __future__ import annotations

import json
from typing import Any, Literal, NamedTuple

from policyengine.store.base import Sql
from policyengine.store.clauses import could_be_id

_COLUMNS = "id, ticket, status, until, body"


class CallRecord(NamedTuple):
    """One call. Its `body` describes what was committed until it has finished, and its outcome afterwards."""

    id: str
    ticket: str | None
    status: Literal["started", "finishing", "finished"]
    until: int  # when an unfinished call counts as a dead worker's
    body: dict[str, Any]

    def is_running(self, now: int) -> bool:
        """Return whether the call has neither finished nor timed out."""
        return self.status != "finished" and now < self.until


def get(sql: Sql, session: str, id: str) -> CallRecord | None:
    """Return one of a session's calls."""
    return _select(sql, "id = ? AND session = ?", id, session) if could_be_id(id) else None


def with_ticket(sql: Sql, session: str, ticket: str) -> CallRecord | None:
    """Return the call that a ticket started."""
    return _select(sql, "ticket = ? AND session = ?", ticket, session)


def add(sql: Sql, policy: str, session: str, record: CallRecord, now: int) -> bool:
    """Insert a record. Returns False if another call has its ticket."""
    rows = sql(
        f"INSERT INTO pe_calls (policy, session, updated, {_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?) "
        "ON CONFLICT (ticket) DO NOTHING RETURNING id",
        *(policy, session, now, *record[:-1], json.dumps(record.body)),
    )
    return bool(rows)


def take(sql: Sql, id: str, now: int, until: int) -> bool:
    """Take the right to finish a call, unless a live worker has it or the call has finished."""
    free = "status = 'started' OR status = 'finishing' AND until <= ?"
    change = "status = 'finishing', until = ?"
    return bool(sql(f"UPDATE pe_calls SET {change} WHERE id = ? AND ({free}) RETURNING id", until, id, now))


def finish(sql: Sql, id: str, outcome: dict[str, Any], now: int) -> None:
    """Replace a call's body with its outcome."""
    change = "status = 'finished', until = ?, updated = ?, body = ?"
    unfinished = "id = ? AND status <> 'finished'"
    sql.defer(f"UPDATE pe_calls SET {change} WHERE {unfinished}", now, now, json.dumps(outcome), id)


def _select(sql: Sql, condition: str, *values: Any) -> CallRecord | None:
    rows = sql(f"SELECT {_COLUMNS} FROM pe_calls WHERE {condition}", *values)
    return CallRecord._make((*rows[0][:-1], json.loads(rows[0][-1]))) if rows else None
