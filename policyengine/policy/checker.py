"""Goes through the rules of one document: finds the tools that each covers, and has its expressions checked."""

from __future__ import annotations

from policyengine import cel
from policyengine.policy.checked import CheckedDocument, Coverage, Variants
from policyengine.policy.expression import Expression, Message
from policyengine.policy.expression_checker import ANY_EXPRESSION, ExpressionChecker, field_of
from policyengine.policy.grouping import Group
from policyengine.policy.link import Document
from policyengine.policy.parse import ParsedRule
from policyengine.policy.report import Report
from policyengine.policy.selection import Selector, ToolNames, is_glob
from policyengine.policy.spec import BUDGETS
from policyengine.policy.tools import Tools

_TOOL_TEXT = {"tool.name", "tool.server", "tool.description"}  # always present, so they cannot be errors


class RuleChecker:
    """The working state of one document's check. Findings and quarantines go in the report."""

    _expression_checker = ExpressionChecker

    def __init__(self, document: Document, tools: Tools, names: ToolNames, report: Report) -> None:
        self._document = document
        self._tools = tools
        self._names = names
        self._report = report
        self._expressions = self._expression_checker(document, tools, names, report)
        self._selector = Selector(tools.definitions)
        self._selections: dict[tuple[str, ...], Group] = {}
        self._coverage: dict[ParsedRule, Coverage] = {}

    def run(self) -> CheckedDocument:
        """Check every expression of the document."""
        categories = self._define_categories()
        self._hide_injected_arguments()  # rules are typed against what the model can send, so this comes first
        for rule in self._document.all_rules():
            if rule not in self._coverage:
                self._coverage[rule] = self._check_rule(rule)
        budgets = self._check_budgets()
        self._check_unused_variables()
        return CheckedDocument(
            document=self._document,
            tools=self._tools,
            symbols=self._expressions.symbols,
            categories=categories,
            coverage=self._coverage,
            budgets=budgets,
            reads=frozenset(self._expressions.reads),
        )

    def _members(self, category: ParsedRule, coverage: Coverage) -> frozenset[str]:
        """Return the tools in a category."""
        members = coverage.live
        if when := category["when"]:
            matching = [
                group for group, result in coverage.expressions[when] if self._expressions.holds(when, result, group)
            ]
            members = self._expressions.grouper.union(matching).names
        return members

    def _check_category_name(self, category: ParsedRule, members: frozenset[str]) -> None:
        name = category.id
        if is_glob(name):
            self._report.add(category.key.finding("bad-name", f"`{name}` would take the place of a glob", "rename it"))
        if name in self._expressions.symbols and name not in members:
            message = f"`{name}` is both a category and a tool outside it"
            self._report.add_for_tools([name], category.key.finding("bad-name", message, "rename the category"))

    def _define_categories(self) -> dict[str, frozenset[str]]:
        """Check the categories, and let the rules that are checked from now on name them."""
        categories = {}
        for rule in self._document.rules["categories"]:
            self._coverage[rule] = self._check_rule(rule)
            categories[rule.id] = self._members(rule, self._coverage[rule])
            self._check_category_name(rule, categories[rule.id])
        self._selector = Selector(self._tools.definitions, categories)
        self._selections = {}
        return categories

    def _hide_injected_arguments(self) -> None:
        """Remove each argument that an `idempotency` rule injects from the tools that the rule can apply to."""
        for rule in self._document.rules["idempotency"]:
            if not rule["inject"]:
                continue
            group = self._select(rule)
            if rule["when"]:
                group = self._where_possible(self._expressions.check_group(rule["when"], field_of(rule, "when"), group))
            self._expressions.hide(rule["inject"], group)

    def _check_rule(self, rule: ParsedRule) -> Coverage:
        """Check `when` for the selected tools, and the other expressions for the tools where `when` can be true."""
        self._check_tool_names(rule)
        selected = self._select(rule)
        live = selected
        always = selected.names if rule.fields["when"] is None else frozenset()
        never = False
        expressions = {}
        for name, expression in rule.expressions():
            if isinstance(rule[name], Message) and expression.text.strip() in _TOOL_TEXT:
                expressions[expression] = self._expressions.check_tool_text(expression, live)
                continue
            findings_before = len(self._report.findings)
            variants, results = self._expressions.check_field(rule, name, expression, live)
            expressions[expression] = variants
            if name == "when":
                live = self._where_possible(variants)
                always = self._expressions.grouper.union(
                    group for group, result in variants if result.constant is True
                ).names
                is_clean = len(self._report.findings) == findings_before
                never = is_clean and all(self._is_never_true(result) for result in results)
        return Coverage(selected.names, live.names, always, never, expressions)

    def _check_budgets(self) -> dict[str, cel.Checked]:
        """Check the budgets that are expressions."""
        budgets = {name: value for name, value in self._document.budgets.items() if isinstance(value, Expression)}
        return {name: self._expressions.check_without_tool(budget, BUDGETS[name]) for name, budget in budgets.items()}

    def _check_unused_variables(self) -> None:
        """Check the variables that no rule uses. The others have been checked where they are used."""
        if self._tools.already_loaded:
            return
        for name, variable in self._document.symbols.variables.items():
            if name not in self._expressions.reads:
                self._expressions.check_without_tool(variable, ANY_EXPRESSION)

    def _check_tool_names(self, rule: ParsedRule) -> None:
        for node in rule["tools"] or ():
            if finding := self._names.problem(rule, node):
                self._report.add(finding)

    def _select(self, rule: ParsedRule) -> Group:
        items = tuple([node.value for node in rule["tools"] or ()])
        if items not in self._selections:
            self._selections[items] = self._expressions.grouper.group(self._selector.resolve(items))
        if rule.section != "exceptions":
            return self._selections[items]
        target = self._document.excepted_rule(rule)
        names = self._coverage[target].live if target else frozenset()
        return self._expressions.grouper.group(
            names if rule.fields["tools"] is None else names & self._selections[items].names
        )

    def _is_never_true(self, condition: cel.Checked) -> bool:
        """A condition that a parameter makes false may be true in another deployment."""
        return condition.constant is False and condition.reads.isdisjoint(self._document.parameters)

    def _where_possible(self, condition: Variants) -> Group:
        return self._expressions.grouper.union(group for group, result in condition if result.constant is not False)
