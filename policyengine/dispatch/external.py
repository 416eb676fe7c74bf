"""`begin` and `finish`: the two halves of dispatch, for a host that runs the tool itself."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import msgspec

from policyengine._sync import run_sync
from policyengine._text import UNKNOWN_OUTCOME
from policyengine.dispatch import leases, outcomes, pipeline, transactions
from policyengine.dispatch.activation import Activation, Context, activate
from policyengine.dispatch.attempt import Attempt, Invocation
from policyengine.dispatch.caller import Caller
from policyengine.dispatch.effects import Effects
from policyengine.dispatch.executor import SYNC, SyncExecutor
from policyengine.dispatch.handover import Handover
from policyengine.dispatch.leases import SessionLock
from policyengine.dispatch.request import Request
from policyengine.dispatch.rollback import roll_back
from policyengine.dispatch.state import NEEDS_LOCK
from policyengine.dispatch.steps import approve, idempotency, state
from policyengine.dispatch.transactions import Commit
from policyengine.dispatch.types import Outcome
from policyengine.dispatch.verdicts import FAILURES, fail_closed
from policyengine.errors import SessionError, StoreError
from policyengine.store import calls, keys, locks
from policyengine.store.calls import CallRecord

_STORED_FIELDS = ("status", "rule", "message", "approval")
_UNCHECKED = "An earlier attempt at it may have run."
_WITHHELD = "The call ran, but its result is withheld: the tool has left the catalog, so no rule can check it."


async def begin(request: Request, timeout: int, tentative: bool, executor: SyncExecutor) -> Outcome:
    """Admit a call and hand it to the host. A ticket starts a call once, and afterwards reports on it."""
    try:
        earlier = await executor.run(_started_by_ticket, request) if request.ticket else None
    except FAILURES as error:
        denial = fail_closed(error)
        return outcomes.not_run(msgspec.structs.replace(denial, message=f"{denial.message} {_UNCHECKED}"), None)
    if earlier:
        return _report(request.caller, earlier)
    return await pipeline.dispatch(request, None, executor, partial(_hand_over, timeout=timeout, tentative=tentative))


def finish(caller: Caller, id: str, invocation: Invocation, executor: SyncExecutor) -> Outcome:
    """Finalize a call that `begin` started. A second `finish` gets the first one's outcome."""
    runtime = caller.runtime
    caller.confirm()
    record = calls.get(runtime.store, caller.key, id)
    if record is None:
        raise SessionError(f"this session has no call {id!r}: give `finish` the `call` that `begin` returned")
    if not _take(caller, record):
        return _report(caller, _await_other_finish(caller, record))

    handover = msgspec.convert(record.body, Handover)
    lock = SessionLock(caller, id)
    try:
        call = handover.activate(caller, id, Context(lock, executor))
        if handover.due or state.needs_lock(call.rules):
            _acquire(lock)
        effects = Effects([handover.commit(call, _state_writes(call, handover))])
    except BaseException:
        transactions.release(lock)
        raise
    if handover.tool not in call.request.policy.tools and invocation.error is None:
        invocation = Invocation(_WITHHELD)
    invocation = Invocation(invocation.value, invocation.error, (runtime.now() - handover.began) / 1e6)
    outcome = pipeline.finalize(Attempt(call.request, call, effects, None), invocation)
    stored = {name: getattr(outcome, name) for name in _STORED_FIELDS} | {"result": outcome.data}
    is_saved = transactions.write_or_retry(runtime, lambda sql: calls.finish(sql, id, stored, runtime.now()))
    return replace(outcome, call=id, recorded=outcome.recorded and is_saved)


def _started_by_ticket(request: Request) -> CallRecord | None:
    call = activate(request)
    if not isinstance(call, Activation):
        return None
    request.caller.confirm()
    return calls.with_ticket(request.caller.runtime.store, request.caller.key, approve.ticket_id(call))


def _hand_over(attempt: Attempt, timeout: int, tentative: bool) -> Outcome:
    """Store an admitted call, give its key a lease of `timeout`, and release the session lock."""
    call = attempt.call
    assert call and call.context.lock
    request, lock = call.request, call.context.lock
    caller = request.caller
    committed = attempt.effects.one(Commit)
    try:
        caller.confirm()
        ticket = approve.ticket_id(call) if request.ticket else None
        body = msgspec.to_builtins(Handover.of(call, committed, tentative))
        record = CallRecord(request.id, ticket, "started", caller.runtime.now() + timeout, body)
        rival = _store(record, lock, committed, tentative)
    except FAILURES as error:
        roll_back(attempt, lock)
        return outcomes.not_run(fail_closed(error), attempt.approval)
    if rival:
        roll_back(attempt, lock)
        return _report(caller, rival)
    leases.abandon(caller.runtime, request.id, lock)
    args = attempt.arguments_to_run()
    return Outcome(
        "started", message="Started.", approval=attempt.approval, call=request.id, tool=request.tool, args=args
    )


def _store(record: CallRecord, lock: SessionLock, committed: Commit | None, tentative: bool) -> CallRecord | None:
    """Write a call's record. Returns that of another call instead, if one has just taken the same ticket."""
    caller = lock.caller
    runtime = caller.runtime
    runtime.on_store_use()
    with runtime.store.transaction(*(committed.lock_names if committed else ())) as sql:
        if not calls.add(sql, runtime.policy.name, caller.key, record, runtime.now()):
            return calls.with_ticket(sql, caller.key, record.ticket or "")
        if committed and committed.key:
            keys.renew(sql, runtime.policy.name, committed.key, record.until)
        if committed and committed.state and tentative:
            state.replace_marks(sql, caller.key, committed.state, committed.state.unmarked)
        if lock.held:
            locks.release(sql, *lock.row)
    return None


def _report(caller: Caller, record: CallRecord) -> Outcome:
    """Return what has become of a call that was started before."""
    if record.status == "finished":
        return Outcome(**record.body, call=record.id)
    if record.is_running(caller.runtime.now()):
        return Outcome("pending", message="This call has already started, and has not finished.", call=record.id)
    return Outcome("unknown", message=f"This call was started and never finished. {UNKNOWN_OUTCOME}", call=record.id)


def _take(caller: Caller, record: CallRecord) -> bool:
    runtime = caller.runtime
    if record.status == "finished":
        return False
    with runtime.store.transaction(durable=False) as sql:
        return calls.take(sql, record.id, runtime.now(), runtime.lease_end())


def _await_other_finish(caller: Caller, record: CallRecord) -> CallRecord:
    def latest() -> CallRecord:
        return calls.get(caller.runtime.store, caller.key, record.id) or record

    def has_finished() -> bool:
        return latest().status == "finished"

    run_sync(leases.wait_until(has_finished, SessionLock(caller, record.id), idempotency.WAIT_TIMEOUT, SYNC))
    return latest()


def _acquire(lock: SessionLock) -> None:
    if not lock.try_acquire():
        run_sync(leases.wait_until(None, lock, NEEDS_LOCK.timeout, SYNC))
    if not lock.held:
        raise StoreError("the session lock could not be taken: call `finish` again")


def _state_writes(call: Activation, handover: Handover) -> state.StateWrites | None:
    """Return the writes that the call still owns, and hide its own marks from its rules. It must hold the lock."""
    if handover.tentative:
        writes = state.plan_writes(call, {}, handover.due_rules(call))
        if writes:
            with call.request.caller.runtime.store.transaction(call.request.caller.key) as sql:
                state.put(sql, call.request.caller.key, writes.marks)
        return writes
    writes = handover.state_writes(call)
    call.state.assume(writes.before if writes else {})
    return writes
