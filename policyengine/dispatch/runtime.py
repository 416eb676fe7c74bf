"""The parts of an engine that every call shares, and the store's unit of time."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from policyengine._process import PerProcess
from policyengine.audit import AuditLog
from policyengine.dispatch.background import BackgroundTasks
from policyengine.dispatch.waiters import Waiters
from policyengine.policy import Policy
from policyengine.store import Store

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)

Handler = Callable[..., Any]


def micros(span: timedelta) -> int:
    """Convert a duration to microseconds."""
    return span // MICROSECOND


def moment(time: int) -> datetime:
    """Convert microseconds since 1970 to a datetime."""
    return EPOCH + time * MICROSECOND


def unique_id() -> str:
    """Return a random id."""
    return os.urandom(12).hex()


@dataclass(slots=True, kw_only=True)
class Runtime:
    """An engine as dispatch sees it. The engine owns it, and swaps `policy` and `handlers` whole."""

    policy: Policy
    store: Store
    audit: AuditLog
    clock: Callable[[], datetime]
    lease: timedelta
    retention: timedelta
    background: BackgroundTasks
    handlers: Mapping[str, Handler] = field(default_factory=dict)
    approver: Callable[..., Any] | None = None
    on_store_use: Callable[[], None] = lambda: None  # lets the engine schedule retention
    on_wait: Callable[[str, float], None] = lambda reason, seconds: None
    blocked: Callable[[str, str, str], str | None] | None = None  # why a session, user and tool are blocked, if any is
    waiters: PerProcess[Waiters] = field(default_factory=lambda: PerProcess(Waiters))
    closed: bool = False

    def now(self) -> int:
        """Return the time in microseconds since 1970."""
        return (self.clock() - EPOCH) // MICROSECOND

    def lease_end(self) -> int:
        """Return when a lease that starts now expires."""
        return self.now() + micros(self.lease)
