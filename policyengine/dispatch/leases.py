"""What a running call holds in the store: the session lock, and the lease on its idempotency key.

Both are renewed in the background until the call ends, so an expired lease means a dead worker.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from msgspec import Struct

from policyengine.dispatch.caller import Caller
from policyengine.dispatch.executor import SyncExecutor
from policyengine.dispatch.runtime import Runtime
from policyengine.errors import PolicyEngineError, StoreError
from policyengine.store import Deferred, Sql, keys, locks
from policyengine.store.keys import KeyRecord

# One for each call whose handler or fact function is running in this task, outermost first.
_ENCLOSING: ContextVar[tuple[SessionLock, ...]] = ContextVar("enclosing", default=())


class SessionLock(Struct, eq=False):
    """One call's handle on the lock that serializes the calls of a session that read or write `state`.

    The lock is re-entrant for calls made inside a handler: those share an inner lock among themselves.
    """

    caller: Caller
    call: str
    held: bool = False
    at_head: Future[StoreError | None] | None = None  # completes when this process has no earlier call in line
    _error: StoreError | None = None
    _holders: Sequence[SessionLock] = ()  # of the calls that enclose this one and hold the session's lock
    _name: str = ""
    _place: str = ""
    _queued: bool = False  # in the store, behind another process

    def try_acquire(self) -> bool:
        """Take the lock if it is this call's turn. Otherwise keep a place in the queue, and return False."""
        runtime = self.caller.runtime
        if self.at_head is None:
            self.caller.confirm()
            self._holders = [outer for outer in _ENCLOSING.get() if outer.held and outer.caller.key == self.caller.key]
            self._name = "/".join([self.caller.key, *(outer.call for outer in self._holders)])
            self._place = locks.place_in_queue(self.call, runtime.now())
            self.at_head = runtime.waiters.get().join(self._name, self.call)
        if not self.at_head.done():
            return False
        if error := self._error or self.at_head.result():
            raise StoreError(str(error))
        try:
            self._take_or_queue()
        except StoreError as failure:
            self._error = failure
            runtime.waiters.get().abort(self._name, failure)
            raise
        return self.held

    def renew(self, sql: Sql) -> Deferred[bool]:
        """Extend the lease. Returns False if it had expired and another call has taken the lock."""
        return locks.renew(sql, *self.row, self.caller.runtime.lease_end())

    def validate(self, sql: Sql) -> Deferred[bool]:
        """Return whether the call may commit. An inner lock is worth nothing once its enclosing call has ended."""
        renewals = [self.renew(sql), *(outer.renew(sql) for outer in self._holders if outer.held)]
        return lambda: all(renewed() for renewed in renewals) and all(outer.held for outer in self._holders)

    @property
    def nested(self) -> bool:
        """Whether this is an inner lock, for a call made inside a handler."""
        return bool(self._holders)

    @property
    def in_store(self) -> bool:
        """Whether the call has a `row` to delete when it ends."""
        return self.held or self._queued

    @property
    def row(self) -> tuple[str, str]:
        """The id and the owner of the call's row: the lock itself, or a place in its queue."""
        return (self._place, self._name) if self._queued else (self._name, self.call)

    def leave(self) -> None:
        """Stop renewing the lease, and let this process's next call try for the lock."""
        if self.at_head is not None:
            self.caller.runtime.background.cancel((self.call, "lock"))
            self.caller.runtime.waiters.get().leave(self._name, self.call)
            self.held = False
            self._queued = False
            self.at_head = None

    def _take_or_queue(self) -> None:
        runtime = self.caller.runtime
        if self._queued and not locks.is_free(runtime.store, self._name, self._place, runtime.now()):
            return
        with runtime.store.transaction(durable=False) as sql:
            now, until = runtime.now(), runtime.lease_end()
            acquired = locks.acquire(sql, self._name, self.call, self._place, now, until)
            if not acquired:
                locks.enqueue(sql, self._name, self._place, until)
            elif self._queued:
                locks.release(sql, self._place, self._name)
        self.held = acquired
        self._queued = not acquired
        runtime.background.repeat((self.call, "lock"), self._renew_alone, _renewal_interval(runtime))

    def _renew_alone(self) -> None:
        with self.caller.runtime.store.transaction(self.caller.key, durable=False) as sql:
            self.renew(sql)


class HostCode(Struct):
    """A block in which a call's handler or fact function runs, and may make calls of its own."""

    lock: SessionLock | None
    _token: Any = None

    def __enter__(self) -> None:
        self._token = _ENCLOSING.set((*_ENCLOSING.get(), self.lock) if self.lock else _ENCLOSING.get())

    def __exit__(self, *_: object) -> None:
        _ENCLOSING.reset(self._token)


def inside_call(caller: Caller) -> bool:
    """Return whether this task is running a handler or a fact function of the caller's session."""
    return any(outer.caller.key == caller.key for outer in _ENCLOSING.get())


def hold_key(runtime: Runtime, record: KeyRecord) -> None:
    """Renew the lease on a claimed key until `abandon`."""

    def renew() -> None:
        with runtime.store.transaction(durable=False) as sql:
            keys.renew(sql, runtime.policy.name, record, runtime.lease_end())

    runtime.background.repeat((record.owner, "key"), renew, _renewal_interval(runtime))


def abandon(runtime: Runtime, call: str, lock: SessionLock | None) -> None:
    """Stop renewing a call's leases. Any that it has not released in the store then expire."""
    runtime.background.cancel((call, "key"))
    if lock:
        lock.leave()


async def wait_until(
    ready: Callable[[], bool] | None, lock: SessionLock, timeout: float, executor: SyncExecutor
) -> bool:
    """Poll until `ready`, or without it until the call has the session lock. Returns False after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    if ready is None and lock.at_head is not None:
        await executor.wait(lock.at_head, timeout)
    pause = 0.001
    with suppress(PolicyEngineError):  # the next attempt reports it
        while not await executor.run(ready or lock.try_acquire):
            if time.monotonic() > deadline:
                return False
            await executor.sleep(pause)
            pause = min(pause * 1.5, 0.05)
    return True


def _renewal_interval(runtime: Runtime) -> float:
    return runtime.lease.total_seconds() / 4
