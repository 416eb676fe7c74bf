"""`audit`: which argument values the log may hold."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, NamedTuple

from policyengine.dispatch.activation import Activation
from policyengine.dispatch.effects import Effects
from policyengine.dispatch.steps import Step
from policyengine.dispatch.verdicts import RuleError
from policyengine.policy.model import ToolRules
from policyengine.policy.sections import Audit


class LoggedArguments(NamedTuple):
    """The arguments that the decision's event includes, before masking."""

    values: dict[str, Any]


def compile_step(rules: ToolRules) -> Step | None:
    """Return the step that selects the arguments to log."""
    return select_arguments if rules.has(Audit) else None


def select_arguments(call: Activation, effects: Effects) -> None:
    """Note the arguments that the matching rules name. Raises `RuleError`."""
    named = [rule.args for rule in call.rules.of(Audit) if call.evaluate(rule, rule.when)]
    if named:
        logged = {name for name in call.sent if any(names is None or name in names for names in named)}
        effects.append(LoggedArguments({name: value for name, value in call.sent.items() if name in logged}))


def select_for_refusal(call: Activation, effects: Effects) -> None:
    """Select the arguments of a call that was stopped before this step. A rule that errs logs none."""
    if not effects.one(LoggedArguments):
        with suppress(RuleError):
            select_arguments(call, effects)
