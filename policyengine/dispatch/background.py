"""Store writes that happen in the background: renewing leases, and retrying records that could not be written."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from policyengine.errors import StoreError


class BackgroundTasks:
    """One thread that lives only while there is something to repeat. Each call has one chore at most."""

    _pid: int
    _running: bool

    def __init__(self, tick: float) -> None:
        self._tick = tick
        self._reset()

    def repeat(self, call: str, chore: Callable[[], None], every: float) -> None:
        if self._pid != os.getpid():  # a forked worker must not keep its parent's leases alive
            self._reset()
        with self._lock:
            self._chores[call] = (chore, every, [time.monotonic() + every])
            if not self._running:
                self._running = True
                threading.Thread(target=self._work, name="policyengine-background", daemon=True).start()

    def drop(self, call: str) -> None:
        self._chores.pop(call, None)

    def flush(self) -> None:
        """Give each chore one more try, as the engine closes."""
        for chore, _, _ in self._chores.copy().values() if self._pid == os.getpid() else ():
            with suppress(StoreError):
                chore()

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._chores: dict[str, tuple[Callable[[], None], float, list[float]]] = {}
        self._running = False
        self._pid = os.getpid()

    def _work(self) -> None:
        while True:
            time.sleep(self._tick)
            with self._lock:
                background = self._chores.copy()
                if not background:
                    self._running = False
                    return
            for chore, every, due in background.values():
                if time.monotonic() >= due[0]:
                    with suppress(StoreError):  # it stays due, so the next tick tries again
                        chore()
                        due[0] = time.monotonic() + every
