"""`engine.keys`: the calls whose outcome is unknown, and an operator's resolution of them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from policyengine._json import plain
from policyengine.dispatch.runtime import EPOCH, Runtime, micros, moment, unique_id
from policyengine.errors import ApprovalError
from policyengine.policy.sections import Idempotency
from policyengine.store import Sql, approvals, keys, limits
from policyengine.store.approvals import ApprovalRecord, Query
from policyengine.store.clauses import could_be_id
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
    deduplicated: bool = True  # False if no idempotency rule covers it, so that a repeat is a new call
    retry: bool | None = False  # whether its user's repeat runs before it is resolved; None if that is not known


class Keys:
    """The unknown outcomes of one policy, shared by every process that uses the same store."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def unknown(
        self, limit: int | None = None, offset: int = 0, after: tuple[datetime, str] | None = None
    ) -> list[UnknownCall]:
        """List the unknown outcomes, oldest first. `after` holds `since` and `key` of the previous page's last."""
        runtime = self._runtime
        position = (micros(after[0] - EPOCH), after[1][:_ID_LENGTH]) if after else (-1, "")
        records = keys.unknown(runtime.store, runtime.policy.name, runtime.now(), limit, offset, position)
        return [self._public(record) for record in records]

    def count(self) -> int:
        """Count the unknown outcomes."""
        return keys.count_unknown(self._runtime.store, self._runtime.policy.name, self._runtime.now())

    def get(self, key: str) -> UnknownCall:
        """Return one unknown outcome. Raises `ApprovalError` if it has been resolved or tried again."""
        return self._public(self._find(self._runtime.store, key))

    def resolve(self, key: str, *, happened: bool, by: str, result: Any = None) -> None:
        """Record what the backend shows. If the call happened, repeats are duplicates; if not, the next one runs.

        Raises `ApprovalError` if the call has been tried again since `key` was listed.
        """
        if not by.strip():
            raise ApprovalError("a resolution needs the operator's name in `by`")
        runtime = self._runtime
        policy = runtime.policy
        record = self._find(runtime.store, key)
        attempt = record.attempt
        assert attempt
        reserved = [limits.Entry(*entry) for entry in attempt.reserved]
        history = self._history_record(record)
        with runtime.store.transaction(record.id, history.topic, *(entry.bucket for entry in reserved)) as sql:
            self._find(sql, key)
            history = approvals.get(sql, policy.name, history.id) or history
            history = replace(history, outcome="ok" if happened else "failed", resolved_by=by, updated=runtime.now())
            approvals.put(sql, policy.name, history)
            keys.replace(sql, policy.name, record, record.succeeded(plain(result), runtime.now()) if happened else None)
            if not happened:
                for entry in reserved:
                    limits.refund(sql, entry)
            sql.flush()
            fields = {name: getattr(attempt, name) for name in ("session", "request", "tool", "rule", "call")}
            fields |= {"user": record.user, "status": "ok" if happened else "failed", "key": key, "resolved_by": by}
            runtime.audit.write("outcome", policy.digest, fields)

    def _history_record(self, record: KeyRecord) -> ApprovalRecord:
        """Return the record that keeps a resolution in the history: the call's approval, or else a new one."""
        runtime = self._runtime
        attempt = record.attempt
        assert attempt
        now = runtime.now()
        for used in approvals.find(runtime.store, runtime.policy.name, now, Query(settled=True, text=attempt.call)):
            if used.used_by == attempt.call:
                return used
        return ApprovalRecord(
            id=unique_id(),
            topic=record.id,
            status="resolved",
            created=record.updated,
            expires=now,
            updated=now,
            session=attempt.session,
            user=record.user,
            request=attempt.request,
            tool=attempt.tool,
            call=attempt.call,
            args=attempt.args,
            defaults={},
        )

    def _public(self, record: KeyRecord) -> UnknownCall:
        attempt = record.attempt
        assert attempt
        details = {name: getattr(attempt, name) for name in ("session", "request", "tool", "rule", "args", "injected")}
        deduplicated = (attempt.rule or "").rpartition("/")[2].startswith("idempotency.")
        retry = attempt.retry
        policy = self._runtime.policy
        if attempt.tool in policy.tools:
            retry = any(rule.retry for rule in policy.rules[attempt.tool].of(Idempotency) if rule.name == attempt.rule)
        return UnknownCall(
            key=_attempt_key(record),
            user=record.user,
            since=moment(record.updated),
            deduplicated=deduplicated,
            retry=retry if attempt.injected else False,
            **details,
        )

    def _find(self, sql: Sql, key: str) -> KeyRecord:
        record = keys.get(sql, self._runtime.policy.name, key[:_ID_LENGTH]) if could_be_id(key) else None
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
