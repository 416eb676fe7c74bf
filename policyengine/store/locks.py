"""Leased locks, each with a queue of waiting processes.

A lock is a row whose owner is a call. A place in its queue is a row whose owner is the lock's name, and whose id sorts
by time of arrival. Both lapse with their lease, so a dead worker holds up nobody for longer than that.
"""

from __future__ import annotations

from policyengine.store.base import Deferred, Sql

_AHEAD = "SELECT 1 FROM pe_locks WHERE owner = ? AND id < ? AND lease > ?"


def place_in_queue(owner: str, arrived: int) -> str:
    """Return the id under which a call waits."""
    return f"{arrived:020d}{owner}"


def is_free(sql: Sql, name: str, place: str, now: int) -> bool:
    """Return whether `acquire` would succeed, without writing."""
    held = "SELECT 1 FROM pe_locks WHERE id = ? AND lease > ?"
    return not sql(f"{held} UNION ALL {_AHEAD} LIMIT 1", name, now, name, place, now)


def acquire(sql: Sql, name: str, owner: str, place: str, now: int, until: int) -> bool:
    """Take the lock if it is free and nobody has waited longer. Returns whether it did."""
    rows = sql(
        f"INSERT INTO pe_locks (id, owner, lease) SELECT ?, ?, ? WHERE NOT EXISTS ({_AHEAD}) ON CONFLICT (id) "
        "DO UPDATE SET owner = excluded.owner, lease = excluded.lease "
        "WHERE pe_locks.lease <= ? OR pe_locks.owner = excluded.owner RETURNING id",
        *(name, owner, until, name, place, now, now),
    )
    return bool(rows)


def enqueue(sql: Sql, name: str, place: str, until: int) -> None:
    """Join a lock's queue."""
    sql.defer("INSERT INTO pe_locks (id, owner, lease) VALUES (?, ?, ?) ON CONFLICT DO NOTHING", place, name, until)


def renew(sql: Sql, id: str, owner: str, until: int) -> Deferred[bool]:
    """Extend the lease of a lock or a place. Returns whether it is still this owner's."""
    return sql.defer_check("UPDATE pe_locks SET lease = ? WHERE id = ? AND owner = ? RETURNING id", until, id, owner)


def release(sql: Sql, id: str, owner: str) -> Deferred[bool]:
    """Delete a lock or a place. Returns whether it was still this owner's."""
    return sql.defer_check("DELETE FROM pe_locks WHERE id = ? AND owner = ? RETURNING id", id, owner)
