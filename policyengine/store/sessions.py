"""Session records: the owner, the current request, and the count of that request's calls."""

from __future__ import annotations

from typing import NamedTuple

from policyengine._json import digest
from policyengine.store.base import Sql

ERASED = " "  # the owner of a session whose user was erased; no user can have this name

_INSERT = "INSERT INTO pe_sessions (id, policy, owner, request, seq, touched)"


class SessionRecord(NamedTuple):
    """One session. Its key is a hash of the policy's name and its id."""

    user: str
    request: str
    touched: int


def get(sql: Sql, session: str) -> SessionRecord | None:
    """Return a session's record, if there is one."""
    rows = sql("SELECT owner, request, touched FROM pe_sessions WHERE id = ?", session)
    return SessionRecord(*rows[0]) if rows else None


def touch(sql: Sql, session: str, policy: str, user: str, request: str, now: int) -> SessionRecord:
    """Create a session, or note that it is in use. An existing one keeps its user and request."""
    rows = sql(
        f"{_INSERT} VALUES (?, ?, ?, ?, 0, ?) ON CONFLICT (id) DO UPDATE SET touched = excluded.touched "
        "RETURNING owner, request, touched",
        *(session, policy, user, request, now),
    )
    return SessionRecord(*rows[0])


def start_request(sql: Sql, session: str, request: str, restart: bool) -> None:
    """Make `request` the current one. With `restart`, count its calls from zero. The transaction must lock the session.

    The request that it replaces may still be making calls, so that one's count moves to a row of its own.
    """
    made = 0 if restart else calls_made(sql, session, request)
    counting = "SELECT policy, request, seq, touched FROM pe_sessions WHERE id = ? AND request <> ?"
    for policy, earlier, seq, touched in sql(counting, session, request):
        if seq:
            sql(
                f"{_INSERT} VALUES (?, ?, '', '', ?, ?) ON CONFLICT (id) DO UPDATE SET seq = excluded.seq",
                *(_counter(session, earlier), policy, seq, touched),
            )
    sql("DELETE FROM pe_sessions WHERE id = ?", _counter(session, request))
    sql("UPDATE pe_sessions SET request = ?, seq = ? WHERE id = ?", request, made, session)


def calls_made(sql: Sql, session: str, request: str) -> int:
    """Return how many calls a request has made."""
    rows = sql("SELECT seq FROM pe_sessions WHERE id = ? AND request = ?", session, request)
    rows = rows or sql("SELECT seq FROM pe_sessions WHERE id = ?", _counter(session, request))
    return int(rows[0][0]) if rows else 0


def count_call(sql: Sql, session: str, policy: str, request: str, now: int) -> int:
    """Count one more call in a request, and return its number. The transaction must lock the session."""
    rows = sql("UPDATE pe_sessions SET seq = seq + 1 WHERE id = ? AND request = ? RETURNING seq", session, request)
    rows = rows or sql(
        f"{_INSERT} VALUES (?, ?, '', '', 1, ?) ON CONFLICT (id) DO UPDATE SET seq = pe_sessions.seq + 1 RETURNING seq",
        *(_counter(session, request), policy, now),
    )
    return int(rows[0][0])


def _counter(session: str, request: str) -> str:
    return digest(["calls", session, request])[:32]
