"""The session lock: calls that read or write `state` take turns, across processes too."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING

from policyengine.dispatch.caller import micros
from policyengine.store import keys, sessions

if TYPE_CHECKING:
    from policyengine.dispatch.call import Call

# Seconds. Sized for a batch of slow tools ahead in the queue; past it the call returns `pending`.
PATIENCE = 300.0

# The calls whose handlers or facts began this task while they held their session's lock.
_ENCLOSING: ContextVar[tuple[Call, ...]] = ContextVar("enclosing", default=())
_NOT_HELD = nullcontext()


def take(call: Call) -> bool:
    """Take the lock, or have the call wait for it."""
    if call.turn or not call.id:
        return True
    call.current_request()
    runtime, key = call.caller.runtime, call.caller.key
    # A handler that makes calls of its own, as a sub-agent does, would wait for itself. Those queue among themselves.
    name = "/".join([key, *(outer.id for outer in _ENCLOSING.get() if outer.turn and outer.caller.key == key)])
    with runtime.store.transaction(durable=False) as sql:
        now = runtime.now()
        taken = sessions.lock(sql, name, call.id, now, now + micros(runtime.lease))
    if taken:
        call.turn = name
        keep_alive(call)
    else:
        call.wait_for(lambda: take(call), PATIENCE)
    return taken


def lent(call: Call) -> AbstractContextManager[None]:
    """A block in which the host's code runs for this call, and may make calls of its own."""
    return _lending(call) if call.turn else _NOT_HELD


@contextmanager
def _lending(call: Call) -> Iterator[None]:
    token = _ENCLOSING.set((*_ENCLOSING.get(), call))
    try:
        yield
    finally:
        _ENCLOSING.reset(token)


def keep_alive(call: Call) -> None:
    """Renew the call's leases until it settles, so that a lapsed one means a dead worker."""
    runtime = call.caller.runtime

    def renew() -> None:
        with runtime.store.transaction(call.caller.key, durable=False) as sql:
            until = runtime.now() + micros(runtime.lease)
            if call.turn:
                sessions.renew(sql, call.turn, call.id, until)
            if call.claim:
                keys.renew(sql, call.claim.key, call.id, until)

    runtime.background.repeat(call.id, renew, runtime.lease.total_seconds() / 4)
