"""Forwards a server's progress to the client that made the call."""

from __future__ import annotations

from contextvars import ContextVar

import anyio
from mcp.shared.dispatcher import ProgressFnT


class Progress:
    """One call's progress. No rule reads its messages, so they are dropped if the tool's results are filtered."""

    def __init__(self, report: ProgressFnT, *, is_filtered: bool) -> None:
        self._report = report
        self._is_filtered = is_filtered
        self._sending = anyio.Lock(fast_acquire=True)  # first come, first served

    async def __call__(self, progress: float, total: float | None, message: str | None) -> None:
        async with self._sending:
            await self._report(progress, total, None if self._is_filtered else message)

    async def flush(self) -> None:
        """Wait for the notifications so far. The SDK sends each in a task of its own, which a result could overtake."""
        async with self._sending:
            pass


# Set for each call. It is None unless the client asked for progress.
PROGRESS: ContextVar[Progress | None] = ContextVar("progress", default=None)
