"""Warnings about rules that can never match."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from itertools import combinations
from typing import Any

from policyengine import cel
from policyengine.authoring.lint.names import NameStrings
from policyengine.authoring.lint.queries import always_denied, path_of
from policyengine.errors import Finding
from policyengine.policy.checked import CheckedDocument, Coverage
from policyengine.policy.expression import Expression
from policyengine.policy.parse import ParsedRule
from policyengine.policy.sections import SECTIONS, Deny, Observable

_COMPARISONS = {"==": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def never_matching(checked: CheckedDocument, strings: NameStrings) -> Iterator[Finding]:
    """Warn of each rule whose condition is always false, or that no call can reach."""
    denied = always_denied(checked)
    for rule, coverage in checked.coverage.items():
        when = rule["when"]
        if coverage.never:
            extent = "for any tool that it selects" if coverage.selected else "at all"
            hint = next((finding.hint for finding in strings.in_expression(when)), "")
            yield when.node.warning("never-matches", f"`{rule.name}` can never match {extent}", hint)
        elif when and (path := _contradiction(when, coverage)):
            message = f"`{rule.name}` can never match: no value of `{path}` passes every test"
            yield when.node.warning("never-matches", message, "should an `&&` be `||`?")
        elif rule.section == "exceptions" and _misses_its_rule(checked, rule):
            message = f"`{rule.name}` can never match: `{rule['rule']}` covers none of these tools"
            yield rule.node.value["tools"].warning("never-matches", message, "name a tool of that rule")
        elif _is_moot_after_denial(rule) and coverage.live and coverage.live <= denied:
            message = f"`{rule.name}` is never reached: its tools are always denied"
            yield rule.key.warning("never-matches", message, "remove it, or narrow the `deny` rule")


def _misses_its_rule(checked: CheckedDocument, exception: ParsedRule) -> bool:
    target = checked.document.excepted_rule(exception)
    return bool(target and checked.coverage[target].live and not checked.coverage[exception].selected)


def _is_moot_after_denial(rule: ParsedRule) -> bool:
    """Return whether the rule's only purpose is to stop a call, other than by `deny`."""
    rule_class = SECTIONS[rule.section].rule
    return issubclass(rule_class, Observable) and rule_class is not Deny


def _contradiction(when: Expression, coverage: Coverage) -> str:
    """Return a path that the condition tests in contradictory ways, or "" if it can be true for any tool."""
    trees = [result.tree for result in coverage.expressions[when].results if result.constant is not False]
    return min(map(_contradicted_path, trees), default="")


def _contradicted_path(tree: cel.Node) -> str:
    """Return the path that a condition tests in incompatible ways, as in `a > 9 && a < 1`, or "" if there is none."""
    tests = [
        (path, compare, part.args[1].value)
        for part in (tree.args if tree.kind == "&&" else ())
        if (compare := _COMPARISONS.get(part.value if part.kind == "call" else part.kind))
        and part.args[1].kind == "const"
        and (path := path_of(part.args[0]))
    ]
    for (path, first, a), (other, second, b) in combinations(tests, 2):
        tries = _tries(a, b, first is second is operator.eq) if path == other else []
        if tries and not any(first(value, a) and second(value, b) for value in tries):
            return path
    return ""


def _tries(a: Any, b: Any, equalities: bool) -> list[Any]:
    """Return values to try: if any value satisfies both comparisons, one of these does."""
    if {type(a), type(b)} <= {int, float}:
        return [a, b, a / 2 + b / 2, float("inf"), -float("inf")]
    return [a] if equalities and type(a) is type(b) is str else []
