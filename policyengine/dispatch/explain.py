"""Each rule's own verdict on one call, including the rules that the decision did not need."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from policyengine.dispatch.activation import Activation, Context, activate, resolve
from policyengine.dispatch.effects import Effects, Excepted
from policyengine.dispatch.pipeline import judge
from policyengine.dispatch.request import Request
from policyengine.dispatch.sources import Lookup
from policyengine.dispatch.steps import STEP_PHASES, applies, message_of
from policyengine.dispatch.steps.limits import Charge
from policyengine.dispatch.types import Decision
from policyengine.dispatch.verdicts import Deny, RuleError, as_decision
from policyengine.policy.model import Rule
from policyengine.policy.sections import SECTIONS, Audit, Capture, Observable, Scope


@dataclass(frozen=True)
class RuleVerdict:
    """Whether one rule matches a call."""

    rule: str
    result: Literal["matches", "does not match", "excepted", "error"]
    detail: str = ""
    description: str | None = None
    excepted: str | None = None  # the exception that switches the rule off for this call


@dataclass(frozen=True)
class Explanation:
    """A decision, and how each rule that covers the tool judges the call."""

    decision: Decision
    verdicts: list[RuleVerdict]  # empty if the arguments were refused


def explain(request: Request, assume: Mapping[str, Any]) -> Explanation:
    """Judge a call as a dry run, then evaluate each rule that does not need the result."""
    call = activate(request, Context(resolver=partial(_assuming, assume)))
    if isinstance(call, Deny):
        return Explanation(as_decision(call), [])
    effects = Effects()
    decision = as_decision(judge(call, effects))
    sections = [section for section in SECTIONS.values() if section.phase in STEP_PHASES]
    # In the order of dispatch, except that the sections that can stop a call come before those that only record.
    sections.sort(key=lambda section: (section.rule in (Capture, Audit), STEP_PHASES.index(section.phase)))
    rules = [rule for section in sections for rule in call.rules.of(section.rule)]
    early = [rule for rule in rules if not (isinstance(rule, Capture) and rule.late_when)]
    return Explanation(decision, [_described(call, rule, _verdict(call, effects, rule)) for rule in early])


def _assuming(assume: Mapping[str, Any], call: Activation, name: str) -> Any:
    if name not in assume:
        return resolve(call, name)
    match name.rpartition("/")[2]:
        case "session" | "call":
            return {**resolve(call, name), **assume[name]}
        case "sources":
            sets = resolve(call, name)
            sets.update({source: partial(_also, values, sets[source]) for source, values in assume[name].items()})
            return sets
    return assume[name]


def _also(assumed: Iterable[str], lookup: Lookup, values: set[str]) -> set[str]:
    return lookup(values) | values.intersection(assumed)


def _described(call: Activation, rule: Rule, verdict: RuleVerdict) -> RuleVerdict:
    effects = Effects()
    if isinstance(rule, Observable) and rule.exceptions:
        with suppress(Exception):
            applies(rule, call, effects)
    if excepted := effects.one(Excepted):
        verdict = replace(verdict, result="excepted", excepted=excepted.name)
    return replace(verdict, description=rule.description)


def _verdict(call: Activation, effects: Effects, rule: Rule) -> RuleVerdict:
    try:
        if not call.evaluate(rule, rule.when):
            return RuleVerdict(rule.name, "does not match")
        return RuleVerdict(rule.name, "matches", _detail(call, effects, rule))
    except RuleError as error:
        return RuleVerdict(rule.name, "error", error.verdict.message)


def _detail(call: Activation, effects: Effects, rule: Rule) -> str:
    if isinstance(rule, Scope):
        held = call.request.caller.scopes
        if not call.evaluate(rule, partial(rule.is_held, held)):
            return "not held"
        return "held" if rule.id in held else "granted"
    if not isinstance(rule, Observable):
        return ""
    summaries = [charge.summary for charge in effects.all(Charge) if charge.rule is rule]
    detail = summaries[0] if summaries else message_of(rule, call, "")
    return f"{detail} (observed only)".strip() if rule.observe else detail
