"""`engine.keys`: the calls whose outcome is unknown, and an operator's resolution of them."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from policyengine._json import plain
from policyengine.dispatch.runtime import Runtime, moment
from policyengine.errors import ApprovalError
from policyengine.store import Sql, keys, limits
from policyengine.store.keys import KeyRecord

_ID_LENGTH = 40  # of a stored key; the rest of `UnknownCall.key` names the attempt


@dataclass(frozen=True)
class UnknownCall:
    """A call that may or may not have taken effect."""

    key: str  # names both the idempotency key and this attempt at it
    session: str
    user: str
    request: str
    tool: str
    rule: str | None
    args: dict[str, Any]
    injected: str | None  # the key that its backend was given
    since: datetime


class Keys:
    """The unknown outcomes of one policy, shared by every process that uses the same store."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def unknown(self, limit: int | None = None, offset: int = 0) -> list[UnknownCall]:
        """List the unknown outcomes, oldest first. Each blocks its repeats until it is resolved."""
        runtime = self._runtime
        records = keys.unknown(runtime.store, runtime.policy.name, runtime.now(), limit, offset)
        return [_public(record) for record in records]

    def count(self) -> int:
        """Count the unknown outcomes."""
        return keys.count_unknown(self._runtime.store, self._runtime.policy.name, self._runtime.now())

    def get(self, key: str) -> UnknownCall:
        """Return one unknown outcome. Raises `ApprovalError` if it has been resolved or tried again."""
        return _public(self._find(self._runtime.store, key))

    def resolve(self, key: str, *, happened: bool, by: str, result: Any = None) -> None:
        """Record what the backend shows. If the call happened, repeats are duplicates; if not, the next one runs.

        Raises `ApprovalError` if the call has been tried again since `key` was listed.
        """
        if not by.strip():
            raise ApprovalError("a resolution needs the operator's name in `by`")
        runtime, policy = self._runtime, self._runtime.policy
        record = self._find(runtime.store, key)
        attempt = record.attempt
        assert attempt
        reserved = [limits.Entry(*entry) for entry in attempt.reserved]
        with runtime.store.transaction(record.id, *(entry.bucket for entry in reserved)) as sql:
            self._find(sql, key)
            keys.replace(sql, policy.name, record, record.succeeded(plain(result), runtime.now()) if happened else None)
            if not happened:
                for entry in reserved:
                    limits.refund(sql, entry)
            fields = {name: getattr(attempt, name) for name in ("session", "request", "tool", "rule", "call")}
            fields |= {"user": record.user, "status": "ok" if happened else "failed", "key": key, "resolved_by": by}
            runtime.audit.write("outcome", policy.digest, fields)

    def _find(self, sql: Sql, key: str) -> KeyRecord:
        is_wellformed = key.isascii() and key.isalnum()
        record = keys.get(sql, self._runtime.policy.name, key[:_ID_LENGTH]) if is_wellformed else None
        if record is None or record.status_at(self._runtime.now()) != "unknown":
            raise ApprovalError(f"the key {key!r} has no unknown outcome: it may have been resolved already")
        if key != _attempt_key(record):
            raise ApprovalError(
                f"the key {key!r} does not name the latest attempt, so the call may have been tried again: "
                "list the unknown outcomes, and check the backend again"
            )
        return record


def _attempt_key(record: KeyRecord) -> str:
    return record.id + record.owner[:8]


def _public(record: KeyRecord) -> UnknownCall:
    details = {
        name: getattr(record.attempt, name) for name in ("session", "request", "tool", "rule", "args", "injected")
    }
    return UnknownCall(key=_attempt_key(record), user=record.user, since=moment(record.updated), **details)
