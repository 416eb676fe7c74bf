"""Calls whose outcome nobody knows, and an operator's word on them: `engine.keys`."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from policyengine._json import plain
from policyengine.dispatch.caller import Runtime, moment
from policyengine.dispatch.idempotency import done
from policyengine.errors import ApprovalError
from policyengine.store import Sql, keys, limits

_ABOUT = ("session", "user", "request", "tool", "rule")


@dataclass(frozen=True)
class UnknownCall:
    """A call that may or may not have taken effect. `injected` is the key that its backend was given."""

    key: str
    session: str
    user: str
    request: str
    tool: str
    rule: str | None
    args: dict[str, Any]
    injected: str | None
    since: datetime


class Keys:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def unknown(self, limit: int | None = None, offset: int = 0) -> list[UnknownCall]:
        """Oldest first. Each blocks its repeats until it is resolved."""
        runtime = self._runtime
        return [_record(row) for row in keys.unknown(runtime.store, runtime.policy.name, runtime.now(), limit, offset)]

    def count(self) -> int:
        """How many outcomes are unknown."""
        return keys.count_unknown(self._runtime.store, self._runtime.policy.name, self._runtime.now())

    def get(self, key: str) -> UnknownCall:
        return _record(self._row(self._runtime.store, key))

    def resolve(self, key: str, *, happened: bool, by: str, result: Any = None) -> None:
        """Say what the backend shows. If it happened, repeats are duplicates; if not, the next one runs afresh."""
        if not by.strip():
            raise ApprovalError("a resolution needs the operator's name in `by`")
        runtime, policy = self._runtime, self._runtime.policy
        row = self._row(runtime.store, key)
        reserved = [limits.Entry(*entry) for entry in row.body["reserved"]]
        with runtime.store.transaction(key, *(entry.bucket for entry in reserved)) as sql:
            if self._row(sql, key) != row:
                raise ApprovalError(f"the call behind the key {key} has just been retried: check it again")
            now = runtime.now()
            keys.replace(sql, key, row.owner, done(key, row.owner, row.body, plain(result), now) if happened else None)
            for entry in () if happened else reserved:
                limits.give_back(sql, entry)
            about = {name: row.body[name] for name in (*_ABOUT, "call")}
            resolution = {"status": "ok" if happened else "failed", "key": key, "resolved_by": by}
            runtime.audit.write("outcome", policy.digest, about | resolution)

    def _row(self, sql: Sql, key: str) -> keys.Row:
        row = keys.get(sql, key) if key.isascii() and key.isalnum() else None
        if row is None or row.status_at(self._runtime.now()) != "unknown":
            raise ApprovalError(f"the key {key!r} has no unknown outcome: it may have been resolved already")
        return row


def _record(row: keys.Row) -> UnknownCall:
    about = {name: row.body[name] for name in (*_ABOUT, "args", "injected")}
    return UnknownCall(key=row.id, since=moment(row.updated), **about)
