"""Idempotency records."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from policyengine.store.base import Deferred, Sql
from policyengine.store.clauses import page

Status = Literal["running", "done", "unknown"]

_COLUMNS = "id, status, owner, until, updated, body"
_UNKNOWN = "FROM pe_keys WHERE policy = ? AND status <> 'done' AND until <= ?"


class Attempt(NamedTuple):
    """What an operator needs to resolve a call whose outcome is unknown. Field names are part of the store format."""

    session: str
    request: str
    tool: str
    call: str
    rule: str | None
    args: dict[str, Any]
    ttl: int
    injected: str | None  # the key that the backend was given
    reserved: list[Sequence[Any]]  # the limit entries to refund if nothing happened
    retry: bool | None = None  # whether its rule has `retry: true`; release 0.1.0 did not store it


class ResultNotes(NamedTuple):
    """What rules need to know of a stored result, beyond its JSON. Field names are part of the store format."""

    decimals: Sequence[int] = ()  # which of its leaves are the text of a number
    filtered_by: Sequence[str] = ()  # the `results` rules that changed it


NO_NOTES = ResultNotes()


class KeyRecord(NamedTuple):
    """One idempotency key. It has an `attempt` until the call succeeds, and a `result` afterwards."""

    id: str
    status: Status
    owner: str  # the id of the call that claimed the key
    until: int  # the end of the lease while running, and of the ttl once done
    updated: int
    user: str
    digest: str
    attempt: Attempt | None = None
    result: Any = None
    notes: ResultNotes = NO_NOTES

    def status_at(self, now: int) -> Status | None:
        """Return the status: `unknown` once a lease has expired, and None once the ttl has."""
        if now < self.until:
            return self.status
        return None if self.status == "done" else "unknown"

    def succeeded(self, result: Any, now: int, notes: ResultNotes = NO_NOTES) -> KeyRecord:
        """Return the record of this attempt's success, which no longer holds the arguments."""
        assert self.attempt
        until = now + self.attempt.ttl
        return self._replace(status="done", until=until, updated=now, attempt=None, result=result, notes=notes)


def get(sql: Sql, policy: str, key: str) -> KeyRecord | None:
    """Return the record of a key, if there is one."""
    rows = sql(f"SELECT {_COLUMNS} FROM pe_keys WHERE id = ? AND policy = ?", key, policy)
    return _decode(rows[0]) if rows else None


def unknown(
    sql: Sql, policy: str, now: int, limit: int | None, offset: int, after: tuple[int, str] = (-1, "")
) -> list[KeyRecord]:
    """Return a page of the records whose outcome is unknown, oldest first. `after` holds `updated` and `id`."""
    later = f"AND (updated, id) > (?, ?) ORDER BY updated, id {page(limit, offset)}"
    rows = sql(f"SELECT {_COLUMNS} {_UNKNOWN} {later}", policy, now, *after)
    return [_decode(row) for row in rows]


def count_unknown(sql: Sql, policy: str, now: int) -> int:
    """Count the records whose outcome is unknown."""
    return int(sql(f"SELECT count(*) {_UNKNOWN}", policy, now)[0][0])


def put(sql: Sql, policy: str, record: KeyRecord) -> None:
    """Insert or overwrite a record."""
    sql.defer(
        f"INSERT INTO pe_keys (policy, {_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET "
        "status = excluded.status, owner = excluded.owner, until = excluded.until, updated = excluded.updated, "
        "body = excluded.body",
        *(policy, record.id, *_encode(record)),
    )


def replace(sql: Sql, policy: str, claimed: KeyRecord, record: KeyRecord | None) -> Deferred[bool]:
    """Rewrite or delete an unfinished record, unless another call has taken it over. Returns whether it did."""
    where = "WHERE id = ? AND policy = ? AND owner = ? AND status <> 'done' RETURNING id"
    owned = (claimed.id, policy, claimed.owner)
    if record is None:
        return sql.defer_check(f"DELETE FROM pe_keys {where}", *owned)
    change = "status = ?, owner = ?, until = ?, updated = ?, body = ?"
    return sql.defer_check(f"UPDATE pe_keys SET {change} {where}", *_encode(record), *owned)


def renew(sql: Sql, policy: str, claimed: KeyRecord, until: int) -> None:
    """Extend the lease of a running call."""
    owned = "id = ? AND policy = ? AND owner = ? AND status = 'running'"
    sql.defer(f"UPDATE pe_keys SET until = ? WHERE {owned}", until, claimed.id, policy, claimed.owner)


def _encode(record: KeyRecord) -> tuple[Any, ...]:
    details = record.attempt._asdict() if record.attempt else {"result": record.result}
    details |= {name: value for name, value in record.notes._asdict().items() if value}
    body = json.dumps({"user": record.user, "digest": record.digest, **details})
    return record.status, record.owner, record.until, record.updated, body


def _decode(row: Any) -> KeyRecord:
    id, status, owner, until, updated, text = row
    body = json.loads(text)
    attempt = None if status == "done" else Attempt._make(body.get(name) for name in Attempt._fields)
    notes = ResultNotes._make(body.get(name, ()) for name in ResultNotes._fields)
    return KeyRecord(
        id, status, owner, until, updated, body["user"], body["digest"], attempt, body.get("result"), notes
    )
