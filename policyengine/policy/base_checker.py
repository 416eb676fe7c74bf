"""Checks a base against the tools of a policy that extends it.

The base has been checked strictly against its own catalog. Here, a name, glob or `has()` that matches nothing is no
mistake, since the base serves many policies. A rule that covers a tool must still fit that tool.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from policyengine import cel
from policyengine.errors import Finding
from policyengine.policy.checked import CheckedDocument, Coverage, Trees, Variants
from policyengine.policy.checker import RuleChecker
from policyengine.policy.expression import Expression
from policyengine.policy.expression_checker import ExpressionChecker, field_of
from policyengine.policy.grouping import Group
from policyengine.policy.parse import ParsedRule
from policyengine.policy.report import Report
from policyengine.policy.selection import Selector


class _BaseExpressionChecker(ExpressionChecker):
    """Reports only what a particular tool of the extender causes, and names that tool."""

    def _report_variants(
        self, rule: ParsedRule, name: str, expression: Expression, variants: Variants, group: Group
    ) -> list[cel.Checked]:
        for part, result in variants:
            self.reads |= result.reads
            if reason := field_of(rule, name).refuses(result.constant):
                self._report_for_tools(part.names, expression.node.finding("bad-value", reason))
            for problem in self._problems(result):
                self._report_for_tools(part.names, problem.origin.finding(problem))
        return list(variants.results)

    def _problems(self, result: cel.Checked) -> list[cel.Diagnostic]:
        """Add comparisons between types that are never equal, which would switch the rule off for this tool."""
        problems = result.problems
        mismatches = [each for each in cel.merge([result]) if each.code == "never-equal" and each.severity == "error"]
        if mismatches and not any(node.kind == "call" and node.value == "type" for node in cel.walk(result.tree)):
            return list(dict.fromkeys([*problems, *mismatches]))
        return problems

    def _report_for_tools(self, names: Iterable[str], finding: Finding) -> None:
        for name in sorted(names):
            named = provoked_by(finding, name, self._document.extender)
            if finding.severity == "warning":
                self._report.add(named)
                return
            self._report.add_for_tools([name], named)


class BaseChecker(RuleChecker):
    """Selects among the extender's tools, and skips what the check against the base's own catalog has covered."""

    _expression_checker = _BaseExpressionChecker

    def _members(self, category: ParsedRule, coverage: Coverage) -> frozenset[str]:
        items = self._document.added.get(category.id, [])
        for item in items:  # these are written in the extender's file, and must name its tools
            if finding := self._names.problem(category, item):
                self._report.add(finding)
        added = Selector(self._tools.definitions).resolve(tuple(item.value for item in items)) if items else frozenset()
        return super()._members(category, coverage) | added

    def _check_category_name(self, category: ParsedRule, members: frozenset[str]) -> None:
        pass

    def _check_tool_names(self, rule: ParsedRule) -> None:
        pass

    def _check_unused_variables(self) -> None:
        pass

    def _select(self, rule: ParsedRule) -> Group:
        if rule.section == "exceptions" and not self._document.applies(rule):
            return self._expressions.grouper.group(())
        return super()._select(rule)


def provoked_by(finding: Finding, tool: str, extender: str | None) -> Finding:
    """Add, to a finding in a base, the tool and the policy that caused it."""
    return replace(finding, message=f"{finding.message} (for the tool `{tool}` of `{extender}`)")


def check_injected_arguments(checked: CheckedDocument, bases: Iterable[CheckedDocument], report: Report) -> None:
    """Report each injected argument that a base reads. Rules do not see one, so the base's rule would never match."""
    for base in bases:
        for rule in checked.document.rules["idempotency"]:
            if not (argument := rule["inject"]):
                continue
            for name in sorted(checked.coverage[rule].live):
                readers = (other for other, covered in base.coverage.items() if _reads(covered.trees(name), argument))
                if reader := next(readers, None):
                    message = (
                        f"`{base.document.prefix}{reader.name}`, at {reader.key.place}, reads `{argument}` of "
                        f"`{name}`, so it cannot be injected"
                    )
                    finding = rule.node.value["inject"].finding("conflict", message, "inject another argument")
                    report.add_for_tools([name], finding)


def _reads(trees: Trees, argument: str) -> bool:
    """Return whether an argument is read by name, or by a computed key that the expression holds as a constant."""
    for tree in trees.values():
        if f"args.{argument}" in tree.reads:
            return True
        if "args.*" in tree.reads:
            constants = [node.value for node in cel.walk(tree.tree) if node.kind == "const"]
            if any(argument in value if isinstance(value, list | dict) else argument == value for value in constants):
                return True
    return False
