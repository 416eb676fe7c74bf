"""After the handler: what its result or exception proves, recorded and logged."""

from __future__ import annotations

from typing import Any

from policyengine import _results
from policyengine.dispatch import transactions
from policyengine.dispatch.call import Call
from policyengine.dispatch.types import Outcome
from policyengine.errors import ToolError
from policyengine.policy.sections import Capture, Failure

_UNKNOWN = "The call may or may not have taken effect. Do not assume either: tell the user."


def conclude(call: Call, result: Any, error: BaseException | None) -> Outcome:
    try:
        return _conclude(call, result, error)
    except BaseException:  # such as Ctrl-C: let the leases lapse, so that the outcome counts as unknown
        call.caller.runtime.background.drop(call.id)
        raise


def _conclude(call: Call, result: Any, error: BaseException | None) -> Outcome:
    # Converted once, since an iterator inside it can be read only once.
    value = _results.jsonable(result) if call.committed or call.rules.of(Failure) else result
    ending, outcome = _classify(call, result, value, error)
    outcome._json = value
    details: dict[str, Any] = {}
    if ending == "succeeded" and call.state is not None and (failed := call.state.capture()):
        details["failed_captures"] = failed
    if call.committed or call.turn:
        outcome.recorded = transactions.settle(call, ending, value)
        outcome.approval = call.approval and call.approval.id
    audit = call.caller.runtime.audit
    if audit.enabled:
        fields = call.fields()
        fields["status"] = outcome.status
        if outcome.rule:
            fields["rule"] = outcome.rule
        if error is not None:
            fields["error"] = type(error).__name__
        if not outcome.recorded:
            fields["recorded"] = False
        audit.note("outcome", call.policy.digest, fields | details if details else fields)
    return outcome


def _classify(call: Call, result: Any, value: Any, error: BaseException | None) -> tuple[transactions.Ending, Outcome]:
    """Only `ToolError` and a `failures` rule prove that nothing happened."""
    errored = _results.errored(result)
    keyed = call.claim.rule if call.claim else None
    failure = Outcome("failed", message=str(error) or "The tool failed.") if isinstance(error, ToolError) else None
    if error is None and (call.rules.has(Failure, Capture)):
        call["result"], call["call"]["errored"] = _results.for_rules(value), errored
        failure = _failure(call, result)
    if failure and failure.status == "failed" and not (call.claim and call.claim.retries):
        failure.error = error  # a retry's failure says nothing of the first attempt, so that case goes on below
        return "nothing happened", failure
    if error is None and not (failure or errored):
        return "succeeded", Outcome("ok", result)
    cause = failure.message if failure else "" if error is None else f"The tool raised {type(error).__name__}."
    if keyed or failure or not isinstance(error, Exception | None):
        rule = (failure and failure.rule) or (keyed and keyed.name) or None
        return "unknown", Outcome("unknown", result, rule, f"{cause} {_UNKNOWN}".strip(), error=error)
    return "unknown", Outcome("failed", result, None, cause or "The tool reported an error.", error=error)


def _failure(call: Call, result: Any) -> Outcome | None:
    unsure = None
    for rule in call.rules.of(Failure):
        try:
            if rule.when(call):
                return Outcome("failed", result, rule.name, "The tool failed.")
        except Exception:
            unsure = unsure or Outcome("unknown", result, rule.name)
    return unsure
