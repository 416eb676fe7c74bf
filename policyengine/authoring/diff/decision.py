"""What a policy decides, for every call to one tool at once. This mirrors the steps in `dispatch/steps/`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

from policyengine import cel
from policyengine.authoring.diff import functions
from policyengine.authoring.diff.containers import constant, contains, equal, is_readable_whole
from policyengine.authoring.diff.inputs import unknown
from policyengine.authoring.diff.names import Call
from policyengine.authoring.diff.rules import CheckedRule
from policyengine.authoring.diff.terms import BOOL, Formula, all_of, any_of, negate
from policyengine.authoring.diff.translate import Translator
from policyengine.authoring.diff.values import CONTAINERS, Value, boolean, integer
from policyengine.catalog import Tool
from policyengine.cel.times import nanos
from policyengine.policy import Policy
from policyengine.policy.checked import CheckedDocument
from policyengine.policy.expression import Expression
from policyengine.policy.respelling import respell_comparisons
from policyengine.policy.sections import SECTIONS, Capture

# How deep a `key` or `per` is searched for an empty part.
_MAX_KEY_DEPTH = 2


@dataclass
class Decision:
    """When each thing happens to a call that repeats no earlier one."""

    denied: Formula = False  # by `scopes`, `deny`, or an error in those or in `approve` or `audit`
    stopped: Formula = False  # by another section, whatever the store holds
    may_be_stopped: dict[str, Formula] = field(default_factory=dict)  # by rule, depending on the store or a fact
    asks: dict[str, Formula] = field(default_factory=dict)  # by `approve` rule
    errs: Formula = False  # some condition cannot be evaluated

    @property
    def permits(self) -> Formula:
        """When the call may run, perhaps after approval."""
        return negate(any_of(self.denied, self.stopped))


class Evaluator:
    """Evaluates rules, of either policy, against one symbolic call."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.problem = call.problem
        self._translators: dict[CheckedDocument, Translator] = {}

    def evaluate(self, layer: CheckedDocument, tool: Tool, checked: cel.Checked) -> Value:
        """Return an expression's value."""
        if self.call.respells:
            checked = respell_comparisons(checked)
        if layer not in self._translators:
            resolve = partial(self.call.resolve, layer, tool)
            self._translators[layer] = Translator(self.problem, layer.document.layer, resolve)
        return self._translators[layer].visit(checked.tree, {})

    def field(self, rule: CheckedRule, name: str, default: bool = True) -> Value:
        """Return the value of one of a rule's expressions."""
        checked = rule.tree(name)
        return self.evaluate(rule.layer, rule.tool, checked) if checked else boolean(default)

    def applies(self, rule: CheckedRule) -> tuple[Formula, Formula]:
        """Return when a rule matches and when its condition errs. An exception switches off both."""
        if not rule.is_understood:
            anything = unknown(self.problem, ("rule", rule.signature), [], ["bool"])
            when = self.field(rule, "when")
            self.problem.prefer(equal(self.problem, anything, when).is_true)
            return anything.is_true, negate(anything.ok)
        excepted = [
            all_of(self.call.now < nanos(exception["until"]), self.field(exception, "when").is_true)
            for exception in rule.exceptions
        ]
        is_on = negate(any_of(*excepted))
        when = self.field(rule, "when")
        return all_of(is_on, when.is_true), all_of(is_on, negate(when.has_kind("bool")))

    def decide(self, policy: Policy, name: str, rules: Iterable[CheckedRule]) -> Decision:
        """Return the decision of a policy's rules on the call."""
        if name not in policy.tools:
            return Decision(denied=True)
        decision = Decision()
        covered: list[Formula] = []
        keyed: list[Formula] = []
        denied: list[Formula] = []
        stopped: list[Formula] = []
        for rule in rules:
            if rule.section == "scopes":
                covers, errs = self._scope(rule)
                covered.append(covers)
                denied.append(errs)
            elif rule.section in ("deny", "approve", "audit"):
                matches, errs = self.applies(rule)
                denied.append(errs)
                decision.errs = any_of(decision.errs, errs)
                if rule.section == "deny":
                    denied.append(matches)
                elif rule.section == "approve":
                    decision.asks[rule.name] = matches
                    denied.append(all_of(matches, self._message_fails(rule)))
                    if rule.by_may_deny:
                        decision.may_be_stopped[rule.name] = matches
            elif not rule.is_understood:
                if SECTIONS[rule.section].phase != "finalize":
                    decision.may_be_stopped[rule.name] = True
            elif rule.section == "limits":
                matches, errs = self.applies(rule)
                decision.may_be_stopped[rule.name] = matches
                stopped += errs, all_of(matches, self._never_fits(rule))
            elif rule.section == "idempotency":
                matches, errs = self.applies(rule)
                stopped += errs, all_of(matches, any_of(*keyed, self._has_gap(self.field(rule, "key"))))
                keyed.append(matches)
            elif rule.section == "state":
                [compiled] = [each for each in policy.rules[name].of(Capture) if each.name == rule.name]
                stopped.append(self._capture_fails(rule, compiled))
        decision.denied = any_of(negate(any_of(*covered)), *denied)
        decision.stopped = any_of(*stopped)
        return decision

    def _scope(self, rule: CheckedRule) -> tuple[Formula, Formula]:
        """Return when a scope covers the call and is held, and when evaluating it denies the call."""
        matches, errs = self.applies(rule)
        if not rule.is_understood:
            return matches, errs
        is_given = contains(constant(self.problem, rule.parsed.id), self.call.scopes).is_true
        if not rule["granted"]:
            return all_of(is_given, matches), all_of(is_given, errs)
        granted = self.field(rule, "granted")
        grant_errs = all_of(matches, negate(is_given), negate(granted.has_kind("bool")))
        return all_of(matches, any_of(is_given, granted.is_true)), any_of(errs, grant_errs)

    def _message_fails(self, rule: CheckedRule) -> Formula:
        """Return when an approval's message cannot be written. It is not written if a stored answer covers the call."""
        conditions = []
        for part in rule["message"].parts if rule["message"] else ():
            if isinstance(part, Expression):
                value = self.evaluate(rule.layer, rule.tool, rule.trees[part])
                conditions.append(value.ok if is_readable_whole(value) else self._holds_of(value, "renders"))
        was_approved = self.problem.is_proof and self.problem.symbol("was approved", BOOL)
        return negate(any_of(all_of(*conditions), was_approved, self.is_waived(rule)))

    def _never_fits(self, rule: CheckedRule) -> Formula:
        """Return when a call cannot be charged to a limit, even one that is unused."""
        problem = self.problem
        amount, most = (Value(tuple(self.field(rule, name).of("int", "uint", "double"))) for name in ("amount", "max"))
        zero = integer(0)
        are_valid = all_of(*[functions.call(problem, ">=", [number, zero]).is_true for number in (amount, most)])
        is_exact = functions.call(problem, "<", [most, integer(2**53)]).is_true  # a larger double is summed rounded
        exceeds = all_of(is_exact, functions.call(problem, ">", [amount, most]).is_true)
        return any_of(negate(are_valid), exceeds, self._has_gap(self.field(rule, "per")))

    def _has_gap(self, value: Value, depth: int = 0) -> Formula:
        """Return when a `key` or `per` is an error, or has a part that is null or empty."""
        problem = self.problem
        gaps = [negate(value.ok), value.has_kind("null", "type"), equal(problem, value, constant(problem, "")).is_true]
        for case in value.of(*CONTAINERS):
            if case.kind == "map" or depth == _MAX_KEY_DEPTH:
                inner = negate(self._holds_of(case.alone, "has no gap"))
            else:
                is_empty = equal(problem, case.content.size(), integer(0)).is_true
                inner = any_of(is_empty, case.content.some(lambda entry: self._has_gap(entry.value, depth + 1)))
            gaps.append(all_of(case.guard, inner))
        return any_of(*gaps)

    def _capture_fails(self, rule: CheckedRule, compiled: Capture) -> Formula:
        """Return when the part of a `state` rule that is evaluated before the call errs."""
        matches, errs = (True, False) if compiled.late_when else self.applies(rule)
        conditions = []
        if rule["key"] and not compiled.late_key:
            key = self.field(rule, "key")
            is_whole = self._holds_of(Value(tuple(key.of("double"))), "is whole")
            conditions.append(any_of(key.has_kind("string", "int", "uint", "bool"), is_whole))
        if rule["at"] == "attempt":
            value = self.field(rule, "value")
            can_be_stored = self._holds_of(Value(tuple(value.of(*CONTAINERS))), "can be stored")
            conditions.append(any_of(all_of(value.ok, negate(value.has_kind("type", *CONTAINERS))), can_be_stored))
        return any_of(errs, all_of(matches, negate(all_of(*conditions))))

    def _holds_of(self, value: Value, name: str) -> Formula:
        """Return when a value is not an error and has a property that is not modelled."""
        return any_of(*[all_of(case.guard, unknown(self.problem, name, [case], ["bool"]).ok) for case in value.cases])

    def is_waived(self, rule: CheckedRule) -> Formula:
        """Return when an earlier answer spares a call the approval that a rule asks for."""
        if not rule["remember"] or not self.problem.is_proof:
            return False
        return self.problem.symbol(("remembered", rule.name), BOOL)
