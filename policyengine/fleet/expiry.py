"""Marks approvals as expired, so that each has an audit event. An approval expires on time whether or not this runs."""

from __future__ import annotations

from dataclasses import replace

from policyengine.dispatch.approvals import save
from policyengine.dispatch.runtime import Runtime
from policyengine.store import approvals

# The most at a time, so that a backlog cannot hold up the heartbeat.
BATCH = 100


def expire_approvals(runtime: Runtime) -> None:
    """Mark and log the open approvals that are overdue, each once among all workers. Raises `StoreError`."""
    name = runtime.policy.name
    for id, topic in approvals.overdue(runtime.store, name, runtime.now(), BATCH):
        with runtime.store.transaction(topic, durable=False) as sql:
            record = approvals.get(sql, name, id)
            if record and record.is_open:
                save(runtime, sql, replace(record, status="expired"))
