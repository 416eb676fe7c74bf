"""`deny`: calls that are refused."""

from __future__ import annotations

from policyengine.dispatch.activation import Activation
from policyengine.dispatch.effects import Effects
from policyengine.dispatch.steps import Step, applies, message_of, observe
from policyengine.dispatch.verdicts import Deny, RuleError
from policyengine.policy import sections
from policyengine.policy.model import ConstantText, ToolRules

_DEFAULT_MESSAGE = "The policy does not allow this call."
_MANY_RULES = 16  # from here on it pays to copy the names into a dict, which rules read faster than an activation


def compile_step(rules: ToolRules) -> Step | None:
    """Return the check of a tool's deny rules. A rule that matches outranks one that errs; then the first id wins."""
    observed = [rule for rule in rules.of(sections.Deny) if rule.observe]
    enforced = [(rule, rule.when, _constant_denial(rule)) for rule in rules.of(sections.Deny) if not rule.observe]
    has_many = len(enforced) >= _MANY_RULES

    def check(call: Activation, effects: Effects) -> Deny | None:
        if observed:
            observe(observed, "deny", call, effects)
        names = call.bind() if has_many else call
        failure = None
        for rule, when, denial in enforced:
            try:
                if applies(rule, call, effects) if rule.exceptions else when(names):
                    return denial or Deny(rule.name, message_of(rule, call, _DEFAULT_MESSAGE))
            except Exception as error:
                failure = failure or RuleError(rule, error).verdict
        return failure

    return check if observed or enforced else None


def _constant_denial(rule: sections.Deny) -> Deny | None:
    message = rule.message or ConstantText(_DEFAULT_MESSAGE)
    return Deny.constant(rule.name, message.text) if isinstance(message, ConstantText) else None
