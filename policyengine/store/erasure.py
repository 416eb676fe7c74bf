"""Erasure of a user's sessions, approvals and idempotency records.

An erased session keeps its row for good, with no owner. If its id could be opened afresh, a conversation that has read
private or untrusted data would go on without the state and labels that say so. The row's `seq` is the revision at which
it was erased, by which a worker finds the erasures that it has not seen.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from policyengine.store import approvals, blocks, keys
from policyengine.store.approvals import ApprovalRecord
from policyengine.store.base import PRUNED_WITH_SESSION, Sql, Store
from policyengine.store.clauses import ID_RANGES, LIKE, batches, containing
from policyengine.store.sessions import ERASED

# The tables whose rows belong to a session, less pe_limits: erasure must not reset a quota.
SESSION_TABLES = (*PRUNED_WITH_SESSION, "pe_state", "pe_labels", "pe_calls")

_BATCH = 50  # records in one transaction, each with a lock: below PostgreSQL's default allowance of 64
_NEVER_IDLE = 2**62  # as `touched`, it keeps every release's retention away
_IS_ERASED = f"owner = '{ERASED}'"  # a literal, to match the partial index


def end_sessions(store: Store, policy: str | None, user: str) -> int:
    """End a user's sessions under one policy name, or under all, and return how many there were."""
    owned = "id >= ? AND id < ? AND owner = ? AND policy = coalesce(?, policy)"
    ended = 0
    for id_range in ID_RANGES:
        if not store(f"SELECT 1 FROM pe_sessions WHERE {owned} LIMIT 1", *id_range, user, policy):
            continue
        with store.transaction(blocks.LOCK) as sql:
            rows = sql(
                f"UPDATE pe_sessions SET owner = ?, request = '', seq = ?, touched = ? WHERE {owned} RETURNING id",
                *(ERASED, blocks.next_revision(sql), _NEVER_IDLE, *id_range, user, policy),
            )
        ended += len(rows)
    return ended


def ended_since(sql: Sql, revision: int) -> list[str]:
    """Return the keys of the sessions that were erased after a revision."""
    return [id for (id,) in sql(f"SELECT id FROM pe_sessions WHERE {_IS_ERASED} AND seq > ?", revision)]


def empty_sessions(store: Store) -> None:
    """Delete what every erased session holds, which also completes an erasure that was interrupted.

    A call that is still running loses its session lock, and so writes no state when it ends.
    """
    erased = f"IN (SELECT id FROM pe_sessions WHERE {_IS_ERASED} AND id >= ? AND id < ?)"
    for id_range in ID_RANGES:
        if not store(f"SELECT 1 FROM pe_sessions WHERE id {erased} LIMIT 1", *id_range):
            continue
        with store.transaction() as sql:
            sql(f"DELETE FROM pe_locks WHERE substr(id, 1, 32) {erased}", *id_range)
            for table in SESSION_TABLES:
                sql(f"DELETE FROM {table} WHERE session {erased}", *id_range)


def delete_approvals(store: Store, policy: str | None, user: str, now: int) -> Iterator[ApprovalRecord]:
    """Delete a user's approvals, and their comments on other people's. Yields each deleted one that was open."""
    for rows in _mentions(store, "pe_approvals", "policy, id, topic", policy, user):
        withdrawn = []
        with store.transaction(*(topic for _, _, topic in rows)) as sql:
            for name, id, _ in rows:
                record = approvals.get(sql, name, id)
                if record and record.user == user:
                    sql("DELETE FROM pe_approvals WHERE id = ?", id)
                    withdrawn += [record] if record.is_open and now < record.expires else []
                elif record and any(answer["by"] == user and answer["comment"] for answer in record.answers):
                    answers = [one | {"comment": ""} if one["by"] == user else one for one in record.answers]
                    approvals.put(sql, name, replace(record, answers=answers))
        yield from withdrawn


def empty_keys(store: Store, policy: str | None, user: str) -> int:
    """Remove the user's name, arguments and results from their idempotency records, and return how many there were."""
    emptied = 0
    for rows in _mentions(store, "pe_keys", "policy, id", policy, user):
        with store.transaction(*(id for _, id in rows)) as sql:
            # The update locks each row against a call that is recording its result just now.
            for name, id in rows:
                sql("UPDATE pe_keys SET updated = updated WHERE id = ?", id)
                record = keys.get(sql, name, id)
                if record and record.user == user:
                    keys.put(sql, name, _emptied(record))
                    emptied += 1
    return emptied


def _emptied(record: keys.KeyRecord) -> keys.KeyRecord:
    record = record._replace(user="", result=None, notes=keys.NO_NOTES)
    if record.attempt is None:
        return record
    attempt = record.attempt._replace(session="", request="", args={})
    # With another owner, a call that is still running cannot store its result.
    return record._replace(status="unknown", until=0, owner=os.urandom(12).hex(), attempt=attempt)


def _mentions(store: Store, table: str, columns: str, policy: str | None, user: str) -> Iterator[Sequence[Any]]:
    """Yield, in batches, the rows whose JSON body has the user's name anywhere in it."""
    query = f"SELECT {columns} FROM {table} WHERE id >= ? AND id < ? AND policy = coalesce(?, policy) AND body {LIKE}"
    for id_range in ID_RANGES:
        yield from batches(store(query, *id_range, policy, containing(json.dumps(user))), _BATCH)
