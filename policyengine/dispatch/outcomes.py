"""Turns a verdict, or a handler's result or exception, into an `Outcome`."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from policyengine._results import Result
from policyengine._text import UNKNOWN_OUTCOME
from policyengine.dispatch.endings import Ending, Endings
from policyengine.dispatch.runtime import Handler
from policyengine.dispatch.steps.failures import Match
from policyengine.dispatch.transactions import Commit
from policyengine.dispatch.types import Outcome
from policyengine.dispatch.verdicts import Deny, Duplicate, NeedsApproval, Verdict
from policyengine.errors import ToolError


def not_run(verdict: Verdict, approval: str | None) -> Outcome:
    """Return the outcome of a call that was not admitted."""
    message = verdict.message
    if isinstance(verdict, NeedsApproval):
        message = f"Not run yet: this call waits for a person's approval. {message}"
    result = verdict.result if isinstance(verdict, Duplicate) else None
    errored = isinstance(verdict, Deny) and verdict.errored
    return Outcome(verdict.status, result, verdict.rule, message, approval, errored=errored)


def ending_of(result: Result, error: BaseException | None) -> Ending:
    """Return how a handler says that its call ended. Only `ToolError` proves that nothing happened."""
    if error is None:
        return "unknown" if result.is_error else "succeeded"
    return "nothing happened" if isinstance(error, ToolError) else "unknown"


def classify(
    result: Result, error: BaseException | None, failures: Mapping[str, Match], committed: Commit | None
) -> Endings:
    """Decide how a call has ended in each layer, given the `failures` rules that matched."""
    # A retry's failure says nothing of the first attempt.
    definite: Ending = "unknown" if committed and committed.retried else "nothing happened"
    usual = ending_of(result, error)
    by_layer: dict[str, Ending] = {layer: "unknown" if match.errored else definite for layer, match in failures.items()}
    unreadable = [layer for layer, match in failures.items() if match.errored]
    return Endings(definite if usual == "nothing happened" else usual, by_layer, unreadable)


def ran(
    result: Result,
    error: BaseException | None,
    ending: Ending,
    failure: Match | None = None,
    committed: Commit | None = None,
) -> Outcome:
    """Return the outcome of a call that ran, given the policy's own ending and `failures` rule."""
    approval = committed.approval.id if committed and committed.approval else None
    if ending == "succeeded":
        return Outcome("ok", result.value, None, "", approval, _converted=result)

    if isinstance(error, ToolError):
        message = str(error) or "The tool failed."
    elif error is not None:
        message = f"The tool raised {type(error).__name__}."
    else:
        message = "The tool failed." if failure and not failure.errored else ""
    rule = failure.rule if failure else None
    key_rule = committed.key_rule if committed else None
    was_interrupted = not isinstance(error, Exception | None)
    if ending == "unknown" and (key_rule or failure or was_interrupted):
        rule = rule or key_rule
        return Outcome(
            "unknown", result.value, rule, f"{message} {UNKNOWN_OUTCOME}".strip(), approval, error, _converted=result
        )
    message = message or "The tool reported an error."
    return Outcome("failed", result.value, rule, message, approval, error, _converted=result)


def explain_error(handler: Handler, arguments: dict[str, Any], error: Exception) -> Exception:
    """Return a `ToolError` if the handler could not take its arguments and so never began, or else `error`."""
    if not isinstance(error, TypeError):
        return error
    try:
        signature = inspect.signature(handler, follow_wrapped=False)
    except (TypeError, ValueError):
        return error
    try:
        signature.bind(**arguments)
    except TypeError as mismatch:
        return ToolError(f"The host's handler does not fit this call, so nothing was run: {mismatch}.")
    return error
