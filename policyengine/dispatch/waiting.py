"""The two things that a call can wait for. Each wait returns whether to attempt the call again."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from policyengine._text import printable
from policyengine.audit import warn
from policyengine.dispatch import leases, transactions
from policyengine.dispatch.executor import SyncExecutor
from policyengine.dispatch.leases import SessionLock
from policyengine.dispatch.queue import Approval, Approvals
from policyengine.dispatch.runtime import Runtime
from policyengine.dispatch.verdicts import Wait
from policyengine.errors import ApprovalError, PolicyEngineError
from policyengine.store.approvals import ApprovalRecord


async def for_other_call(verdict: Wait, lock: SessionLock, executor: SyncExecutor) -> bool:
    """Wait for an equal call to end, or for the session lock. On a timeout, give up the place in the queue."""
    started = time.monotonic()
    is_ready = await leases.wait_until(verdict.ready, lock, verdict.timeout, executor)
    lock.caller.runtime.on_wait("duplicate" if verdict.ready else "lock", time.monotonic() - started)
    if not is_ready:
        await executor.complete(transactions.release, lock)
    return is_ready


async def for_approver(runtime: Runtime, record: ApprovalRecord, consulted: set[str], executor: SyncExecutor) -> bool:
    """Ask the host's approver about a record, if there is an approver and the record is not among those `consulted`."""
    if runtime.approver is None or record.id in consulted:
        return False
    consulted.add(record.id)
    started = time.monotonic()
    is_settled = await _consult(Approvals(runtime), record.id, runtime.approver, executor)
    runtime.on_wait("approval", time.monotonic() - started)
    return is_settled or await executor.run(_has_new_answers, runtime, record)


def may_gain_handler(runtime: Runtime) -> bool:
    """Return whether a call with no handler may have one once approved. `resume` can bring one; an approver cannot."""
    return not (runtime.approver and runtime.handlers)


async def _consult(queue: Approvals, id: str, approver: Callable[[Approval], Any], executor: SyncExecutor) -> bool:
    """Ask the approver until it has no more answers, and return whether the record is settled, by anyone."""

    def settled() -> bool:
        with suppress(PolicyEngineError):
            return queue.get(id).status != "pending"
        return False

    try:
        record = await executor.run(queue.get, id)
        while record.status == "pending" and (answer := await executor.consult(approver, record, settled)) is not None:
            record = await executor.run(queue.answer, id, answer)
    except Exception as error:
        if not await executor.run(settled):
            cause = printable(str(error)) if isinstance(error, ApprovalError) else type(error).__name__
            warn(f"approval {id} stays in the queue, since the approver failed: {cause}")
    return await executor.run(settled)


def _has_new_answers(runtime: Runtime, record: ApprovalRecord) -> bool:
    with suppress(PolicyEngineError):
        return len(Approvals(runtime).get(record.id).answers) > len(record.answers)
    return False
