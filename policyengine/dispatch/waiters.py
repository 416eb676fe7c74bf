"""First-come, first-served queues within one process, so that only the head of each polls the store."""

from __future__ import annotations

import threading
from collections import OrderedDict
from concurrent.futures import Future

from policyengine.errors import StoreError


class Waiters:
    """Named queues of calls. A queue exists only while it has members."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._queues: dict[str, OrderedDict[str, Future[StoreError | None]]] = {}

    def join(self, name: str, call: str) -> Future[StoreError | None]:
        """Add a call to a queue. The future completes when the call is at its head, or with what `abort` gives."""
        at_head: Future[StoreError | None] = Future()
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

    def abort(self, name: str, error: StoreError) -> None:
        """Wake every call in a queue with an error, so that each need not wait for the failing store in turn."""
        with self._lock:
            for waiter in self._queues.get(name, {}).values():
                if not waiter.done():
                    waiter.set_result(error)
