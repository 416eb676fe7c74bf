"""The session that makes a call: its user, scopes, facts and current request."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from policyengine._json import NotJson, digest, plain
from policyengine.dispatch.facts import Facts, Invoke, check_plain_facts
from policyengine.dispatch.runtime import Runtime, micros, unique_id
from policyengine.errors import SessionError
from policyengine.policy import Policy
from policyengine.store import sessions

MAX_NAME = 1024  # for session ids, users and requests, which go in every audit line
# A request's id says who started it, so every worker can tell, whatever its release: any other id is the host's.
UNMARKED, IMPLIED = "unmarked-", "implied-"
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def checked_name(what: str, name: str) -> str:
    """Return a name, or raise `SessionError`. An empty one would let unrelated callers share keys and limits."""
    if not isinstance(name, str) or not name.strip() or len(name) > MAX_NAME or _UNSTORABLE.search(name):
        raise SessionError(f"`{what}` must be a string of 1 to {MAX_NAME} characters, with no NUL or lone surrogate")
    return name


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
        trusted: bool = False,
    ) -> None:
        """A `trusted` caller comes from a record, so the store need not confirm its user."""
        self.runtime = runtime
        self.id = id
        self.user = user
        self.marks_requests = marks_requests
        self.key = digest([runtime.policy.name, id])[:32]
        self.scopes = frozenset(scopes)
        self.own_request: str | None = None  # the one that this caller started, which outranks the stored one
        self.fields: dict[str, Any] = {  # CEL's `session`, with the request that was last seen
            "id": id,
            "user": user,
            "scopes": sorted(self.scopes),
            "request": UNMARKED + unique_id(),
        }
        self._supplied = dict(facts)
        self.has_fact_functions = any(map(callable, self._supplied.values()))
        self._checked_facts: dict[str, tuple[Policy, dict[str, Any]]] = {}  # by layer
        self.created: datetime | None = None  # when this object created the session's record, if it did
        self._confirmed_until = float("inf") if trusted else 0

    @property
    def is_confirmed(self) -> bool:
        """Whether the store has ever confirmed that the session is this user's."""
        return self._confirmed_until > 0

    def confirm(self) -> None:
        """Check that the session is this user's, unless that was done lately. Call it before using its records."""
        if self.runtime.now() >= self._confirmed_until:
            self.refresh()

    def refresh(self) -> str:
        """Read the session's record, which another worker may have changed, and return the stored request."""
        runtime = self.runtime
        now = runtime.now()
        interval = micros(runtime.retention) // 100  # noting every use would make each read a write
        record = sessions.get(runtime.store, self.key)
        if record is None:
            self.created = runtime.clock()
        if record is None or (record.user == self.user and now - record.touched > interval):
            with runtime.store.transaction() as sql:
                record = sessions.touch(sql, self.key, runtime.policy.name, self.user, self.fields["request"], now)
        if record.user == sessions.ERASED:
            raise SessionError(f"the session {self.id!r} was erased: start a new one")
        if record.user != self.user:
            raise SessionError(f"the session {self.id!r} belongs to another user: choose another id")
        self._confirmed_until = now + interval
        if self.own_request is None and record.request != self.fields["request"]:
            self.fields = {**self.fields, "request": record.request}
        return record.request

    def start_request(self, request: str, continuing: bool = False) -> None:
        """Make `request` the current one, for this caller and for those that have started none.

        Its calls are counted from zero again, unless it is `continuing`.
        """
        stored = self.refresh()
        if not continuing or stored != request:
            with self.runtime.store.transaction(self.key) as sql:
                sessions.start_request(sql, self.key, request, restart=not continuing)
        self._adopt(request)

    def for_request(self, request: str, continuing: bool) -> Caller:
        """Return a copy whose calls belong to `request`, and start that request."""
        caller = copy.copy(self)
        caller._adopt(request)
        caller.start_request(request, continuing)
        return caller

    def imply_request(self, id: str, window: timedelta | None) -> None:
        """Start a request on the host's behalf, unless the host marks requests itself."""
        if self.own_request and not self.own_request.startswith(IMPLIED):
            return
        self.own_request = None
        if not self.refresh().startswith((UNMARKED, IMPLIED)):
            return
        with self.runtime.store.transaction(self.key) as sql:
            record = sessions.get(sql, self.key)
            current = record.request if record else ""
            request = IMPLIED + id if window is None else self._recurring(IMPLIED + id, current, window)
            sessions.start_request(sql, self.key, request, restart=request != current)
        self._adopt(request)

    def facts(self, policy: Policy, invoke: Invoke | None = None, layer: str = "") -> Mapping[str, Any]:
        """Return a layer's `facts`. Plain values are checked once; without `invoke`, a function is an error."""
        declared = policy.base_facts[layer] if layer else policy.facts
        checked = self._checked_facts.get(layer)
        if checked is None or checked[0] is not policy:
            checked = self._checked_facts[layer] = (policy, check_plain_facts(declared, self._supplied))
        values = checked[1]
        return values if len(values) == len(declared) else Facts(declared, self._supplied, values, invoke)

    def supplied_facts(self, names: Iterable[str], fact_results: Mapping[str, Any]) -> dict[str, Any]:
        """Return what the host gave for these facts, as JSON. A function counts only if it is in `fact_results`."""
        values = {**self._supplied, **fact_results}
        supplied = {}
        for name in names:
            with suppress(KeyError, NotJson):
                supplied[name] = plain(values[name])
        return supplied

    def supplies(self, fact: str) -> bool:
        """Return whether the host gave the session a value or a function for a fact."""
        return fact in self._supplied

    def _recurring(self, fingerprint: str, current: str, window: timedelta) -> str:
        """Return the current request if it has this fingerprint and began within the window, else a new one."""
        now = self.runtime.now()
        earlier, _, started = current.rpartition(".")
        if earlier == fingerprint and started.isdecimal() and now - int(started) < micros(window):
            return current
        return f"{fingerprint}.{now}"

    def _adopt(self, request: str) -> None:
        self.own_request = request
        self.fields = {**self.fields, "request": request}
