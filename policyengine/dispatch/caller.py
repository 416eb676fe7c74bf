"""What outlives a call: the engine's shared parts, and the session that is calling."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from policyengine._json import digest
from policyengine.audit import AuditLog
from policyengine.dispatch.background import BackgroundTasks
from policyengine.dispatch.facts import Facts, settle_facts
from policyengine.errors import SessionError
from policyengine.policy import Policy
from policyengine.store import Store, sessions

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
MAX_NAME = 1024  # for session ids, users and requests, which go in every audit line
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def micros(span: timedelta) -> int:
    return span // MICROSECOND


def moment(time: int) -> datetime:
    return EPOCH + time * MICROSECOND


def unique_id() -> str:
    return os.urandom(12).hex()


def checked_name(what: str, name: str) -> str:
    """An empty or missing name would let unrelated callers share keys and limits."""
    if not isinstance(name, str) or not name.strip() or len(name) > MAX_NAME or _UNSTORABLE.search(name):
        raise SessionError(f"`{what}` must be a string of 1 to {MAX_NAME} characters, with no NUL or lone surrogate")
    return name


@dataclass(slots=True)
class Runtime:
    policy: Policy  # replaced whole on reload; a call reads it once
    store: Store
    audit: AuditLog
    clock: Callable[[], datetime]
    lease: timedelta
    retention: timedelta
    background: BackgroundTasks
    handlers: Mapping[str, Callable[..., Any]]
    approver: Callable[..., Any] | None

    def now(self) -> int:
        return (self.clock() - EPOCH) // MICROSECOND


class Caller:
    """One session as dispatch sees it. A sub-agent shares its parent's."""

    def __init__(
        self,
        runtime: Runtime,
        id: str,
        user: str,
        scopes: Iterable[str],
        facts: Mapping[str, Any],
        marks_requests: bool = True,
    ) -> None:
        self.runtime, self.id, self.user, self.marks_requests = runtime, id, user, marks_requests
        self.key = digest([runtime.policy.name, id])[:32]
        self.scopes = frozenset(scopes)
        self.supplied = dict(facts)
        self.has_functions = any(map(callable, self.supplied.values()))
        self.verified = False  # whether the store has confirmed that the session is this user's
        self.names: dict[str, Any] = {"id": id, "user": user, "scopes": sorted(self.scopes), "request": unique_id()}
        self._facts: tuple[Policy, dict[str, Any], bool] | None = None

    def refresh(self) -> str:
        """Read the session's record, which another worker may have changed, and return the current request."""
        runtime, now = self.runtime, self.runtime.now()
        row = sessions.get(runtime.store, self.key)
        # Noting every use would make each read a write. A hundredth of `retention` is exact enough.
        if row is None or (row.user == self.user and now - row.touched > micros(runtime.retention) // 100):
            with runtime.store.transaction() as sql:
                row = sessions.touch(sql, self.key, runtime.policy.name, self.user, self.names["request"], now)
        if row.user != self.user:
            raise SessionError(f"the session {self.id!r} belongs to another user: choose another id")
        self.verified = True
        if row.request != self.names["request"]:
            self.names = {**self.names, "request": row.request}
        return row.request

    def start_request(self, request: str) -> None:
        self.refresh()
        with self.runtime.store.transaction() as sql:
            sessions.start_request(sql, self.key, request)
        self.names = {**self.names, "request": request}

    def facts(self, policy: Policy, invoke: Callable[[Callable[..., Any]], Any] | None = None) -> Mapping[str, Any]:
        """CEL's `facts`. Plain values are checked once for each policy; without `invoke`, a function is an error."""
        known = self._facts
        if known is None or known[0] is not policy:
            known = self._facts = (policy, *settle_facts(policy.facts, self.supplied))
        _, settled, complete = known
        return settled if complete else Facts(policy.facts, self.supplied, settled, invoke)
