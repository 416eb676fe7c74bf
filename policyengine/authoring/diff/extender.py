"""Any call to any tool of any policy that extends a base, as symbols for the solver.

Little is known of such a call, so the model is small. It knows CEL's logic, the order of numbers, constant patterns,
and searches of a list. Any other expression is true, false or an error, and only agrees with an equal expression.
"""

from __future__ import annotations

from ast import literal_eval
from collections.abc import Hashable
from datetime import datetime
from fnmatch import fnmatchcase
from operator import ge, gt, le, lt
from typing import NamedTuple

from policyengine.authoring.diff import patterns
from policyengine.authoring.diff.expansion import FALSE, ORDERINGS, TRUE, Expanded, cannot_fail, expand, is_data
from policyengine.authoring.diff.problem import Problem
from policyengine.authoring.diff.schemas import NUMBER_BOUNDS, is_pattern
from policyengine.authoring.diff.terms import (
    BOOL,
    REAL,
    STRING,
    Formula,
    Term,
    all_of,
    any_of,
    either,
    implies,
    negate,
    real,
)
from policyengine.cel.times import nanos
from policyengine.policy.checked import CheckedDocument
from policyengine.policy.parse import ParsedRule

_COMPARE = dict(zip(ORDERINGS, (lt, le, gt, ge), strict=True))
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


class Truth(NamedTuple):
    """When a condition is true, and when it is false. Otherwise it is an error."""

    is_true: Formula
    is_false: Formula

    @property
    def errs(self) -> Formula:
        return negate(any_of(self.is_true, self.is_false))


NEVER = Truth(False, True)


class AnyExtender:
    """One question about an extender, a tool and a call, which the old base and the new both see."""

    def __init__(self, new: CheckedDocument, start: datetime) -> None:
        self._problem = Problem(outline=True)
        self._parameters = new.document.groups["parameters"]
        self._patterns: set[str] = set()
        self._now = self._problem.symbol("now", REAL)
        self._problem.assume(self._now >= nanos(start))

    def always(self, claim: Formula) -> bool:
        """Return True only if the claim is proved."""
        return self._problem.is_impossible(negate(claim))

    def applies(self, base: CheckedDocument, rule: ParsedRule) -> Truth:
        """Return when a rule matches the call. An exception switches off an error too."""
        excepted = [
            all_of(self.covers(base, each), self._now < nanos(each["until"]), self._when(base, each).is_true)
            for each in exceptions_to(base, rule)
        ]
        is_on = all_of(self.covers(base, rule), negate(any_of(*excepted)))
        return _choose(is_on, self._when(base, rule), NEVER)

    def covers(self, base: CheckedDocument, rule: ParsedRule) -> Formula:
        """Return when a rule's `tools` select the tool, and an exception's `policies` the extender."""
        categories = {} if rule.section == "categories" else base.document.groups["categories"]
        selected = [
            self._is_member(base, categories[item].value) if item in categories else self._matches(item)
            for item in _items(rule, "tools")
        ]
        named = [self._flag("extender", name) for name in _items(rule, "policies")]
        return all_of(rule["tools"] is None or any_of(*selected), rule["policies"] is None or any_of(*named))

    def is_at_most(self, low: Expanded, high: Expanded) -> Formula:
        """Return when two expressions are the same, or are numbers in this order."""
        lower, higher = self._number(low), self._number(high)
        return low == high if lower is None or higher is None else lower <= higher

    def _is_member(self, base: CheckedDocument, category: ParsedRule) -> Formula:
        is_added = category["open"] and self._flag("added", category.id)
        return any_of(is_added, all_of(self.covers(base, category), self._when(base, category).is_true))

    def _matches(self, pattern: str) -> Formula:
        if pattern == "*":
            return True
        matches = self._flag("tool", pattern)
        for other in sorted(self._patterns - {pattern}):
            if includes(pattern, other):
                self._problem.assume(implies(self._flag("tool", other), matches))
            if includes(other, pattern):
                self._problem.assume(implies(matches, self._flag("tool", other)))
        self._patterns.add(pattern)
        return matches

    def _when(self, base: CheckedDocument, rule: ParsedRule) -> Truth:
        return self._truth(expand(base, rule["when"]))

    def _truth(self, node: Expanded) -> Truth:
        if node in (TRUE, FALSE):
            return Truth(node == TRUE, node == FALSE)
        match node:
            case Expanded("!", _, (operand,)):
                return Truth(*reversed(self._truth(operand)))
            case Expanded("&&" | "||" as connective, _, operands):
                return _joined(list(map(self._truth, operands)), needs_all=connective == "&&")
            case Expanded("?:", _, operands):
                test, yes, no = map(self._truth, operands)
                return _choose(test.errs, Truth(False, False), _choose(test.is_true, yes, no))
            case Expanded("parameter", parameter, (default,)):
                return _choose(self._flag("given", parameter.name), self._truth(_as_given(node)), self._truth(default))
            case Expanded("in", _, (item, Expanded("parameter", parameter, (default,)) as container)):
                given, otherwise = (node._replace(args=(item, each)) for each in (_as_given(container), default))
                return _choose(self._flag("given", parameter.name), self._truth(given), self._truth(otherwise))
            case Expanded("in", _, (item, Expanded("list", _, options))) if all(map(is_data, options)):
                return self._membership(item, options)
            case Expanded("loop", _, (Expanded("parameter", parameter, (default,)) as container, body)):
                given, otherwise = (node._replace(args=(each, body)) for each in (_as_given(container), default))
                return _choose(self._flag("given", parameter.name), self._truth(given), self._truth(otherwise))
            case Expanded("loop", ("exists" | "all" as macro, (name,)), (Expanded("list", _, items), body)):
                if all(map(_is_text, items)):  # the type of a list of numbers depends on all its items
                    return _joined([self._unknown((name, item, body)) for item in items], needs_all=macro == "all")
            case Expanded("loop", ("exists" | "all", _), (_, _)):
                return self._search(node)
            case Expanded("call", "matches" | ".matches", (subject, pattern)) if _is_text(pattern):
                if is_pattern(source := literal_eval(pattern.value[1])):
                    return self._matching(subject, source)
            case Expanded("call", operator, (left, right)) if operator in ORDERINGS:
                if (limit := self._number(right)) is not None:
                    return self._ordering(left, operator, limit)
                if (limit := self._number(left)) is not None:
                    return self._ordering(right, _MIRRORED[operator], limit)
        return self._unknown(node, is_bool=_is_always_bool(node))

    def _search(self, node: Expanded) -> Truth:
        """Go through any list. If one test is true, or false, of every item that another is, so is its search."""
        container, body = node.args
        result = self._unknown(node)
        earlier = self._problem.notes((node.value, container))
        if all(body != other for other, _ in earlier):
            for other, other_result in earlier:
                sides = zip(self._truth(body), self._truth(other), result, other_result, strict=True)
                for of_item, other_of_item, of_list, other_of_list in sides:
                    if self.always(implies(of_item, other_of_item)):
                        self._problem.assume(implies(of_list, other_of_list))
                    if self.always(implies(other_of_item, of_item)):
                        self._problem.assume(implies(other_of_list, of_list))
            earlier.append((body, result))
        return result

    def _matching(self, subject: Expanded, pattern: str) -> Truth:
        is_text = self._flag("is a text", subject)
        is_found = patterns.search(self._problem, self._problem.symbol(("text", subject), STRING), pattern)
        return Truth(all_of(is_text, is_found), all_of(is_text, negate(is_found)))

    def _membership(self, item: Expanded, options: tuple[Expanded, ...]) -> Truth:
        has_value = cannot_fail(item) or self._flag("has a value", item)
        is_found = any_of(*[self._flag("equal", item, option) for option in options])
        return Truth(all_of(has_value, is_found), all_of(has_value, negate(is_found)))

    def _ordering(self, subject: Expanded, operator: str, limit: Term) -> Truth:
        """Compare with a number. For anything but a finite number, the result does not depend on the limit."""
        number = self._number(subject)
        is_finite = number is not None or self._flag("is finite", subject)
        holds = _COMPARE[operator](self._problem.symbol(("number", subject), REAL) if number is None else number, limit)
        result = _choose(is_finite, Truth(holds, negate(holds)), self._unknown((subject, operator[0])))
        if (subject.kind, subject.args) == ("select", (Expanded("name", "args"),)):  # an absent argument has no order
            self._problem.assume(any_of(result.errs, self._truth(subject._replace(kind="has")).is_true))
        return result

    def _number(self, node: Expanded) -> Term | None:
        """Return the value of a number or of a numeric parameter. An extender gives both bases one value, or none."""
        if node.kind == "number":
            return real(node.value[1])
        if node.kind != "parameter" or not node.value.kinds <= {"int", "number"}:
            return None
        name = node.value.name
        given = self._problem.symbol(("parameter", name), REAL)
        is_given = self._flag("given", name)
        schema = self._parameters[name].value.schema if name in self._parameters else {}
        for keyword, compare in NUMBER_BOUNDS.items():
            if keyword in schema:
                self._problem.assume(compare(given, real(schema[keyword])))
        if not node.args:
            self._problem.assume(is_given)
            return given
        return either(is_given, given, self._number(node.args[0]))

    def _unknown(self, name: Hashable, is_bool: bool = False) -> Truth:
        has_value = is_bool or self._flag("is a bool", name)
        value = self._flag("value", name)
        return Truth(all_of(has_value, value), all_of(has_value, negate(value)))

    def _flag(self, *name: Hashable) -> Formula:
        return self._problem.symbol(name, BOOL)


def exceptions_to(base: CheckedDocument, rule: ParsedRule) -> list[ParsedRule]:
    """Return a rule's exceptions, whichever policies they name."""
    return [each for each in base.document.rules["exceptions"] if each["rule"] == rule.name]


def _items(rule: ParsedRule, field: str) -> list[str]:
    return [item.value for item in rule[field] or ()]


def includes(wide: str, narrow: str) -> bool:
    """Return True only if a glob matches every name that another name or glob does."""
    return set("?[").isdisjoint(wide + narrow) and fnmatchcase(narrow, wide)  # only a `*` can match the other's `*`


def _as_given(parameter: Expanded) -> Expanded:
    return parameter._replace(args=())


def _is_always_bool(node: Expanded) -> bool:
    if node.kind == "parameter":
        return bool(node.value.kinds == {"bool"})
    return node.kind in ("has", "in", "==") and cannot_fail(node)


def _is_text(node: Expanded) -> bool:
    return node.kind == "const" and node.value[0] == "str"


def _joined(parts: list[Truth], needs_all: bool) -> Truth:
    """Join conditions as `&&` or `||` does: one that decides the result outweighs another's error."""
    trues, falses = [part.is_true for part in parts], [part.is_false for part in parts]
    return Truth(all_of(*trues), any_of(*falses)) if needs_all else Truth(any_of(*trues), all_of(*falses))


def _choose(test: Formula, yes: Truth, no: Truth) -> Truth:
    return Truth(either(test, yes.is_true, no.is_true), either(test, yes.is_false, no.is_false))
