"""Approval records."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from policyengine.store.base import Sql, page

Status = Literal["pending", "approved", "rejected", "used", "withdrawn", "expired"]
_COLUMNS = "id, topic, status, expires, updated, body"
_PENDING = "policy = ? AND status = 'pending' AND expires > ?"


class Row(NamedTuple):
    id: str
    topic: str  # the session, the tool and `call.digest`: what a rejection covers, and the lock on the record
    status: Status
    expires: int
    updated: int
    body: dict[str, Any]

    def status_at(self, now: int) -> Status:
        return "expired" if self.status in ("pending", "approved") and now >= self.expires else self.status


def get(sql: Sql, policy: str, id: str) -> Row | None:
    return next(iter(_select(sql, "policy = ? AND id = ?", policy, id)), None)


def on_topic(sql: Sql, topic: str, now: int) -> list[Row]:
    """The records that can still decide a call: live ones and rejections."""
    return _select(
        sql,
        "topic = ? AND status IN ('pending', 'approved', 'rejected') AND (expires > ? OR status = 'rejected') "
        "ORDER BY updated",
        *(topic, now),
    )


def pending(sql: Sql, policy: str, now: int, limit: int | None, offset: int) -> list[Row]:
    return _select(sql, f"{_PENDING} ORDER BY updated, id {page(limit, offset)}", policy, now)


def count_pending(sql: Sql, policy: str, now: int) -> int:
    return int(sql(f"SELECT count(*) FROM pe_approvals WHERE {_PENDING}", policy, now)[0][0])


def recent(sql: Sql, policy: str, limit: int) -> list[Row]:
    newest = "policy = ? AND status = ? ORDER BY updated DESC LIMIT ?"
    rows = [row for status in ("approved", "rejected", "used") for row in _select(sql, newest, policy, status, limit)]
    return sorted(rows, key=lambda row: -row.updated)[:limit]


def put(sql: Sql, policy: str, row: Row) -> None:
    sql(
        f"INSERT INTO pe_approvals (policy, {_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) "
        "DO UPDATE SET status = excluded.status, updated = excluded.updated, body = excluded.body",
        *(policy, *row[:-1], json.dumps(row.body)),
    )


def _select(sql: Sql, condition: str, *values: Any) -> list[Row]:
    rows: Sequence[Any] = sql(f"SELECT {_COLUMNS} FROM pe_approvals WHERE {condition}", *values)
    return [Row._make((*row[:-1], json.loads(row[-1]))) for row in rows]
