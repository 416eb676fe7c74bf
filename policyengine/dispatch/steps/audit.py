"""`audit`: which arguments and facts the log may hold."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, NamedTuple

from policyengine.dispatch.activation import Activation
from policyengine.dispatch.effects import Effects
from policyengine.dispatch.steps import Step
from policyengine.dispatch.verdicts import RuleError
from policyengine.policy.model import ToolRules
from policyengine.policy.sections import Audit


class Logged(NamedTuple):
    """What the decision's event includes, before masking."""

    args: dict[str, Any]
    facts: list[str]


def compile_step(rules: ToolRules) -> Step | None:
    """Return the step that selects the arguments to log."""
    return select if rules.has(Audit) else None


def select(call: Activation, effects: Effects) -> None:
    """Note the arguments and facts that the matching rules name. Raises `RuleError`."""
    rules = [rule for rule in call.rules.of(Audit) if call.evaluate(rule, rule.when)]
    if rules:
        named = {name for name in call.sent if any(rule.args is None or name in rule.args for rule in rules)}
        args = {name: value for name, value in call.sent.items() if name in named}
        effects.append(Logged(args, sorted({name for rule in rules for name in rule.facts})))


def select_for_refusal(call: Activation, effects: Effects) -> None:
    """Select the arguments of a call that was stopped before this step. A rule that errs logs none."""
    if Audit in call.rules.sections and not effects.one(Logged):
        with suppress(RuleError):
            select(call, effects)
