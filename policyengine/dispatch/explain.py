"""Each rule's own verdict on one call, including the rules that the decision did not need."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from policyengine.dispatch.call import Call, RuleError
from policyengine.dispatch.decision import judge
from policyengine.dispatch.types import Decision
from policyengine.policy.model import Rule
from policyengine.policy.sections import Approve, Audit, Capture, Deny, Idempotency, Limit, Observable, Scope


@dataclass(frozen=True)
class Verdict:
    rule: str
    result: Literal["matches", "does not match", "error"]
    detail: str = ""


@dataclass(frozen=True)
class Explanation:
    decision: Decision
    verdicts: list[Verdict]  # in the order of dispatch; empty if the arguments were refused


def explain(call: Call) -> Explanation:
    decision = judge(call)
    if "args" not in call:
        return Explanation(decision, [])
    it = call.rules
    early = [rule for rule in it.of(Capture) if not rule.late_when]
    rules = (*it.of(Scope), *it.of(Idempotency), *it.of(Deny), *it.of(Limit), *it.of(Approve), *early, *it.of(Audit))
    return Explanation(decision, [_verdict(call, rule) for rule in rules])


def _verdict(call: Call, rule: Rule) -> Verdict:
    try:
        if not call.value(rule, rule.when):
            return Verdict(rule.name, "does not match")
        return Verdict(rule.name, "matches", _detail(call, rule))
    except RuleError as error:
        return Verdict(rule.name, "error", error.decision.message)


def _detail(call: Call, rule: Rule) -> str:
    if isinstance(rule, Scope):
        if rule.id in call.caller.scopes:
            return "held"
        return "granted" if rule.granted and call.value(rule, rule.granted) else "not held"
    if not isinstance(rule, Observable):
        return ""
    detail = next((charge.summary for charge in call.charges if charge.rule is rule), None) or call.explain(rule, "")
    return f"{detail} (observed only)".strip() if rule.observe else detail
