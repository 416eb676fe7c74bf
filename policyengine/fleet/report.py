"""What a process reports about itself to the store."""

from __future__ import annotations

import os
import platform
import time
from functools import cache
from importlib import import_module

from policyengine.audit import AuditLog
from policyengine.store.workers import WorkerRecord

# Seconds between the reports of a worker in which nothing changes.
REPORT_INTERVAL = 5.0


def checkpoint(audit: AuditLog, name: str) -> WorkerRecord:
    """Return this process's record as if it had stopped, with the newest link of its hash chain."""
    chain = audit.chain.get()
    seq, mac = chain.newest
    return WorkerRecord(
        id=chain.worker,
        policy=name,
        running=False,
        seen=wall_clock(),
        host=platform.node(),
        pid=os.getpid(),
        started=int(chain.started * 10**6),
        log=audit.target,
        seq=seq,
        mac=mac.decode(),
    )


def wall_clock() -> int:
    """Return the real time in microseconds. Whether a process is alive does not depend on an engine's `clock`."""
    return time.time_ns() // 1000


@cache
def release() -> str:
    """Return the installed version of this package."""
    metadata = import_module("importlib.metadata")  # slow to import, and a short-lived process never needs it
    try:
        return str(metadata.version("agent-policyengine"))
    except metadata.PackageNotFoundError:
        return "unknown"
