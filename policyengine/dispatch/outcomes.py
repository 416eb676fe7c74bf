"""Turns a verdict, or a handler's result or exception, into an `Outcome`."""

from __future__ import annotations

import inspect
from typing import Any

from policyengine._results import Result
from policyengine.dispatch.runtime import Handler
from policyengine.dispatch.steps.failures import Match
from policyengine.dispatch.transactions import Commit
from policyengine.dispatch.types import Ending, Outcome, Status
from policyengine.dispatch.verdicts import Deny, Duplicate, NeedsApproval, Verdict
from policyengine.errors import ToolError

_UNKNOWN = "The call may or may not have taken effect. Do not assume either: tell the user."


def not_run(verdict: Verdict, approval: str | None) -> Outcome:
    """Return the outcome of a call that was not admitted."""
    message = verdict.message
    if isinstance(verdict, NeedsApproval):
        message = f"Not run yet: this call waits for a person's approval. {message}"
    result = verdict.result if isinstance(verdict, Duplicate) else None
    errored = isinstance(verdict, Deny) and verdict.errored
    return Outcome(verdict.status, result, verdict.rule, message, approval, errored=errored)


def classify(
    result: Result, error: BaseException | None, failure: Match | None, committed: Commit | None
) -> tuple[Ending, Outcome]:
    """Decide how a call that ran has ended. Only `ToolError` and a `failures` rule prove that nothing happened."""
    approval = committed.approval.id if committed and committed.approval else None

    def outcome(status: Status, rule: str | None = None, message: str = "") -> Outcome:
        return Outcome(status, result.value, rule, message, approval, error, _converted=result)

    if error is None and failure is None and not result.is_error:
        return "succeeded", outcome("ok")

    rule = failure.rule if failure else None
    is_definite = isinstance(error, ToolError) or (failure is not None and not failure.errored)
    if is_definite:
        cause = ("" if error is None else str(error)) or "The tool failed."
    else:
        cause = "" if error is None else f"The tool raised {type(error).__name__}."
    if is_definite and not (committed and committed.retry):  # a retry's failure says nothing of the first attempt
        return "nothing happened", outcome("failed", rule, cause)

    key_rule = committed.claim.rule if committed and committed.claim else None
    was_interrupted = not isinstance(error, Exception | None)
    if key_rule or failure or was_interrupted:
        return "unknown", outcome(
            "unknown", rule or (key_rule.name if key_rule else None), f"{cause} {_UNKNOWN}".strip()
        )
    return "unknown", outcome("failed", None, cause or "The tool reported an error.")


def explain_type_error(handler: Handler, arguments: dict[str, Any], error: TypeError) -> Exception:
    """Return a `ToolError` if the handler could not take its arguments and so never began, or else `error`."""
    try:
        signature = inspect.signature(handler, follow_wrapped=False)
    except (TypeError, ValueError):
        return error
    try:
        signature.bind(**arguments)
    except TypeError as mismatch:
        return ToolError(f"The host's handler does not fit this call, so nothing was run: {mismatch}.")
    return error
