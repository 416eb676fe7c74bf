"""What is running: the live workers, the blocks in force, and the calls that wait for a person."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from policyengine.dispatch.runtime import moment
from policyengine.fleet.blocks import Block, Blocks
from policyengine.fleet.report import wall_clock
from policyengine.store import Store, approvals, keys, retention, workers
from policyengine.store.workers import WorkerRecord

# Seconds without a report after which a worker counts as dead.
DEAD_AFTER = 20.0


@dataclass(frozen=True)
class FailedReload:
    """A worker's last reload, which it rejected."""

    time: datetime
    error: str


@dataclass(frozen=True)
class Worker:
    """One engine in one process."""

    id: str  # `worker` in its audit events
    name: str  # its policy's name
    policy: str  # its policy's hash
    release: str
    host: str
    pid: int
    started: datetime
    seen: datetime
    failed_reload: FailedReload | None


@dataclass(frozen=True)
class FleetStatus:
    """The state of every worker that shares a store. Both counts are by policy name."""

    workers: list[Worker]
    blocks: list[Block]
    waiting: dict[str, int]  # calls that wait for approval
    unknown: dict[str, int]  # calls whose outcome is unknown


def read_status(store: Store, blocks: Blocks, now: int, name: str | None) -> FleetStatus:
    """Return the status of one policy name, or of all."""
    live = [worker for worker in live_workers(store) if name in (None, worker.name)]
    names = [name] if name else sorted({*(worker.name for worker in live), *retention.policy_names(store)})
    return FleetStatus(
        workers=live,
        blocks=[block for block in blocks.active() if name is None or block.name in (None, name)],
        waiting={name: approvals.count_pending(store, name, now) for name in names},
        unknown={name: keys.count_unknown(store, name, now) for name in names},
    )


def live_workers(store: Store) -> list[Worker]:
    """Return the workers that have reported lately, by policy name, host and process id."""
    records = workers.live(store, wall_clock() - int(DEAD_AFTER * 10**6))
    return sorted(map(_public, records), key=lambda worker: (worker.name, worker.host, worker.pid))


def _public(record: WorkerRecord) -> Worker:
    return Worker(
        id=record.id,
        name=record.policy,
        policy=record.digest,
        release=record.release,
        host=record.host,
        pid=record.pid,
        started=moment(record.started),
        seen=moment(record.seen),
        failed_reload=None if record.failed_at is None else FailedReload(moment(record.failed_at), record.failure),
    )
