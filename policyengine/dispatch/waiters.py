"""First-come, first-served queues within one process, so that only the head of each polls the store."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from concurrent.futures import Future


class Waiters:
    """Named queues of calls. A queue exists only while it has members."""

    def __init__(self) -> None:
        self._reset()

    def join(self, name: str, call: str) -> Future[None]:
        """Add a call to a queue. The future completes when the call is at its head."""
        if self._pid != os.getpid():  # a forked worker must not wait for its parent's calls
            self._reset()
        at_head: Future[None] = Future()
        at_head.set_running_or_notify_cancel()  # so that a waiter's cancellation leaves it alone
        with self._lock:
            queue = self._queues.setdefault(name, OrderedDict())
            queue[call] = at_head
            if len(queue) == 1:
                at_head.set_result(None)
        return at_head

    def leave(self, name: str, call: str) -> None:
        """Remove a call from a queue, and wake the next one."""
        with self._lock:
            queue = self._queues.get(name)
            if queue is None or queue.pop(call, None) is None:
                return
            if not queue:
                del self._queues[name]
            elif not (head := next(iter(queue.values()))).done():
                head.set_result(None)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._queues: dict[str, OrderedDict[str, Future[None]]] = {}
        self._pid = os.getpid()
