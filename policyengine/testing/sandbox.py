"""The real engine, isolated for tests: an in-memory store, no log file, and a clock that the test controls."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from policyengine.audit import AuditLog
from policyengine.catalog import Catalog
from policyengine.engine import Approver, Engine, Handlers
from policyengine.policy import Policy, load, parse_duration
from policyengine.settings import Settings
from policyengine.testing.format import START


@dataclass
class Clock:
    """A clock that changes only when it is set or advanced."""

    now: datetime = START

    def __call__(self) -> datetime:
        return self.now

    def advance(self, span: str | timedelta) -> None:
        """Move the clock forward by a duration, such as `15m`."""
        self.now += parse_duration(span) if isinstance(span, str) else span


class Sandbox(Engine):
    """An engine for tests. It reads no `POLICYENGINE_*` variable, and keeps its audit events in `events`."""

    def __init__(
        self,
        policy: str | os.PathLike[str] | Policy,
        *,
        tools: Any = None,
        parameters: Mapping[str, Any] | None = None,
        handlers: Handlers | None = None,
        approver: Approver | None = None,
        now: datetime = START,
    ) -> None:
        self.clock = Clock(now)
        self.events: list[dict[str, Any]] = []
        catalog = None if tools is None else Catalog.parse(tools)
        checked = policy if isinstance(policy, Policy) else load(policy, catalog, parameters=parameters, alone=True)
        settings = Settings.model_construct(store="memory", audit="off")
        super().__init__(checked, settings, catalog=catalog, handlers=handlers, approver=approver, clock=self.clock)
        self.events.clear()  # a test's events start after the load

    def _open_audit_log(self, clock: Callable[[], datetime]) -> AuditLog:
        return _Recorder(self.events, self.clock)

    def _poll_retention(self) -> None:
        """Do nothing, since a background sweep would race with a test that moves the clock past `retention`."""


class _Recorder(AuditLog):
    def __init__(self, events: list[dict[str, Any]], clock: Clock) -> None:
        super().__init__("off", clock)
        self.enabled = True
        self._events = events

    def write(self, event: str, policy: str, fields: dict[str, Any]) -> None:
        self._events.append({"event": event, "time": self._clock(), "policy": policy, **fields})
