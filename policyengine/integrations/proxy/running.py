"""Tracks the calls in progress, so that one can outlive its client and all can be stopped at shutdown.

A server that is told to cancel sends no answer, so nobody would know whether the call took effect. Where the policy
records the outcome, the proxy therefore lets a started call finish even if its client cancels or disconnects.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import anyio


@dataclass(eq=False)
class RunningCall:
    """One `tools/call` request."""

    outlives_client: bool
    started: bool = False  # it was admitted, and may have reached its server
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)


_CURRENT: ContextVar[RunningCall | None] = ContextVar("running_call", default=None)


def mark_started() -> None:
    """Note that the current call's handler has begun. Until then, a client's cancellation always stops the call."""
    call = _CURRENT.get()
    if call is not None:
        call.started = True
        call.scope.shield = call.outlives_client


class RunningCalls:
    """The calls in progress in one proxy."""

    def __init__(self) -> None:
        self._calls: set[RunningCall] = set()

    @contextmanager
    def track(self, *, outlives_client: bool) -> Iterator[RunningCall]:
        """Run a block as one call. `stop` ends the block early, without an exception."""
        call = RunningCall(outlives_client)
        token = _CURRENT.set(call)
        self._calls.add(call)
        try:
            with call.scope:
                yield call
        finally:
            self._calls.remove(call)
            _CURRENT.reset(token)

    def stop(self) -> None:
        """Cancel every call in progress."""
        for call in self._calls:
            call.scope.cancel()

    def client_left(self) -> None:
        """Cancel the calls that do not outlive their client, when all calls have the same one."""
        for call in self._calls:
            if not call.scope.shield:
                call.scope.cancel()

    @asynccontextmanager
    async def lifespan(self, _server: object) -> AsyncIterator[None]:
        """Stop the calls when the server's task is cancelled, which would otherwise wait for the shielded ones."""

        async def stop_when_cancelled() -> None:
            try:
                await anyio.sleep_forever()
            finally:
                self.stop()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(stop_when_cancelled)
            yield
            tasks.cancel_scope.cancel()
