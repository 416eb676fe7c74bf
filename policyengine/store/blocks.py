"""Operators' blocks, and the revision number by which workers notice a change to them."""

from __future__ import annotations

from typing import NamedTuple

from policyengine.store.base import Sql
from policyengine.store.clauses import could_be_id

LOCK = "blocks"

_COLUMNS = "id, policy, tool, owner, created, until, author, reason"


class BlockRecord(NamedTuple):
    """One block. A filter that is None matches everything, and a block with no `until` lasts until it is removed."""

    id: str
    policy: str | None
    tool: str | None
    user: str | None
    created: int
    until: int | None
    by: str
    reason: str


def revision(sql: Sql) -> int:
    """Return a number that changes with each block, unblock and erasure."""
    rows = sql("SELECT value FROM pe_meta WHERE name = 'revision'")
    return int(rows[0][0]) if rows else 0


def next_revision(sql: Sql) -> int:
    """Advance the revision, and return it. The transaction must hold `LOCK`."""
    [(value,)] = sql(
        "INSERT INTO pe_meta VALUES ('revision', 1) "
        "ON CONFLICT (name) DO UPDATE SET value = pe_meta.value + 1 RETURNING value"
    )
    return int(value)


def active(sql: Sql, now: int) -> list[BlockRecord]:
    """Return the blocks that have not expired, oldest first."""
    rows = sql(f"SELECT {_COLUMNS} FROM pe_blocks WHERE until IS NULL OR until > ? ORDER BY created, id", now)
    return [BlockRecord(*row) for row in rows]


def add(sql: Sql, record: BlockRecord) -> None:
    """Insert a block, and delete those that expired more than a day ago, which is beyond any clock skew."""
    sql("DELETE FROM pe_blocks WHERE until < ?", record.created - 86400 * 10**6)
    sql(f"INSERT INTO pe_blocks ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *record)
    next_revision(sql)


def remove(sql: Sql, id: str) -> BlockRecord | None:
    """Delete a block and return it, if there is one."""
    if not could_be_id(id):
        return None
    rows = sql(f"DELETE FROM pe_blocks WHERE id = ? RETURNING {_COLUMNS}", id)
    if not rows:
        return None
    next_revision(sql)
    return BlockRecord(*rows[0])
