"""`failures`: results that mean that the call failed and nothing happened."""

from __future__ import annotations

from typing import NamedTuple

from policyengine._results import Result
from policyengine.dispatch.activation import Activation
from policyengine.dispatch.steps.state import StateWrites
from policyengine.policy.model import ToolRules
from policyengine.policy.sections import Failure


class Match(NamedTuple):
    """A rule that matched the result, or that could not be evaluated."""

    rule: str
    errored: bool


def apply_to(rules: ToolRules) -> bool:
    """Return whether any rule looks at this tool's results."""
    return Failure in rules.sections


def match(call: Activation, result: Result, writes: StateWrites | None) -> Match | None:
    """Return the first rule that matches the result, or else the first that errs."""
    if not apply_to(call.rules):
        return None
    names = call.with_result(result, call.state.overlaid(writes.attempts if writes else {}))
    errored = None
    for rule in call.rules.of(Failure):
        try:
            if rule.when(names):
                return Match(rule.name, errored=False)
        except Exception:
            errored = errored or Match(rule.name, errored=True)
    return errored
