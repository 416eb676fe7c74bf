"""Logs the audit events of a call: its decision and its outcome."""

from __future__ import annotations

from typing import Any

from policyengine.dispatch.activation import Activation
from policyengine.dispatch.attempt import Attempt
from policyengine.dispatch.effects import Effects, Excepted, Observation
from policyengine.dispatch.remembered import Remembered
from policyengine.dispatch.request import Request
from policyengine.dispatch.steps.audit import Logged
from policyengine.dispatch.steps.labels import marked_by
from policyengine.dispatch.steps.results import Filtered
from policyengine.dispatch.types import Outcome
from policyengine.dispatch.verdicts import Deny, Duplicate, Verdict, fail_closed
from policyengine.errors import StoreError
from policyengine.filtering.masking import masked


def log_admission(attempt: Attempt) -> Deny | None:
    """Log the decision to run a call. If that fails, the call is denied."""
    request = attempt.request
    audit = request.caller.runtime.audit
    if audit.enabled:
        try:
            audit.write("decision", request.policy.digest, _decision(attempt))
        except StoreError as error:
            return fail_closed(error, "audit")
    return None


def log_refusal(attempt: Attempt) -> None:
    """Log the decision not to run a call, or not yet."""
    request = attempt.request
    audit = request.caller.runtime.audit
    if audit.enabled:
        audit.note("decision", request.policy.digest, _decision(attempt))


def log_outcome(call: Activation, outcome: Outcome, seconds: float | None, details: dict[str, Any]) -> None:
    """Log how a call that ran has ended."""
    request = call.request
    audit = request.caller.runtime.audit
    if not audit.enabled:
        return
    fields = _about(request, call)
    fields["status"] = outcome.status
    if seconds is not None:
        fields["duration_ms"] = round(seconds * 1e6) / 1000
    if outcome.rule:
        fields["rule"] = outcome.rule
    if outcome.error is not None:
        fields["error"] = type(outcome.error).__name__
    if not outcome.recorded:
        fields["recorded"] = False
    fields |= details
    audit.note("outcome", request.policy.digest, fields)


def _decision(attempt: Attempt) -> dict[str, Any]:
    call, verdict = attempt.call, attempt.verdict
    fields = _about(attempt.request, call)
    fields["effect"] = verdict.effect if verdict else "allow"
    fields["scopes"] = attempt.request.caller.fields["scopes"]
    if verdict:
        fields["status"] = verdict.status
        fields["rule"] = verdict.rule
        if isinstance(verdict, Deny) and verdict.errored:
            fields["errored"] = True
    if approval := attempt.approval:
        fields["approval"] = approval
    if call is not None and not call.sent:
        fields["args"] = {}
        fields["all_args"] = True
    if call is not None and attempt.effects:
        fields |= _effect_fields(call, attempt.effects, verdict)
    return fields


def _effect_fields(call: Activation, effects: Effects, verdict: Verdict | None) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if excepted := effects.all(Excepted):
        fields["excepted"] = sorted({exception.name for exception in excepted})
    if remembered := effects.all(Remembered):
        fields["remembered"] = {one.rule: one.approval for one in remembered}
    if observed := effects.all(Observation):
        fields["observed"] = [observation._asdict() for observation in dict.fromkeys(observed)]
    if (verdict is None or isinstance(verdict, Duplicate)) and (labels := marked_by(effects)):
        fields["labels"] = labels
    if filtered := effects.one(Filtered):
        fields |= filtered.event_fields()
    if logged := effects.one(Logged):
        fields |= _logged_fields(call, logged)
    return fields


def _logged_fields(call: Activation, logged: Logged) -> dict[str, Any]:
    caller = call.request.caller
    args = masked(logged.args)
    fields = {"args": args, "all_args": args == call.sent}
    if logged.facts:
        fields["facts"] = masked(caller.supplied_facts(logged.facts, call.fact_results))
    if unset := [name for name in logged.facts if not caller.supplies(name)]:
        fields["unset_facts"] = unset
    return fields


def _about(request: Request, call: Activation | None) -> dict[str, Any]:
    caller = request.caller
    user_request = request.user_request if call is None else call.known_request
    return {
        "session": caller.id,
        "user": caller.user,
        "request": user_request or caller.fields["request"],
        "tool": request.tool,
        "call": request.id,
    }
