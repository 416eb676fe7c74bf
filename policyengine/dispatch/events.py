"""The audit events of a call: its decision and its outcome."""

from __future__ import annotations

from typing import Any

from policyengine.audit import masked
from policyengine.dispatch.activation import Activation
from policyengine.dispatch.attempt import Attempt
from policyengine.dispatch.effects import Excepted, Observation
from policyengine.dispatch.request import Request
from policyengine.dispatch.steps.audit import Logged
from policyengine.dispatch.steps.labels import marked_by
from policyengine.dispatch.steps.results import Filtered
from policyengine.dispatch.types import Outcome
from policyengine.dispatch.verdicts import Deny, Duplicate


def decision(attempt: Attempt) -> dict[str, Any]:
    """Return the fields of a `decision` event."""
    request, call, effects, verdict = attempt.request, attempt.call, attempt.effects, attempt.verdict
    fields = _about(request, call)
    fields["effect"] = verdict.effect if verdict else "allow"
    fields["scopes"] = request.caller.fields["scopes"]
    if verdict:
        fields["status"] = verdict.status
        fields["rule"] = verdict.rule
    if isinstance(verdict, Deny) and verdict.errored:
        fields["errored"] = True
    if excepted := effects.all(Excepted):
        fields["excepted"] = sorted({exception.name for exception in excepted})
    if effects and (verdict is None or isinstance(verdict, Duplicate)):
        if labels := marked_by(effects):
            fields["labels"] = labels
        if filtered := effects.one(Filtered):
            fields |= filtered.event_fields()
    if approval := attempt.approval:
        fields["approval"] = approval
    if observed := effects.all(Observation):
        fields["observed"] = [observation._asdict() for observation in dict.fromkeys(observed)]
    logged = effects.one(Logged)
    if call is not None and (logged or not call.sent):
        fields["args"] = masked(logged.args) if logged else {}
        fields["all_args"] = fields["args"] == call.sent
    if call is not None and logged and logged.facts:
        fields["facts"] = masked(request.caller.supplied_facts(logged.facts, call.fact_results))
        if unset := [name for name in logged.facts if not request.caller.supplies(name)]:
            fields["unset_facts"] = unset
    return fields


def outcome(call: Activation, outcome: Outcome, failed_captures: list[str], seconds: float | None) -> dict[str, Any]:
    """Return the fields of an `outcome` event."""
    fields = _about(call.request, call)
    fields["status"] = outcome.status
    if seconds is not None:
        fields["duration_ms"] = round(seconds * 1000, 3)
    if outcome.rule:
        fields["rule"] = outcome.rule
    if outcome.error is not None:
        fields["error"] = type(outcome.error).__name__
    if not outcome.recorded:
        fields["recorded"] = False
    if failed_captures:
        fields["failed_captures"] = failed_captures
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
