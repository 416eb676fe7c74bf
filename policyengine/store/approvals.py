"""Approval records."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from policyengine.store.base import Sql, page

Status = Literal["pending", "approved", "rejected", "used", "withdrawn", "expired"]

_COLUMNS = ("id", "topic", "status", "expires", "updated")  # every other field is in the JSON column `body`
_PENDING = "policy = ? AND status = 'pending' AND expires > ?"


class StoredAnswer(TypedDict):
    """One person's answer, and the rules that it counts for."""

    approved: bool
    by: str
    groups: list[str]
    comment: str
    rules: list[str]


@dataclass(frozen=True, kw_only=True)
class ApprovalRecord:
    """A call that needs approval, and the answers so far. Field names are part of the store format."""

    id: str
    topic: str  # a hash of the session, the tool and `call.digest`: what a rejection covers, and the record's lock
    status: Status
    created: int
    expires: int
    updated: int

    session: str
    user: str
    request: str
    tool: str
    call: str
    scopes: list[str]
    seq: int | None
    args: dict[str, Any]
    ignored: list[str]  # the arguments that `call.digest` leaves out
    restriction: Sequence[Sequence[str]]
    server: str
    definition: dict[str, Any]  # lets a process that has no catalog check who may answer
    binding: str  # a hash of the schema, the arguments and the restriction: what an approval covers

    rules: list[str]
    message: str
    answers: list[StoredAnswer] = field(default_factory=list)
    notes: dict[str, Any] = field(default_factory=dict)
    rejected_in: str | None = None  # the session's request at the time of the rejection

    used_by: str | None = None  # the call that used the approval, with its idempotency key and digest
    key: str | None = None
    digest: str | None = None

    @property
    def waiting_on(self) -> list[str]:
        """The rules that nobody has approved yet."""
        approved = {rule for answer in self.answers if answer["approved"] for rule in answer["rules"]}
        return [rule for rule in self.rules if rule not in approved]

    @property
    def is_open(self) -> bool:
        """Whether the record has been neither rejected, used nor withdrawn. It may have expired."""
        return self.status in ("pending", "approved")

    def status_at(self, now: int) -> Status:
        """Return the status, taking expiry into account."""
        return "expired" if self.is_open and now >= self.expires else self.status


def get(sql: Sql, policy: str, id: str) -> ApprovalRecord | None:
    """Return the record with this id, if there is one."""
    if not (isinstance(id, str) and id.isascii() and id.isalnum()):  # ids are typed by people; PostgreSQL refuses NUL
        return None
    return next(iter(_select(sql, "policy = ? AND id = ?", policy, id)), None)


def on_topic(sql: Sql, policy: str, topic: str, now: int) -> list[ApprovalRecord]:
    """Return the records that can still decide a call: open ones that have not expired, and rejections."""
    live = "topic = ? AND status IN ('pending', 'approved', 'rejected') AND (expires > ? OR status = 'rejected')"
    # The `||` keeps the database from choosing the index on `policy` over the far more selective one on `topic`.
    return _select(sql, f"{live} AND policy || '' = ? ORDER BY updated", topic, now, policy)


def pending(sql: Sql, policy: str, now: int, limit: int | None, offset: int) -> list[ApprovalRecord]:
    """Return a page of the records that wait for an answer, oldest first."""
    return _select(sql, f"{_PENDING} ORDER BY updated, id {page(limit, offset)}", policy, now)


def count_pending(sql: Sql, policy: str, now: int) -> int:
    """Count the records that wait for an answer."""
    return int(sql(f"SELECT count(*) FROM pe_approvals WHERE {_PENDING}", policy, now)[0][0])


def recent(sql: Sql, policy: str, limit: int) -> list[ApprovalRecord]:
    """Return the records that were answered last, newest first."""
    newest = "policy = ? AND status = ? ORDER BY updated DESC LIMIT ?"
    statuses = ("approved", "rejected", "used")
    records = [record for status in statuses for record in _select(sql, newest, policy, status, limit)]
    return sorted(records, key=lambda record: -record.updated)[:limit]


def put(sql: Sql, policy: str, record: ApprovalRecord) -> None:
    """Insert or update a record."""
    body = dict(vars(record))
    columns = [body.pop(name) for name in _COLUMNS]
    sql(
        f"INSERT INTO pe_approvals (policy, {', '.join(_COLUMNS)}, body) VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) "
        "DO UPDATE SET status = excluded.status, updated = excluded.updated, body = excluded.body",
        *(policy, *columns, json.dumps(body)),
    )


def _select(sql: Sql, condition: str, *values: Any) -> list[ApprovalRecord]:
    rows = sql(f"SELECT {', '.join(_COLUMNS)}, body FROM pe_approvals WHERE {condition}", *values)
    return [ApprovalRecord(**dict(zip(_COLUMNS, columns, strict=True)), **json.loads(body)) for *columns, body in rows]
