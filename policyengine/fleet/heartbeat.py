"""A worker's heartbeat: one background thread that reads blocks, and reports its status and audit checkpoint."""

from __future__ import annotations

import atexit
import math
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress

from policyengine._process import PerProcess, Ticker
from policyengine.audit import warn
from policyengine.dispatch.runtime import Runtime
from policyengine.errors import PolicyError, StoreError
from policyengine.fleet.blocklist import Blocklist
from policyengine.fleet.expiry import expire_approvals
from policyengine.fleet.report import REPORT_INTERVAL, checkpoint, release, wall_clock
from policyengine.fleet.watch import errors_only
from policyengine.store import approvals, keys, workers
from policyengine.store.workers import WorkerRecord

# Seconds between beats. A process that ends sooner never beats.
INTERVAL = 1.0
# Seconds without a beat after which the process must have been suspended, so that a new session reads blocks itself.
STALE_AFTER = 2.0
# Seconds that one beat may wait for a stalled store before that applies.
_LONGEST_BEAT = 300.0
# Characters of a failed reload's error that `status` shows.
_LONGEST_ERROR = 2000


class Heartbeat:
    """Keeps one engine in touch with its store. A forked process restarts it with its first session or call."""

    def __init__(self, runtime: Runtime, is_shared: bool) -> None:
        """`is_shared` says whether other processes can reach the store."""
        self.failed_reload: tuple[int, str] | None = None  # its time and its error
        self._runtime = runtime
        self._is_shared = is_shared
        self._blocklist = Blocklist(runtime.store, runtime.policy.name, runtime.now)
        self._tickers = [Ticker("policyengine-heartbeat", INTERVAL, self._beat)] if is_shared else []
        self._lock = PerProcess(threading.RLock)
        self._stale_at = math.inf
        self._expiry_due = time.monotonic() + REPORT_INTERVAL
        self._reported: WorkerRecord | None = None
        self._store_failed = False
        self._closed = False

    def start(self, *tickers: Ticker) -> None:
        """Read the blocks, and start beating. The tickers start, restart and stop with it. Raises `StoreError`."""
        self._read_blocks()
        self._tickers += tickers
        _heartbeats.add(self)
        self._resume()

    def blocked(self, session: str, user: str, tool: str) -> str | None:
        """Return the message for a call that is blocked, without a round trip."""
        self.catch_up()
        return self._blocklist.refusal(session, user, tool)

    def catch_up(self) -> None:
        """Read the blocks and restart the threads, if the process has forked or was suspended since the last beat."""
        if time.monotonic() > self._stale_at:
            with self._lock.get():
                if time.monotonic() > self._stale_at and not self._closed:
                    self.refresh_blocks()
                    self._resume()

    def refresh_blocks(self) -> None:
        """Read the blocks now. If the store is down, the known ones hold."""
        with self._lock.get(), suppress(StoreError):
            self._read_blocks()

    def note_reload(self, error: PolicyError | None) -> None:
        """Record how the last reload ended, for the next report."""
        self.failed_reload = None if error is None else (wall_clock(), errors_only(error)[:_LONGEST_ERROR])

    def gauges(self) -> dict[str, Callable[[], int]]:
        """Return the functions that read this worker's gauges, by the names that `policyengine.metrics` gives them."""
        runtime = self._runtime
        name = runtime.policy.name
        return {
            "approvals.waiting": lambda: approvals.count_pending(runtime.store, name, runtime.now()),
            "calls.unknown": lambda: keys.count_unknown(runtime.store, name, runtime.now()),
            "blocks.active": self._blocklist.count,
            "reload.failing": lambda: int(self.failed_reload is not None),
        }

    def report(self) -> None:
        """Write this worker's record, if it has changed or is about to look dead. Raises `StoreError`."""
        runtime = self._runtime
        with self._lock.get():
            failed_at, failure = self.failed_reload or (None, "")
            record = checkpoint(runtime.audit, runtime.policy.name)._replace(
                running=True, digest=runtime.policy.digest, release=release(), failed_at=failed_at, failure=failure
            )
            last = self._reported
            is_recent = last is not None and abs(wall_clock() - last.seen) < REPORT_INTERVAL * 10**6
            if not self._closed and not (last and is_recent and record._replace(seen=last.seen) == last):
                workers.put(runtime.store, record)
                self._reported = record

    def close(self) -> None:
        """Stop beating, and record the final checkpoint."""
        for ticker in self._tickers:
            ticker.stop()
        with self._lock.get():
            if self._closed:
                return
            self._closed = True
            self._stale_at = math.inf
            self._report_stopped()

    def _report_stopped(self) -> None:
        """Record the newest link as the last one. If the heartbeat goes on, its next report replaces this."""
        with self._lock.get():
            record = checkpoint(self._runtime.audit, self._runtime.policy.name)
            is_listed = self._reported is not None and self._reported.id == record.id
            if self._is_shared and (record.seq or is_listed) and not self._store_failed:  # an exit must not wait for it
                with suppress(StoreError):
                    workers.put(self._runtime.store, record)
                    self._reported = record

    def _at_child_exit(self) -> None:
        if not self._closed:
            self._report_stopped()

    def _at_exit(self) -> None:
        self.close()
        self._runtime.store.close()  # from Python 3.14, a pool's finalizer runs too late to stop its threads

    def _read_blocks(self) -> None:
        self._blocklist.refresh()
        self._runtime.blocked = None if self._blocklist.is_empty else self.blocked  # None costs a call nothing

    def _after_fork(self) -> None:
        if not self._closed:
            self._stale_at = 0
            self._runtime.blocked = self.blocked

    def _resume(self) -> None:
        _child_finalizer.get()
        for ticker in self._tickers:
            ticker.start()
        self._stale_at = time.monotonic() + STALE_AFTER if self._is_shared else math.inf

    def _beat(self) -> None:
        with self._lock.get():
            if self._closed:
                return
            try:
                if time.monotonic() <= self._stale_at:  # otherwise calls wait for this read
                    self._stale_at = time.monotonic() + _LONGEST_BEAT
                self._read_blocks()
                self._stale_at = time.monotonic() + _LONGEST_BEAT
                self.report()
                if time.monotonic() >= self._expiry_due:
                    self._expiry_due = time.monotonic() + REPORT_INTERVAL
                    expire_approvals(self._runtime)
                self._store_failed = False
            except StoreError:
                self._store_failed = True
            except Exception as error:  # the thread must live on, since blocks depend on it
                warn(f"the heartbeat failed with {type(error).__name__}")
            self._stale_at = time.monotonic() + STALE_AFTER


_heartbeats: weakref.WeakSet[Heartbeat] = weakref.WeakSet()


def _after_fork() -> None:
    for heartbeat in _heartbeats:
        heartbeat._after_fork()


@atexit.register
def _close_all() -> None:
    for heartbeat in list(_heartbeats):
        heartbeat._at_exit()


def _report_all_stopped() -> None:
    for heartbeat in list(_heartbeats):
        heartbeat._at_child_exit()


def _add_child_finalizer() -> bool:
    """Have a child of `multiprocessing`, which skips `atexit` if it was forked, record its last checkpoint.

    The heartbeat is not closed then, since the child's other threads may go on making calls.
    """
    util = sys.modules.get("multiprocessing.util")
    if util is None or sys.modules["multiprocessing"].parent_process() is None:
        return False
    util.Finalize(None, _report_all_stopped, exitpriority=0)
    return True


_child_finalizer = PerProcess(_add_child_finalizer)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
