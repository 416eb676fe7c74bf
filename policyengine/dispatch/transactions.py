"""The two transactions around a handler: the commit that lets it run, and the record of how it went."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from policyengine.dispatch import approvals, idempotency, leases, limits
from policyengine.dispatch.call import Call
from policyengine.dispatch.caller import micros
from policyengine.dispatch.types import ALLOW, Decision
from policyengine.errors import StoreError
from policyengine.store import Sql, keys, sessions

Ending = Literal["succeeded", "nothing happened", "unknown", "never ran"]

_OVERTAKEN = Decision("deny", "store", "The call's records changed while it was being checked. Try it again.")


def commit(call: Call) -> Decision:
    """Check again what other workers can change, then use the approval, claim the key, reserve limits, mark state."""
    writes = bool(call.claim or call.approval or call.charges) or (call.state is not None and call.state.writes)
    if not (writes or call.turn):
        return ALLOW
    runtime = call.caller.runtime
    if call.approval:
        idempotency.claim_approval(call, call.approval.id)
    try:
        with runtime.store.transaction(*_locks(call), durable=writes) as sql:
            if refusal := idempotency.repeat(call, sql):
                return refusal
            if (call.approval and not approvals.usable(call, sql, call.approval)) or not _still_turn(call, sql):
                call.wait_for(lambda: True, 1)
                return _OVERTAKEN
            full = limits.exceeded(call, sql)
            if not full:
                call.committed = writes
                _write(call, sql)
    except StoreError:
        if call.claim or call.turn or not all(charge.rule.observe for charge in call.charges):
            raise
        return ALLOW  # a limit that only observes stops nothing
    if call.claim and not full:
        leases.keep_alive(call)
    return limits.refuse(call, full) or ALLOW


def _write(call: Call, sql: Sql) -> None:
    reserved = limits.reserve(call, sql)
    if call.claim:
        idempotency.claim(call, sql, call.claim, reserved)
        if call.approval:
            approvals.use(call, sql, call.approval, call.claim)
    if call.state is not None:
        call.state.mark(sql)


def _still_turn(call: Call, sql: Sql) -> bool:
    runtime = call.caller.runtime
    if call.turn and not sessions.renew(sql, call.turn, call.id, runtime.now() + micros(runtime.lease)):
        call.turn = None
        return False
    return True


def settle(call: Call, ending: Ending, result: Any = None) -> bool:
    """Record how the call ended and free the session. If the store fails, keep trying in the background."""
    runtime, turn = call.caller.runtime, call.turn
    gives_back = call.committed and ending in ("nothing happened", "never ran")
    if not (turn or gives_back or (call.committed and call.claim)):
        runtime.background.drop(call.id)
        return True

    def record() -> None:
        with runtime.store.transaction(*_locks(call), durable=call.committed) as sql:
            still_turn = turn is not None and sessions.unlock(sql, turn, call.id)
            if call.committed:
                _record(call, sql, ending, result, still_turn)
        runtime.background.drop(call.id)

    call.turn = None
    return _persist(call, record)


def _record(call: Call, sql: Sql, ending: Ending, result: Any, still_turn: bool) -> None:
    """Safe to repeat: each write applies only to what this call still owns."""
    still_mine = True
    if claim := call.claim:
        now = call.caller.runtime.now()
        row = claim.retries if ending == "never ran" else None
        if ending == "succeeded":
            row = idempotency.done(claim.key, call.id, claim.body, result, now)
        elif ending == "unknown" and claim.rule:
            row = keys.Row(claim.key, "unknown", call.id, 0, now, claim.body)
        still_mine = keys.replace(sql, claim.key, call.id, row)  # else a retry or an operator has its reservations
    if still_mine and ending in ("nothing happened", "never ran"):
        limits.give_back(call, sql, attempts_too=ending == "never ran")
    if ending == "never ran" and call.approval:
        approvals.undo(call, sql, call.approval)
    if call.state is not None and still_turn:  # otherwise a later call has written, and the marks are the safe answer
        if ending == "nothing happened":
            call.state.abandon()
        (call.state.undo if ending == "never ran" else call.state.settle)(sql)


def _persist(call: Call, record: Callable[[], None]) -> bool:
    try:
        record()
    except StoreError:
        call.caller.runtime.background.repeat(call.id, record, 0)
        return False
    except ValueError:  # a result that cannot be written at all: the leases lapse, and the outcome is unknown
        call.caller.runtime.background.drop(call.id)
        return False
    return True


def _locks(call: Call) -> list[str]:
    locks = [charge.bucket for charge in call.charges]
    if call.claim:
        locks.append(call.claim.key)
    if call.approval:
        locks.append(call.approval.topic)
    if call.state is not None:
        locks.append(call.caller.key)
    return locks
