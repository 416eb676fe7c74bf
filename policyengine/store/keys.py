"""Idempotency records."""

from __future__ import annotations

import json
from typing import Any, Literal, NamedTuple

from policyengine.store.base import Sql, page

Status = Literal["running", "done", "unknown"]
_COLUMNS = "id, status, owner, until, updated, body"
_UNKNOWN = "FROM pe_keys WHERE policy = ? AND status <> 'done' AND until <= ?"


class Row(NamedTuple):
    id: str
    status: Status
    owner: str
    until: int  # the end of the lease while running, and of the ttl once done
    updated: int
    body: dict[str, Any]

    def status_at(self, now: int) -> Status | None:
        """A lapsed lease means that nobody knows what happened; a lapsed ttl, that the record is as good as gone."""
        if now < self.until:
            return self.status
        return None if self.status == "done" else "unknown"


def get(sql: Sql, key: str) -> Row | None:
    rows = sql(f"SELECT {_COLUMNS} FROM pe_keys WHERE id = ?", key)
    return _row(rows[0]) if rows else None


def unknown(sql: Sql, policy: str, now: int, limit: int | None, offset: int) -> list[Row]:
    rows = sql(f"SELECT {_COLUMNS} {_UNKNOWN} ORDER BY updated, id {page(limit, offset)}", policy, now)
    return [_row(row) for row in rows]


def count_unknown(sql: Sql, policy: str, now: int) -> int:
    return int(sql(f"SELECT count(*) {_UNKNOWN}", policy, now)[0][0])


def put(sql: Sql, policy: str, row: Row) -> None:
    sql(
        f"INSERT INTO pe_keys (policy, {_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET "
        "status = excluded.status, owner = excluded.owner, until = excluded.until, updated = excluded.updated, "
        "body = excluded.body",
        *(policy, *row[:-1], json.dumps(row.body)),
    )


def replace(sql: Sql, key: str, owner: str, row: Row | None) -> bool:
    """Rewrite or delete a record that is still this owner's to settle."""
    mine = "WHERE id = ? AND owner = ? AND status <> 'done' RETURNING id"
    if row is None:
        return bool(sql(f"DELETE FROM pe_keys {mine}", key, owner))
    change = "status = ?, owner = ?, until = ?, updated = ?, body = ?"
    return bool(sql(f"UPDATE pe_keys SET {change} {mine}", *row[1:-1], json.dumps(row.body), key, owner))


def renew(sql: Sql, key: str, owner: str, until: int) -> None:
    sql("UPDATE pe_keys SET until = ? WHERE id = ? AND owner = ? AND status = 'running'", until, key, owner)


def _row(row: Any) -> Row:
    return Row._make((*row[:-1], json.loads(row[-1])))
