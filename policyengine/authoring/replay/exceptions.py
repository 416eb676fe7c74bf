"""Detects decisions that depend on an exception which the record cannot evaluate.

Dispatch ignores an exception whose `when` fails, so such a decision would otherwise look certain.
"""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from policyengine.authoring.replay.holes import Holes
from policyengine.dispatch.activation import Activation, Names
from policyengine.dispatch.effects import Effects
from policyengine.dispatch.steps import applies
from policyengine.dispatch.types import Decision
from policyengine.policy.model import RuleException
from policyengine.policy.sections import Observable


def may_be_excepted(call: Activation, decision: Decision, holes: Holes) -> bool:
    """Return whether such an exception could change the decision, or what the call counts against its limits."""
    rules = [rule for section in call.rules.sections.values() for rule in section if isinstance(rule, Observable)]
    if decision.effect in ("deny", "duplicate"):
        rules = [rule for rule in rules if rule.name == decision.rule]
    return any(
        holes.prevents(call, partial(_is_active, exception))
        for rule in rules
        if rule.exceptions and not rule.observe and _may_apply(call, rule)
        for exception in rule.exceptions
    )


def _may_apply(call: Activation, rule: Observable) -> bool:
    with suppress(Exception):
        return applies(rule, call, Effects())
    return True


def _is_active(exception: RuleException, names: Names) -> bool:
    return exception.when(names) and names["now"] < exception.until
