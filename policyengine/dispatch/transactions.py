"""The two transactions around a handler: the commit that lets it run, and the record of how it ended."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from msgspec import structs

from policyengine._json import digest
from policyengine._results import Result
from policyengine.dispatch import approvals, leases
from policyengine.dispatch.activation import Activation
from policyengine.dispatch.effects import Effects
from policyengine.dispatch.endings import Ending, Endings
from policyengine.dispatch.leases import SessionLock
from policyengine.dispatch.request import Request
from policyengine.dispatch.runtime import Runtime, micros
from policyengine.dispatch.steps import idempotency, limits, state
from policyengine.dispatch.steps.approve import approval_of
from policyengine.dispatch.steps.idempotency import Claim, Retry
from policyengine.dispatch.steps.limits import Charge, Reservation
from policyengine.dispatch.steps.state import Changes, StateWrites
from policyengine.dispatch.verdicts import Verdict, Wait
from policyengine.errors import StoreError
from policyengine.store import Deferred, Sql, keys, locks, sessions
from policyengine.store.approvals import ApprovalRecord
from policyengine.store.keys import Attempt, KeyRecord, ResultNotes
from policyengine.store.limits import Entry, refund

_CHANGED = Wait("store", "The call's records changed while it was being checked. Try it again.", 1, lambda: True)


class Commit(NamedTuple):
    """What the first transaction wrote. It is noted before the transaction ends, since a failed one may have landed."""

    lock_names: list[str]
    key: KeyRecord | None = None
    key_rule: str | None = None  # None for the key that makes an approved call run once
    retried: KeyRecord | None = None  # the record of the unknown outcome that this call runs again
    approval: ApprovalRecord | None = None
    reservations: Sequence[Reservation] = ()
    state: StateWrites | None = None


def count_call(request: Request) -> Request:
    """Give a call its number within the user's request, if the policy reads `call.seq`."""
    if request.seq is not None or not request.policy.counts_calls:
        return request
    caller = request.caller
    runtime = caller.runtime
    stored = caller.refresh()
    user_request = request.user_request or stored
    with runtime.store.transaction(caller.key) as sql:
        seq = sessions.count_call(sql, caller.key, request.policy.name, user_request, runtime.now())
    return structs.replace(request, user_request=user_request, seq=seq)


def commit(call: Activation, effects: Effects) -> Verdict | None:
    """Check again what other workers can change, then reserve limits, claim the key, use the approval, mark state."""
    runtime = call.request.caller.runtime
    lock = call.context.lock
    is_locked = lock is not None and lock.held
    approval = approval_of(effects)
    claim = effects.one(Claim) or _claim_for(runtime, approval)
    charges = effects.all(Charge)
    writes = effects.one(StateWrites)
    has_writes = bool(claim or charges or writes)
    if not has_writes and not is_locked:
        return None

    runtime.on_store_use()
    lock_names = [charge.bucket for charge in charges]
    lock_names += [claim.key] if claim else []
    lock_names += [approval.topic] if approval else []
    lock_names += [call.request.caller.key] if is_locked else []
    try:
        with runtime.store.transaction(*lock_names, durable=has_writes) as sql:
            # Deferred, so that they share one round trip with the locks and the key.
            holds_lock = lock.validate(sql) if lock and is_locked else None
            with_usage = limits.measure(call, charges, sql)
            retry = idempotency.look_up(call, claim, sql) if claim else None
            if retry is not None and not isinstance(retry, Retry):
                return retry
            if approval and not approvals.is_unchanged(runtime, sql, approval):
                return _CHANGED
            if holds_lock and not holds_lock():
                return _CHANGED
            measured = limits.due(call, with_usage(), retry, effects)
            exceeded = limits.first_exceeded(measured)
            if has_writes and not exceeded:
                reservations = limits.reserve(call, measured, sql)
                key = _claim_key(call, sql, claim, retry, reservations, approval) if claim else None
                if approval and claim:
                    approvals.use(call, sql, approval, claim)
                if writes:
                    state.put(sql, call.request.caller.key, writes.attempts | writes.marks)
                key_rule = claim.rule.name if claim and claim.rule else None
                retried = retry.record if retry else None
                effects.append(Commit(lock_names, key, key_rule, retried, approval, reservations, writes))
    except StoreError:
        if claim or is_locked or not all(charge.rule.observe for charge in charges):
            raise
        return None  # a limit that only observes stops nothing
    return limits.refuse(call, exceeded) if exceeded else None  # outside the transaction, since a message runs CEL


def _claim_for(runtime: Runtime, approval: ApprovalRecord | None) -> Claim | None:
    """Give an approved call a key, so that resuming it twice has a record to answer from."""
    if approval is None:
        return None
    return Claim(digest(["approval", approval.id])[:40], "", micros(runtime.retention), None)


def _claim_key(
    call: Activation,
    sql: Sql,
    claim: Claim,
    retry: Retry | None,
    reservations: list[Reservation],
    approval: ApprovalRecord | None,
) -> KeyRecord:
    request = call.request
    caller = request.caller
    earlier = retry.record.attempt.reserved if retry and retry.record.attempt else []
    attempt = Attempt(
        session=caller.id,
        request=call.known_request or caller.fields["request"],
        tool=request.tool,
        call=request.id,
        rule=claim.rule.name if claim.rule else approval.rules[0] if approval else None,
        args=call.sent,
        ttl=claim.ttl,
        injected=idempotency.injected_key(claim, retry),
        retry=bool(claim.rule and claim.rule.retry),
        reserved=[*earlier, *(reservation.entry for reservation in reservations if reservation.refundable)],
    )
    now = caller.runtime.now()
    until = now + micros(caller.runtime.lease)
    record = KeyRecord(claim.key, "running", request.id, until, now, caller.user, claim.digest, attempt)
    keys.put(sql, request.policy.name, record)
    return record


def record(
    call: Activation,
    committed: Commit | None,
    endings: Endings,
    result: Result | None = None,
    changes: Changes | None = None,
) -> bool:
    """Record how a call ended, and release what it holds. `changes` replace its marks on state.

    Returns False if the store failed, in which case a background task keeps trying.
    """
    lock = call.context.lock
    ending = endings.of("")
    refunds = _refunds(committed.reservations, endings) if committed else []
    if committed is None or not (committed.key or committed.state or refunds):
        return release(lock) if lock else True
    runtime = call.request.caller.runtime
    stored = result if result and committed.key and ending == "succeeded" else Result(None)
    data = stored.data  # read now, since the write may be tried again later
    notes = ResultNotes(stored.decimal_positions, stored.filtered_by)
    lock_row = lock.row if lock and lock.held else None

    def write(sql: Sql) -> None:
        """Safe to repeat: each write applies only to what the call still owns."""
        had_lock = locks.release(sql, *lock_row) if lock_row else lambda: call.context.dry_run
        had_key = _record_key(runtime, sql, committed, ending, data, notes)
        if refunds and had_key():  # otherwise a retry or an operator has taken over its reservations
            for entry in refunds:
                refund(sql, entry)
        if committed.approval:
            approvals.end_use(call, sql, committed.approval, ending)
        if committed.state and had_lock():  # otherwise a later call has written, and the marks are the safe answer
            if ending == "never ran":
                state.put(sql, call.request.caller.key, committed.state.before)
            else:
                state.replace_marks(sql, call.request.caller.key, committed.state, changes or {})

    try:
        return write_or_retry(runtime, write, *committed.lock_names)
    finally:
        leases.abandon(runtime, call.request.id, lock)


def _refunds(reservations: Sequence[Reservation], endings: Endings) -> list[Entry]:
    if endings.usual == "never ran":
        return [reservation.entry for reservation in reservations]
    return [
        entry for entry, layer, refundable in reservations if refundable and endings.of(layer) == "nothing happened"
    ]


def _record_key(
    runtime: Runtime, sql: Sql, committed: Commit, ending: Ending, result: Any, notes: ResultNotes
) -> Deferred[bool]:
    """Record the ending on the call's key, if it has one. Returns False if the key is no longer the call's."""
    if committed.key is None:
        return lambda: True
    ended = None
    if ending == "succeeded":
        ended = committed.key.succeeded(result, runtime.now(), notes)
    elif ending == "unknown" and committed.key_rule:
        ended = committed.key._replace(status="unknown", until=0, updated=runtime.now())
    elif ending == "never ran":
        ended = committed.retried
    return keys.replace(sql, runtime.policy.name, committed.key, ended)


def release(lock: SessionLock) -> bool:
    """Release the session lock, or leave its queue, for a call that has nothing else to record."""
    runtime = lock.caller.runtime
    if not lock.in_store:
        lock.leave()
        return True
    row = lock.row
    try:
        return write_or_retry(runtime, lambda sql: locks.release(sql, *row), durable=False)
    finally:
        lock.leave()


def write_or_retry(runtime: Runtime, write: Callable[[Sql], object], *lock_names: str, durable: bool = True) -> bool:
    """Make a write that is safe to repeat. If the store fails, keep trying in the background, and return False."""
    transaction = partial(runtime.store.write_idempotent, write, *lock_names, durable=durable)
    try:
        transaction()
    except StoreError:
        runtime.background.retry(transaction)
        return False
    return True
