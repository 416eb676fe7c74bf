"""What admission does around the steps: it recognizes a repeated call, reviews a refusal and acts on the verdict."""

from __future__ import annotations

from policyengine.dispatch import approvals, duplicates, leases, transactions, waiting
from policyengine.dispatch.activation import Activation, Context, activate
from policyengine.dispatch.attempt import Attempt
from policyengine.dispatch.effects import Effects
from policyengine.dispatch.request import Request
from policyengine.dispatch.steps import approve, audit, labels, results
from policyengine.dispatch.transactions import Commit
from policyengine.dispatch.verdicts import Deny, Duplicate, NeedsApproval, Verdict, Wait


def identify(request: Request, context: Context) -> Activation | Deny:
    """Activate a call. If an earlier one with the same ticket left a record, this call resumes that one."""
    call = activate(request, context)
    if request.ticket and isinstance(call, Activation) and (resumption := approve.resolve_ticket(call)):
        return activate(resumption, context)
    return call


def review(call: Activation, effects: Effects, verdict: Verdict) -> Verdict:
    """Evaluate the later rules that bear on a stopped call: what the log may hold, and what the model may read."""
    if isinstance(verdict, Wait):
        return verdict
    audit.select_for_refusal(call, effects)
    if isinstance(verdict, Deny) and verdict.errored:
        return results.filter_error(call, verdict)
    return duplicates.guard(call, effects, verdict) if isinstance(verdict, Duplicate) else verdict


def apply_verdict(attempt: Attempt, has_handler: bool) -> Verdict | None:
    """Make the writes that the verdict calls for, and return the verdict that then stands."""
    call, effects, verdict = attempt.call, attempt.effects, attempt.verdict
    if call is None:
        return verdict
    if verdict is None:
        if not has_handler:
            return _no_handler(call)
        lock = call.context.lock
        if effects or (lock and lock.held):  # otherwise there is nothing to write or to check again
            verdict = _commit(call, effects)
    if isinstance(verdict, NeedsApproval):
        can_run = has_handler or waiting.may_gain_handler(call.request.caller.runtime)
        return approvals.ask(call, verdict) if can_run else _no_handler(call)
    if isinstance(verdict, Duplicate):
        return duplicates.answer(call, effects, verdict)
    return verdict


def _commit(call: Activation, effects: Effects) -> Verdict | None:
    verdict = transactions.commit(call, effects)
    if verdict is None:
        labels.mark(call, effects)
        if (committed := effects.one(Commit)) and committed.key:
            leases.hold_key(call.request.caller.runtime, committed.key)
    return verdict


def _no_handler(call: Activation) -> Deny:
    return Deny("unknown_tool", f"The host has no handler for {call.request.tool}, so it was not run.", status="failed")
