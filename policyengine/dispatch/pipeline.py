"""The order of dispatch: admit, wait, invoke, finalize.

`judge` runs a tool's steps and changes nothing, so `decide` stops there. `admit` judges a call and commits its effects,
and `finalize` records how its handler ended. `dispatch` joins those two halves, and waits between attempts.
What each rule section does is in `steps/`. `admission.py` and `recording.py` call their parts outside `judge`.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import Any

from msgspec import structs

from policyengine._results import Result
from policyengine.dispatch import admission, duplicates, events, leases, outcomes, recording, transactions, waiting
from policyengine.dispatch.activation import DRY_RUN, Activation, Context, activate
from policyengine.dispatch.attempt import Attempt, Invocation
from policyengine.dispatch.effects import Effects
from policyengine.dispatch.executor import SYNC, SyncExecutor
from policyengine.dispatch.leases import HostCode, SessionLock
from policyengine.dispatch.request import Request
from policyengine.dispatch.rollback import cancel, roll_back
from policyengine.dispatch.runtime import Handler, unique_id
from policyengine.dispatch.state import NEEDS_LOCK
from policyengine.dispatch.steps import Step, approve, state, steps_of
from policyengine.dispatch.transactions import Commit
from policyengine.dispatch.types import ALLOW, Decision, Outcome
from policyengine.dispatch.verdicts import (
    FAILURES,
    Deny,
    NeedsApproval,
    Verdict,
    Wait,
    as_decision,
    fail_closed,
)
from policyengine.errors import StoreError
from policyengine.policy.model import ToolRules


def compile_steps(rules: ToolRules, resuming: bool = False) -> tuple[Step, ...]:
    """Return a tool's steps in order. Within a phase, sections run in the order of `policy.sections.SECTIONS`."""
    steps = [
        *steps_of("authorize", rules),
        approve.check_resumed if resuming else None,  # a paused call resumes at most once
        *steps_of("deduplicate", rules),  # early, so that a repeat is answered whatever has changed since
        state.require_lock if state.needs_lock(rules) else None,  # the session lock
        *steps_of("check", rules),
        *steps_of("approve", rules),  # last, so that nobody is asked about a call that cannot run
    ]
    return tuple(step for step in steps if step)


def judge(call: Activation, effects: Effects) -> Verdict | None:
    """Run the steps until one returns a verdict. None means that the call may run. An error denies it."""
    request = call.request
    caller = request.caller
    if (blocked := caller.runtime.blocked) and (reason := blocked(caller.key, caller.user, request.tool)):
        return Deny("blocked", reason)
    if request.restriction and not request.is_within_restriction():
        return Deny("restrict", f"{request.tool} is not among the tools allowed for this task.")
    steps = compile_steps(call.rules, resuming=True) if request.resumes else call.rules.derive(compile_steps)
    try:
        for step in steps:
            verdict = step(call, effects)
            if verdict is not None:
                return duplicates.recheck(call, effects, verdict) if effects else verdict  # no effects, no records
    except FAILURES as error:
        return fail_closed(error)
    return None


def decide(request: Request, context: Context = DRY_RUN) -> Decision:
    """Judge a call as a dry run."""
    call = activate(request, context)
    verdict = judge(call, Effects()) if isinstance(call, Activation) else call
    return ALLOW if verdict is None else as_decision(verdict)


async def dispatch(
    request: Request,
    handler: Handler | None,
    executor: SyncExecutor,
    hand_over: Callable[[Attempt], Outcome] | None = None,
) -> Outcome:
    """Run a call from start to end. A host that runs the tool itself takes over after admission, by `hand_over`."""
    runtime = request.caller.runtime
    request = structs.replace(request, id=unique_id())
    context = Context(SessionLock(request.caller, request.id), executor)
    attempts: list[Attempt] = []  # filled in a worker thread, which a cancellation cannot stop
    consulted: set[str] = set()  # the records that the approver has been asked about
    invoked = False
    pid = os.getpid()
    try:
        while True:
            run = handler or runtime.handlers.get(request.tool)
            can_run = run is not None or hand_over is not None
            needs_thread = executor is not SYNC and request.may_block()
            if needs_thread:
                await executor.run(lambda *args: attempts.append(admit(*args)), request, context, can_run)
            else:
                attempts.append(admit(request, context, can_run))
            attempt = attempts[-1]
            if attempt.verdict is None:
                break
            if not await wait(attempt, context, consulted):
                return outcomes.not_run(attempt.verdict, attempt.approval)
            request = attempt.next_request()
        if run and not hand_over:
            invoked = True
            invocation = await invoke(attempt, run)
    except BaseException as interruption:
        if os.getpid() == pid:  # a handler's forked child must leave the call to its parent
            await executor.clean_up(_interrupted, attempts, context, interruption if invoked else None)
        raise
    if hand_over:
        return await executor.complete(hand_over, attempt)
    if needs_thread:
        return await executor.complete(finalize, attempt, invocation)
    return finalize(attempt, invocation)


def admit(request: Request, context: Context, has_handler: bool) -> Attempt:
    """Judge a call and, if it may run, commit its effects and log the decision. Otherwise leave nothing reserved."""
    lock = context.lock
    assert lock
    attempt = Attempt(request, None, Effects(), None)
    try:
        if request.caller.runtime.closed:
            raise StoreError("the engine is closed")
        request = transactions.count_call(request)
        attempt = make_attempt(request, context)
        if attempt.call and attempt.verdict is NEEDS_LOCK and lock.try_acquire():
            context = structs.replace(context, fact_results=attempt.call.fact_results)
            attempt = make_attempt(attempt.call.repeated(), context)
        verdict = admission.apply_verdict(attempt, has_handler)
        if verdict is None:
            verdict = events.log_admission(attempt)
    except FAILURES as error:
        verdict = fail_closed(error)
    except BaseException:
        roll_back(attempt, lock)
        raise
    if verdict is None:
        return attempt
    if verdict is not NEEDS_LOCK:  # a call that waits for the lock keeps its place in the queue
        roll_back(attempt, lock)
    return structs.replace(attempt, verdict=verdict)


def make_attempt(request: Request, context: Context) -> Attempt:
    """Judge a call that is to be run or logged."""
    effects = Effects()
    call = admission.identify(request, context)
    if not isinstance(call, Activation):
        return Attempt(request, None, effects, call)
    verdict = judge(call, effects)
    if verdict is not None:
        verdict = admission.review(call, effects, verdict)
    return Attempt(call.request, call, effects, call.state_wait or verdict)  # a verdict on unreadable state is void


async def wait(attempt: Attempt, context: Context, consulted: set[str]) -> bool:
    """Wait for another call or for the approver, and return whether to try again. Logs each verdict that stands."""
    verdict, executor = attempt.verdict, context.executor
    runtime = attempt.request.caller.runtime
    if isinstance(verdict, Wait) and context.lock and await waiting.for_other_call(verdict, context.lock, executor):
        return True
    events.log_refusal(attempt)
    if isinstance(verdict, NeedsApproval) and verdict.record:
        return await waiting.for_approver(runtime, verdict.record, consulted, executor)
    return False


async def invoke(attempt: Attempt, handler: Handler) -> Invocation:
    """Call the handler, and catch what it raises."""
    call = attempt.call
    assert call
    arguments = attempt.arguments_to_run()
    value = error = None
    started = time.perf_counter()
    try:
        with HostCode(call.context.lock):
            value = await call.context.executor.invoke(handler, (), arguments)
    except Exception as raised:
        error = outcomes.explain_error(handler, arguments, raised)
    return Invocation(value, error, time.perf_counter() - started)


def finalize(attempt: Attempt, invocation: Invocation) -> Outcome:
    """Decide how an admitted call has ended, record that, release what it holds, and log the outcome."""
    call = attempt.call
    assert call
    runtime, lock = call.request.caller.runtime, call.context.lock
    result, error = Result(invocation.value), invocation.error
    committed = attempt.effects.one(Commit)
    details: dict[str, Any] = {}
    if committed or (lock and lock.held) or call.rules.reads_result:
        try:
            outcome, details = recording.record_ending(call, committed, result, error)
        except BaseException:  # such as Ctrl-C: the leases expire, and the outcome counts as unknown
            leases.abandon(runtime, call.request.id, lock)
            raise
    else:
        outcome = outcomes.ran(result, error, outcomes.ending_of(result, error))
    events.log_outcome(call, outcome, invocation.seconds, details)
    return outcome


def _interrupted(attempts: list[Attempt], context: Context, during_handler: BaseException | None) -> None:
    """Clean up after a cancellation or a shutdown. A handler's outcome is unknown, unless its thread has told us."""
    assert context.lock
    if during_handler is None:
        cancel(attempts, context.lock)
    elif work := context.executor.finished_work():
        error = work.exception()
        finalize(attempts[-1], Invocation(None if error else work.result(), error))
    else:
        finalize(attempts[-1], Invocation(error=during_handler))
