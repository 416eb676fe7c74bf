"""Stage 3: type-check every rule against each tool that it covers."""

from __future__ import annotations

from dataclasses import replace

from policyengine import cel
from policyengine.policy.checked import EVERY_NAME, CheckedDocument, Coverage, Variants
from policyengine.policy.expression import Expression, Message
from policyengine.policy.fields import DISPATCH, Field
from policyengine.policy.grouping import Group, Grouper
from policyengine.policy.kinds import CEL
from policyengine.policy.link import Document
from policyengine.policy.parse import ParsedRule
from policyengine.policy.report import Report, describe_missing_argument
from policyengine.policy.section_checks import check_audit, check_idempotency, check_logged_facts, logged_facts
from policyengine.policy.sections import SECTIONS
from policyengine.policy.selection import Selector, ToolNames, is_glob
from policyengine.policy.spec import BUDGETS
from policyengine.policy.spellings import unmatchable_constants
from policyengine.policy.symbols import ToolSymbols
from policyengine.policy.tools import Tools

_ANY_EXPRESSION = Field(CEL, "", sees=EVERY_NAME)
_TOOL_TEXT = {"tool.name", "tool.server", "tool.description"}  # always present, so they cannot be errors


def check(document: Document, tools: Tools) -> CheckedDocument:
    """Check a document against tools. Mistakes become findings or quarantines in the result, and are never raised."""
    earlier_findings = (*document.findings, *tools.findings)
    if not document.parsed_ok:  # the names that its rules use may be in the file that could not be parsed
        return CheckedDocument(document, tools, findings=earlier_findings)

    report = Report(tools)
    names = ToolNames(document, tools)
    checker = _Checker(document, tools, names, report)
    coverage = {rule: checker.check_rule(rule) for rule in document.rules["categories"]}
    categories = {rule.id: checker.members(rule, covered) for rule, covered in coverage.items()}
    checker.define_categories(categories)
    checker.hide_injected_arguments()  # rules are typed against what the model can send, so this comes first
    coverage |= {rule: checker.check_rule(rule) for rule in document.all_rules() if rule not in coverage}
    check_idempotency(document.rules["idempotency"], coverage, tools, names, report)
    check_audit(document.rules["audit"], coverage, tools, names, report)
    check_logged_facts(document, report)
    budgets = checker.check_budgets()
    checker.check_unused_variables()
    return CheckedDocument(
        document=document,
        tools=tools,
        symbols=checker.symbols,
        categories=categories,
        coverage=coverage,
        budgets=budgets,
        reads=frozenset(checker.reads).union(*map(logged_facts, document.rules["audit"])),
        findings=(*earlier_findings, *report.findings.values()),
        quarantined=report.quarantined,
        rule_errors=tuple(report.rule_errors),
    )


class _Checker:
    """The working state of one `check`."""

    def __init__(self, document: Document, tools: Tools, names: ToolNames, report: Report) -> None:
        self._document = document
        self._tools = tools
        self._names = names
        self._report = report
        ratio = document.bytes_per_token
        self.symbols = {name: ToolSymbols(tool, ratio) for name, tool in tools.definitions.items()}
        self.reads: set[str] = set()
        self._any_tool = ToolSymbols(None, ratio)
        self._grouper = Grouper(self.symbols)
        self._selector = Selector(tools.definitions)
        self._selections: dict[tuple[str, ...], Group] = {}
        self._tool_texts: dict[tuple[str, Group], Variants] = {}

    def members(self, category: ParsedRule, coverage: Coverage) -> frozenset[str]:
        """Return the tools in a category, and check its name."""
        members = coverage.live
        if when := category["when"]:
            matching = [group for group, result in coverage.expressions[when] if self._holds(when, result, group)]
            members = self._grouper.union(matching).names
        name = category.id
        if is_glob(name):
            self._report.add(category.key.finding("bad-name", f"`{name}` would take the place of a glob", "rename it"))
        if name in self.symbols and name not in members:
            message = f"`{name}` is both a category and a tool outside it"
            self._report.add_for_tools([name], category.key.finding("bad-name", message, "rename the category"))
        return members

    def define_categories(self, categories: dict[str, frozenset[str]]) -> None:
        """Let the rules that are checked from now on name these categories."""
        self._selector = Selector(self._tools.definitions, categories)
        self._selections = {}

    def hide_injected_arguments(self) -> None:
        """Remove each argument that an `idempotency` rule injects from the tools that the rule can apply to."""
        for rule in self._document.rules["idempotency"]:
            if not rule["inject"]:
                continue
            group = self._select(rule)
            if rule["when"]:
                group = self._where_possible(self._check_group(rule["when"], _field(rule, "when"), group))
            for name in group.names:
                before = self.symbols[name]
                assert before.tool
                self.symbols[name] = ToolSymbols(before.tool.without([rule["inject"]]), before.bytes_per_token)
            self._grouper = Grouper(self.symbols)  # it has grouped tools by their old schemas

    def check_rule(self, rule: ParsedRule) -> Coverage:
        """Check `when` for the selected tools, and the other expressions for the tools where `when` can be true."""
        selected = self._select(rule)
        live = selected
        always = selected.names if rule.fields["when"] is None else frozenset()
        never = False
        expressions = {}
        for name, expression in rule.expressions():
            if isinstance(rule[name], Message) and expression.text.strip() in _TOOL_TEXT:
                expressions[expression] = self._check_tool_text(expression, live)
                continue
            findings_before = len(self._report.findings)
            variants, results = self._check_field(rule, name, expression, live)
            expressions[expression] = variants
            if name == "when":
                live = self._where_possible(variants)
                always = self._grouper.union(group for group, result in variants if result.constant is True).names
                is_clean = len(self._report.findings) == findings_before
                never = is_clean and all(result.constant is False for result in results)
        return Coverage(selected.names, live.names, always, never, expressions)

    def check_budgets(self) -> dict[str, cel.Checked]:
        """Check the budgets that are expressions."""
        budgets = {name: value for name, value in self._document.budgets.items() if isinstance(value, Expression)}
        return {name: self._check_without_tool(budget, BUDGETS[name]) for name, budget in budgets.items()}

    def check_unused_variables(self) -> None:
        """Check the variables that no rule uses. The others have been checked where they are used."""
        if self._tools.already_loaded:
            return
        for name, variable in self._document.symbols.variables.items():
            if name not in self.reads:
                self._check_without_tool(variable, _ANY_EXPRESSION)

    def _select(self, rule: ParsedRule) -> Group:
        nodes = rule["tools"] or []
        for node in nodes:
            if finding := self._names.problem(rule, node):
                self._report.add(finding)
        items = tuple([node.value for node in nodes])
        if items not in self._selections:
            self._selections[items] = self._grouper.group(self._selector.resolve(items))
        return self._selections[items]

    def _where_possible(self, condition: Variants) -> Group:
        return self._grouper.union(group for group, result in condition if result.constant is not False)

    def _holds(self, when: Expression, result: cel.Checked, group: Group) -> bool:
        """Evaluate a category's condition, which depends only on the tool."""
        if isinstance(result.constant, bool) or _errors(result):
            return result.constant is True
        try:
            return bool(cel.lower(result, boolean=True)({}))
        except Exception as error:
            for name in sorted(group.names):
                finding = when.node.finding(
                    "always-fails", f"`when` fails for `{name}`: {error}", "guard it with has()"
                )
                self._report.add_for_tools([name], finding)
            return False

    def _check_field(
        self, rule: ParsedRule, name: str, expression: Expression, group: Group
    ) -> tuple[Variants, list[cel.Checked]]:
        """Check one expression of a rule and report its problems. Also return every result, for known tools or not."""
        field = _field(rule, name)
        guard = None if name == "when" else rule["when"]
        variants = self._check_group(expression, field, group, guard)
        results = list(variants.results)
        for part, result in variants:
            for finding in unmatchable_constants(result, self._tools.definitions[part.first]):
                self._report.add_for_tools(part.names, finding)
        kept = [result for part, result in variants if not self._quarantine(part, result)]
        if self._names.covers_unavailable(rule):
            for_unknown_tools = self._check(expression, field, self._any_tool, guard)
            results.append(for_unknown_tools)
            kept.append(for_unknown_tools)
        self._report_problems(expression, field, kept, rule, group.names)
        # With no tool whose errors would fail the load, mistakes that do not depend on a tool must still fail it.
        if not self._tools.already_loaded and group.names <= self._tools.quarantinable:
            for_any_tool = self._check_without_tool(expression, field, guard)
            results = results or [for_any_tool]
        return variants, results

    def _check_tool_text(self, expression: Expression, group: Group) -> Variants:
        """Check a message's `${tool.name}` or the like. It differs for every tool, so all rules share one check."""
        key = expression.text.strip(), group
        if key not in self._tool_texts:
            self._tool_texts[key] = self._check_group(expression, _ANY_EXPRESSION, group)
        return self._tool_texts[key]

    def _check_without_tool(self, expression: Expression, field: Field, guard: Expression | None = None) -> cel.Checked:
        result = self._check(expression, field, self._any_tool, guard)
        self._report_problems(expression, field, [result])
        return result

    def _check_group(
        self, expression: Expression, field: Field, group: Group, guard: Expression | None = None
    ) -> Variants:
        """Check an expression for one tool, share the result with those that agree on what it reads, and repeat."""
        results: dict[Group, cel.Checked] = {}
        pending = [group] if group.names else []
        while pending:
            part = pending.pop()
            result = self._check(expression, field, self.symbols[part.first], guard)
            if len(part.names) > 1:
                part, *others = self._grouper.split(part, result.reads)
                pending += others
                if _errors(result) and not part.names.isdisjoint(self._tools.quarantinable):
                    part, *others = self._grouper.singles(part)  # the reason for a quarantine names its own tool
                    pending += others
            results[part] = result
        parts = sorted(results, key=lambda part: part.first)
        return Variants(self._grouper.partition(parts), tuple([results[part] for part in parts]))

    def _check(
        self, expression: Expression, field: Field, symbols: ToolSymbols, guard: Expression | None
    ) -> cel.Checked:
        env = self._document.symbols.env(symbols, field.sees)
        return cel.check(expression.tree, env, field.gives, guard.tree if guard else None)

    def _quarantine(self, group: Group, result: cel.Checked) -> bool:
        """Quarantine a tool if the result has an error and that is allowed. Return whether it was."""
        if group.first in self._tools.quarantinable and (errors := _errors(result)):
            self._report.add_for_tools(group.names, errors[0].origin.finding(errors[0]))
            return True
        return False

    def _report_problems(
        self,
        expression: Expression,
        field: Field,
        results: list[cel.Checked],
        rule: ParsedRule | None = None,
        names: frozenset[str] = frozenset(),
    ) -> None:
        for result in results:
            self.reads |= result.reads
            if reason := field.refuses(result.constant):
                self._report.add(expression.node.finding("bad-value", reason))
        for problem in cel.merge(results):
            finding = problem.origin.finding(self._for_several_tools(problem, names))
            if rule and problem.severity == "error" and not any(problem in result.problems for result in results):
                self._report.add_for_rule(rule, names, finding)
            else:
                self._report.add(finding)

    def _for_several_tools(self, problem: cel.Diagnostic, names: frozenset[str]) -> cel.Diagnostic:
        """Reword a missing argument for a rule with several tools: the fix depends on whether another has it."""
        if problem.code != "unknown-argument" or len(names) < 2:
            return problem
        name = problem.origin.text[problem.start : problem.end].strip("'\"")
        tools = [self._tools.definitions[tool] for tool in names]
        if any(name in tool.arguments for tool in tools):
            return replace(problem, hint=f"other tools have it: guard it with `has(args.{name})`, or narrow `tools`")
        message, hint = describe_missing_argument(name, tools)
        return replace(problem, message=message, hint=hint)


def _field(rule: ParsedRule, name: str) -> Field:
    outer, _, inner = name.partition(".")
    field = SECTIONS[rule.section].fields[outer]
    if field.fields:
        return field.fields[inner]
    if rule.section == "state" and rule["at"] == "attempt":  # there is no result yet
        return replace(field, sees=DISPATCH)
    return field


def _errors(result: cel.Checked) -> list[cel.Diagnostic]:
    return [problem for problem in result.problems if problem.severity == "error"]
