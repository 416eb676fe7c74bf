"""Sessions: who owns one, its current request, and the lock that orders its calls."""

from __future__ import annotations

from typing import NamedTuple

from policyengine.store.base import Sql


class Row(NamedTuple):
    user: str
    request: str
    touched: int


def get(sql: Sql, session: str) -> Row | None:
    rows = sql("SELECT owner, request, touched FROM pe_sessions WHERE id = ?", session)
    return Row(*rows[0]) if rows else None


def touch(sql: Sql, session: str, policy: str, user: str, request: str, now: int) -> Row:
    """Create the session, or note that it is in use. An existing one keeps its user and request."""
    rows = sql(
        "INSERT INTO pe_sessions VALUES (?, ?, ?, ?, 0, ?) ON CONFLICT (id) DO UPDATE SET touched = excluded.touched "
        "RETURNING owner, request, touched",
        *(session, policy, user, request, now),
    )
    return Row(*rows[0])


def start_request(sql: Sql, session: str, request: str) -> None:
    sql("UPDATE pe_sessions SET request = ?, seq = 0 WHERE id = ?", request, session)


def calls_made(sql: Sql, session: str) -> int:
    return sum(seq for (seq,) in sql("SELECT seq FROM pe_sessions WHERE id = ?", session))


def count_call(sql: Sql, session: str) -> int:
    return int(sql("UPDATE pe_sessions SET seq = seq + 1 WHERE id = ? RETURNING seq", session)[0][0])


def lock(sql: Sql, name: str, owner: str, now: int, until: int) -> bool:
    """Take the lock if it is free or its holder's lease has lapsed."""
    rows = sql(
        "INSERT INTO pe_locks VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE SET owner = excluded.owner, "
        "lease = excluded.lease WHERE pe_locks.lease <= ? OR pe_locks.owner = excluded.owner RETURNING id",
        *(name, owner, until, now),
    )
    return bool(rows)


def renew(sql: Sql, name: str, owner: str, until: int) -> bool:
    """Say whether the lock is still this owner's. Nobody can take it before the transaction ends."""
    return bool(sql("UPDATE pe_locks SET lease = ? WHERE id = ? AND owner = ? RETURNING id", until, name, owner))


def unlock(sql: Sql, name: str, owner: str) -> bool:
    return bool(sql("DELETE FROM pe_locks WHERE id = ? AND owner = ? RETURNING id", name, owner))
