"""The life of a call: admit it, waiting where need be; run the handler; record what happened."""

from __future__ import annotations

import inspect
import time
from contextlib import suppress
from typing import Any

from policyengine._json import copies
from policyengine.audit import masked
from policyengine.dispatch import approvals, idempotency, leases, transactions
from policyengine.dispatch.call import Call
from policyengine.dispatch.caller import unique_id
from policyengine.dispatch.decision import busy, judge, loggable, unavailable
from policyengine.dispatch.executor import SYNC, AsyncExecutor
from policyengine.dispatch.finalize import conclude
from policyengine.dispatch.queue import Approvals, consult
from policyengine.dispatch.types import ALLOW, Decision, Errored, Outcome
from policyengine.errors import PolicyEngineError, StoreError, ToolError
from policyengine.policy.sections import Approve, Capture, Failure, Idempotency, Limit
from policyengine.store import sessions

_STORED_NAMES = frozenset({"state", "session.request", "session.*"})


async def dispatch(call: Call) -> Outcome:
    call.id = unique_id()
    started = False
    try:
        while True:
            io = SYNC if type(call.io) is AsyncExecutor and not _may_block(call) else call.io
            decision = await io.run(_admit, call)
            if decision is ALLOW:
                break
            if not await _wait(call, decision):
                return _refused(call, decision)
            call = call.again()
        started = True
        result, error = await _invoke(call)
    except BaseException as interruption:
        await call.io.clean_up(_interrupted, call, started, interruption)
        raise
    return await io.complete(conclude, call, result, error)


async def ask(call: Call) -> str | None:
    """Put the question that the call would put, and run nothing. Gives the record's id while it waits."""
    if call.name not in call.policy.tools or not call.policy.rules[call.name].of(Approve):
        return None
    decision = await call.io.run(judge, call)
    if decision.effect != "approve":
        return None
    call.id, call.status = unique_id(), "pending"
    try:
        call.approval = record = call.approval or await call.io.run(approvals.ask, call, decision.message)
    except PolicyEngineError:
        return None  # the call itself is then denied, with the cause
    return None if await _wait(call, decision) else record.id


def _may_block(call: Call) -> bool:
    """Whether the call can reach the store or a fact function. If not, a thread would only slow it down."""
    if call.resumes or call.policy.counts_calls:
        return True
    if call.name not in call.policy.tools:
        return False
    rules = call.policy.rules[call.name]
    stored = rules.has(Idempotency, Limit, Approve, Capture) or _STORED_NAMES & rules.reads
    return bool(stored) or (call.caller.has_functions and "facts" in rules.reads)


def in_order(call: Call) -> bool:
    """Whether the call's place in a batch can matter to the policy."""
    if call.name not in call.policy.tools:
        return call.policy.counts_calls
    rules = call.policy.rules[call.name]
    return bool(rules.of(Capture)) or "state" in rules.reads or call.policy.counts_calls


def _admit(call: Call) -> Decision:
    """Judge the call and, if it may run, commit and log. Otherwise leave nothing held."""
    runtime = call.caller.runtime
    try:
        if call.seq is None and call.policy.counts_calls:
            _count(call)
        decision = busy(call, judge(call))
        if decision is ALLOW:
            call.handler = call.handler or runtime.handlers.get(call.name)
            decision = transactions.commit(call) if call.handler else _no_handler(call)
        elif decision.effect == "approve":
            call.approval, call.status = call.approval or approvals.ask(call, decision.message), "pending"
    except (PolicyEngineError, ValueError) as error:
        decision, call.status, call.ready = unavailable(error), "denied", None
    if decision is ALLOW:
        try:
            runtime.audit.write("decision", call.policy.digest, _decision_fields(call, decision))
            return ALLOW
        except StoreError as error:
            decision = unavailable(error, "audit")
    elif "args" in call and not call.ready:
        loggable(call)
    transactions.settle(call, "never ran")
    return decision


def _count(call: Call) -> None:
    call.current_request()
    with call.caller.runtime.store.transaction() as sql:
        call.seq = sessions.count_call(sql, call.caller.key)


def _no_handler(call: Call) -> Decision:
    call.status = "failed"
    return Decision("deny", "unknown_tool", f"The host has no handler for {call.name}, so it was not run.")


async def _wait(call: Call, decision: Decision) -> bool:
    """Wait for whatever holds the call up, and say whether to start again. Logs each decision that stands."""
    runtime = call.caller.runtime
    if call.ready and await _poll(call):
        return True
    if runtime.audit.enabled:
        runtime.audit.note("decision", call.policy.digest, _decision_fields(call, decision))
    if decision.effect != "approve" or not (runtime.approver and call.approval):
        return False
    call.resumes = call.approval
    return await consult(Approvals(runtime), call.approval.id, runtime.approver, call.io)


async def _poll(call: Call) -> bool:
    deadline, pause = time.monotonic() + call.patience, 0.001
    with suppress(PolicyEngineError):  # starting again reports it
        while call.ready and not await call.io.run(call.ready):
            if time.monotonic() > deadline:
                return False
            await call.io.sleep(pause)
            pause = min(pause * 1.5, 0.05)
    return True


def _refused(call: Call, decision: Decision) -> Outcome:
    message, record = decision.message, call.approval or call.resumes
    if decision.effect == "approve":
        message = f"Not run yet: this call waits for a person's approval. {message}"
    errored = isinstance(decision, Errored)
    return Outcome(call.status, call.result, decision.rule, message, record and record.id, errored=errored)


async def _invoke(call: Call) -> tuple[Any, Exception | None]:
    assert call.handler is not None and call.sent is not None
    # What is recorded afterwards must describe the call that was judged, whatever the handler does to its arguments.
    arguments = copies(call.sent)[0] if call.committed or call.rules.of(Failure) else call.sent
    if call.rules.tool.hidden:
        arguments = arguments | idempotency.injected(call)
    try:
        with leases.lent(call):
            return await call.io.invoke(call.handler, **arguments), None
    except TypeError as error:
        return None, _unless_started(call.handler, arguments, error)
    except Exception as error:
        return None, error


def _unless_started(handler: Any, arguments: dict[str, Any], error: TypeError) -> Exception:
    """A handler that cannot take its arguments never began, so that is a definite failure."""
    try:
        signature = inspect.signature(handler, follow_wrapped=False)
    except (TypeError, ValueError):
        return error
    try:
        signature.bind(**arguments)
    except TypeError as mismatch:
        return ToolError(f"The host's handler does not fit this call, so nothing was run: {mismatch}.")
    return error


def _interrupted(call: Call, started: bool, cause: BaseException) -> None:
    """The host cancelled the call, or is shutting down."""
    if started:
        conclude(call, None, cause)
        return
    transactions.settle(call, "never ran")
    if (row := call.approval or call.resumes) and row.body["call"] == call.id:
        with suppress(PolicyEngineError):
            Approvals(call.caller.runtime).withdraw(row.id)


def _decision_fields(call: Call, decision: Decision) -> dict[str, Any]:
    fields = call.fields()
    fields["effect"], fields["scopes"] = decision.effect, call.caller.names["scopes"]
    if decision is not ALLOW:
        fields["status"], fields["rule"] = call.status, decision.rule
    if record := call.approval or call.resumes:
        fields["approval"] = record.id
    if call.observed:
        fields["observed"] = call.observed
    if call.sent is not None and (call.logged is None or call.logged or not call.sent):
        logged = {name: value for name, value in call.sent.items() if call.logged is None or name in call.logged}
        fields["args"] = masked(logged)
        fields["all_args"] = fields["args"] == call.sent
    return fields
