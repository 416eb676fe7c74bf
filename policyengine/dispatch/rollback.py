"""Undoes what a call holds when its handler will not run."""

from __future__ import annotations

from contextlib import suppress

from policyengine.dispatch import transactions
from policyengine.dispatch.attempt import Attempt
from policyengine.dispatch.endings import Endings
from policyengine.dispatch.leases import SessionLock
from policyengine.dispatch.queue import Approvals
from policyengine.dispatch.transactions import Commit
from policyengine.dispatch.verdicts import NeedsApproval
from policyengine.errors import PolicyEngineError


def roll_back(attempt: Attempt, lock: SessionLock) -> None:
    """Undo an attempt's commit, if it made one, and release the session lock."""
    if attempt.call is None:
        transactions.release(lock)
    else:
        transactions.record(attempt.call, attempt.effects.one(Commit), Endings("never ran"))


def cancel(attempts: list[Attempt], lock: SessionLock) -> None:
    """Roll back a cancelled call, and withdraw the questions that it asked, so that a late approval runs nothing."""
    if attempts and attempts[-1].verdict is None:
        roll_back(attempts[-1], lock)
    transactions.release(lock)
    for attempt in attempts:
        record = attempt.verdict.record if isinstance(attempt.verdict, NeedsApproval) else None
        if record and record.call == attempt.request.id:
            with suppress(PolicyEngineError):
                Approvals(lock.caller.runtime).withdraw(record.id)
