"""Approval records. The same table holds remembered answers, and operators' resolutions of unknown outcomes."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NotRequired, TypedDict

from policyengine.store.approval_index import Query as Query
from policyengine.store.approval_index import index_columns, matching
from policyengine.store.base import Sql, Store
from policyengine.store.clauses import could_be_id, page, placeholders

Status = Literal["pending", "approved", "rejected", "used", "withdrawn", "expired", "resolved", "remembered"]
CallOutcome = Literal["running", "ok", "failed", "unknown", "duplicate"]

_COLUMNS = ("id", "topic", "status", "expires", "updated")  # every other field is in the JSON column `body`
# The stored status of a pending record that needs several people. Release 0.1.0 would approve such a record on one
# answer, but it neither lists, answers nor uses one whose status it does not know.
_GATHERING = "gathering"
_PENDING = ("pending", _GATHERING)
_OPEN = f"'pending', '{_GATHERING}', 'approved'"
_SETTLED = ("approved", "rejected", "used", "withdrawn", "expired", "resolved")


class RememberTerms(TypedDict):
    """What an approver may choose to remember."""

    id: str  # of the record that would hold the answer: a hash of the session, the rule as written and the key
    key: Any
    duration: int


class Terms(TypedDict):
    """What one rule required when the approval was requested."""

    quorum: int
    role: str  # one person counts for one role; a rule whose role is "" takes any approval that its `by` accepts
    description: str | None
    condition: str | None
    by: str | None
    by_digest: str
    facts: dict[str, Any]  # those that `by` reads
    remember: RememberTerms | None


class StoredAnswer(TypedDict):
    """One person's answer, and the rules that it counts for."""

    approved: bool
    by: str
    groups: list[str]
    comment: str
    rules: list[str]
    eligible: NotRequired[list[str]]  # the rules that accept this person; release 0.1.0 stored none of these three
    remember: NotRequired[bool]
    time: NotRequired[int]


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
    scopes: list[str] = field(default_factory=list)
    seq: int | None = None
    args: dict[str, Any]
    ignored: list[str] = field(default_factory=list)  # the arguments that `call.digest` leaves out
    restriction: Sequence[Sequence[str]] = ()
    server: str = ""
    definition: dict[str, Any] = field(default_factory=dict)  # lets a process that has no catalog check who may answer
    binding: str = ""  # a hash of the schema, the arguments and the restriction: what an approval covers

    rules: list[str] = field(default_factory=list)
    message: str = ""
    terms: dict[str, Terms] = field(default_factory=dict)  # by rule; release 0.1.0 stored none
    defaults: dict[str, Any] | None = None  # the schema's, for the arguments that were left out
    remembered: list[str] = field(default_factory=list)  # other rules that match, which remembered answers satisfy
    roles_taken: dict[str, str] = field(default_factory=dict)  # by person, in those remembered answers
    answers: list[StoredAnswer] = field(default_factory=list)
    notes: dict[str, Any] = field(default_factory=dict)
    rejected_in: str | None = None  # the session's request at the time of the rejection

    used_by: str | None = None  # the call that used the approval, with its idempotency key and digest
    key: str | None = None
    digest: str | None = None
    outcome: CallOutcome | None = None
    resolved_by: str | None = None  # the operator who resolved an unknown outcome
    source: str | None = None  # the approval that a remembered answer was given in

    def quorum(self, rule: str) -> int:
        """Return how many people a rule needs."""
        return self.terms[rule]["quorum"] if rule in self.terms else 1

    def approvals_of(self, rule: str) -> list[StoredAnswer]:
        """Return the approvals that count for a rule."""
        return [answer for answer in self.answers if answer["approved"] and rule in answer["rules"]]

    @property
    def needs_several_people(self) -> bool:
        """Whether one person's approval can never be enough."""
        roles = {terms["role"] for terms in self.terms.values()}.union(self.roles_taken.values()) - {""}
        return len(roles) > 1 or any(self.quorum(rule) > 1 for rule in self.rules)

    @property
    def waiting_on(self) -> list[str]:
        """The rules that still lack an approval."""
        return [rule for rule in self.rules if len(self.approvals_of(rule)) < self.quorum(rule)]

    @property
    def is_open(self) -> bool:
        """Whether the record has been neither rejected, used nor withdrawn. It may have expired."""
        return self.status in ("pending", "approved")

    def status_at(self, now: int) -> Status:
        """Return the status, taking expiry into account."""
        return "expired" if self.is_open and now >= self.expires else self.status


def get(sql: Sql, policy: str, id: str) -> ApprovalRecord | None:
    """Return the record with this id, if there is one."""
    if not could_be_id(id):
        return None
    return next(iter(_select(sql, "id = ? AND policy || '' = ?", id, policy)), None)


def on_topic(sql: Sql, policy: str, topic: str, now: int) -> list[ApprovalRecord]:
    """Return the records that can still decide a call: open ones that have not expired, and rejections."""
    live = f"topic = ? AND status IN ({_OPEN}, 'rejected') AND (expires > ? OR status = 'rejected')"
    # The `||` keeps the database from choosing the index on `policy` over the far more selective one on `topic`.
    return _select(sql, f"{live} AND policy || '' = ? ORDER BY updated", topic, now, policy)


def find(
    store: Store, policy: str, now: int, query: Query, limit: int | None = None, offset: int = 0
) -> list[ApprovalRecord]:
    """Return a page of the waiting records, oldest first, or of the settled ones, newest first."""
    _index_old_records(store, policy)
    condition, values = matching(policy, query)
    order = "ORDER BY created DESC, id DESC" if query.settled else "ORDER BY created, id"
    statuses = [f"status = '{status}' AND expires {'<=' if query.settled else '>'} {now:d}" for status in _PENDING]
    if query.settled:
        statuses += [f"status = '{status}'" for status in _SETTLED]
    # With one query for each status, the index yields the order, and no body is read for a record that is not returned.
    enough = page(None if limit is None else min(limit + max(offset, 0), 2**62), 0)
    each = f"SELECT id, created FROM pe_approvals WHERE {condition}"
    merged = " UNION ALL ".join(f"SELECT * FROM ({each} AND {status} {order} {enough}) AS one" for status in statuses)
    ids = f"SELECT id FROM ({merged}) AS merged {order} {page(limit, offset)}"
    return _select(store, f"id IN ({ids}) {order}", *values * len(statuses))


def count_pending(sql: Sql, policy: str, now: int) -> int:
    """Count the records that wait for an answer."""
    waiting = "policy = ? AND status IN (?, ?) AND expires > ?"
    return int(sql(f"SELECT count(*) FROM pe_approvals WHERE {waiting}", policy, *_PENDING, now)[0][0])


def overdue(sql: Sql, policy: str, now: int, limit: int) -> Sequence[tuple[str, str]]:
    """Return the id and the topic of open records that have expired."""
    expired = f"policy = ? AND status IN ({_OPEN}) AND expires <= ?"
    return sql(f"SELECT id, topic FROM pe_approvals WHERE {expired} LIMIT ?", policy, now, limit)


def recent(sql: Sql, policy: str, limit: int) -> list[ApprovalRecord]:
    """Return the records that were answered last, newest first."""
    newest = "policy = ? AND status = ? ORDER BY updated DESC LIMIT ?"
    statuses = ("approved", "rejected", "used")
    records = [record for status in statuses for record in _select(sql, newest, policy, status, limit)]
    return sorted(records, key=lambda record: -record.updated)[:limit]


def put(sql: Sql, policy: str, record: ApprovalRecord) -> None:
    """Insert or update a record. The write is deferred, so flush it before logging it."""
    body = dict(vars(record))
    if record.status == "pending" and record.needs_several_people:
        body["status"] = _GATHERING
    row = {name: body.pop(name) for name in _COLUMNS} | index_columns(record) | {"body": json.dumps(body)}
    changes = ", ".join(f"{name} = excluded.{name}" for name in row if name not in ("id", "topic"))
    sql.defer(
        f"INSERT INTO pe_approvals (policy, {', '.join(row)}) VALUES (?, {placeholders(row)}) "
        f"ON CONFLICT (id) DO UPDATE SET {changes}",
        *(policy, *row.values()),
    )


def forget(sql: Sql, topic: str, id: str | None = None) -> None:
    """Delete the remembered answers that have this topic, or one of them."""
    sql("DELETE FROM pe_approvals WHERE topic = ? AND status = 'remembered' AND id = coalesce(?, id)", topic, id)


def _select(sql: Sql, condition: str, *values: Any) -> list[ApprovalRecord]:
    records = []
    for *columns, body in sql(f"SELECT {', '.join(_COLUMNS)}, body FROM pe_approvals WHERE {condition}", *values):
        fields = json.loads(body) | dict(zip(_COLUMNS, columns, strict=True))
        if fields["status"] == _GATHERING:
            fields["status"] = "pending"
        records.append(ApprovalRecord(**fields))
    return records


def _index_old_records(store: Store, policy: str) -> None:
    """Fill in the index columns of records that release 0.1.0 wrote, which may still be running."""
    while records := _select(store, "policy = ? AND created IS NULL LIMIT 200", policy):
        with store.transaction(f"index {policy}", durable=False) as sql:
            for record in records:
                columns = index_columns(record)
                changes = ", ".join(f"{name} = ?" for name in columns)
                sql(f"UPDATE pe_approvals SET {changes} WHERE id = ? AND created IS NULL", *columns.values(), record.id)
