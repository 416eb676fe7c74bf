"""Type-checks the rules of one document, once for each group of tools that an expression can tell apart."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from msgspec.structs import replace

from policyengine import cel
from policyengine.errors import Finding
from policyengine.policy.checked import EVERY_NAME, CheckedDocument, Coverage, Variants
from policyengine.policy.expression import Expression, Message
from policyengine.policy.fields import DISPATCH, Field
from policyengine.policy.grouping import Group, Grouper
from policyengine.policy.kinds import CEL
from policyengine.policy.link import Document
from policyengine.policy.parse import ParsedRule
from policyengine.policy.report import Report, describe_missing_argument
from policyengine.policy.sections import SECTIONS
from policyengine.policy.selection import Selector, ToolNames, is_glob
from policyengine.policy.spec import BUDGETS
from policyengine.policy.spellings import unmatchable_constants
from policyengine.policy.symbols import ToolSymbols
from policyengine.policy.tools import Tools

_ANY_EXPRESSION = Field(CEL, "", sees=EVERY_NAME)
_TOOL_TEXT = {"tool.name", "tool.server", "tool.description"}  # always present, so they cannot be errors


class RuleChecker:
    """The working state of one document's check. Findings and quarantines go in the report."""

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
        self._first_with_schemas: dict[Hashable, ToolSymbols] = {}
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
            symbols=self.symbols,
            categories=categories,
            coverage=self._coverage,
            budgets=budgets,
            reads=frozenset(self.reads),
        )

    def _members(self, category: ParsedRule, coverage: Coverage) -> frozenset[str]:
        """Return the tools in a category."""
        members = coverage.live
        if when := category["when"]:
            matching = [group for group, result in coverage.expressions[when] if self._holds(when, result, group)]
            members = self._grouper.union(matching).names
        return members

    def _check_category_name(self, category: ParsedRule, members: frozenset[str]) -> None:
        name = category.id
        if is_glob(name):
            self._report.add(category.key.finding("bad-name", f"`{name}` would take the place of a glob", "rename it"))
        if name in self.symbols and name not in members:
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
                group = self._where_possible(self._check_group(rule["when"], field_of(rule, "when"), group))
            for name in group.names:
                before = self.symbols[name]
                assert before.tool
                self.symbols[name] = ToolSymbols(before.tool.without([rule["inject"]]), before.bytes_per_token)
            self._grouper = Grouper(self.symbols)  # it has grouped tools by their old schemas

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
                expressions[expression] = self._check_tool_text(expression, live)
                continue
            findings_before = len(self._report.findings)
            variants, results = self._check_field(rule, name, expression, live)
            expressions[expression] = variants
            if name == "when":
                live = self._where_possible(variants)
                always = self._grouper.union(group for group, result in variants if result.constant is True).names
                is_clean = len(self._report.findings) == findings_before
                never = is_clean and all(self._is_never_true(result) for result in results)
        return Coverage(selected.names, live.names, always, never, expressions)

    def _check_budgets(self) -> dict[str, cel.Checked]:
        """Check the budgets that are expressions."""
        budgets = {name: value for name, value in self._document.budgets.items() if isinstance(value, Expression)}
        return {name: self._check_without_tool(budget, BUDGETS[name]) for name, budget in budgets.items()}

    def _check_unused_variables(self) -> None:
        """Check the variables that no rule uses. The others have been checked where they are used."""
        if self._tools.already_loaded:
            return
        for name, variable in self._document.symbols.variables.items():
            if name not in self.reads:
                self._check_without_tool(variable, _ANY_EXPRESSION)

    def _check_tool_names(self, rule: ParsedRule) -> None:
        for node in rule["tools"] or ():
            if finding := self._names.problem(rule, node):
                self._report.add(finding)

    def _select(self, rule: ParsedRule) -> Group:
        items = tuple([node.value for node in rule["tools"] or ()])
        if items not in self._selections:
            self._selections[items] = self._grouper.group(self._selector.resolve(items))
        if rule.section != "exceptions":
            return self._selections[items]
        target = self._document.excepted_rule(rule)
        names = self._coverage[target].live if target else frozenset()
        return self._grouper.group(names if rule.fields["tools"] is None else names & self._selections[items].names)

    def _is_never_true(self, condition: cel.Checked) -> bool:
        """A condition that a parameter makes false may be true in another deployment."""
        return condition.constant is False and condition.reads.isdisjoint(self._document.parameters)

    def _guard(self, rule: ParsedRule, field: str) -> Expression | None:
        """Return the condition that is known to be true wherever a field is evaluated."""
        guarding = self._document.excepted_rule(rule) if rule.section == "exceptions" else rule
        if guarding is None or (guarding is rule and field == "when"):
            return None
        when: Expression | None = guarding["when"]
        return when

    def _where_possible(self, condition: Variants) -> Group:
        return self._grouper.union(group for group, result in condition if result.constant is not False)

    def _holds(self, when: Expression, result: cel.Checked, group: Group) -> bool:
        """Evaluate a category's condition, which depends only on the tool."""
        if isinstance(result.constant, bool) or self._errors(result):
            return result.constant is True
        try:
            return bool(cel.lower(result, boolean=True)({}))
        except Exception as error:
            for name in sorted(group.names):
                finding = when.node.finding(
                    "always-fails", f"`when` fails for `{name}`: {error}", "guard it with has()"
                )
                self._report_for_tools([name], finding)
            return False

    def _check_field(
        self, rule: ParsedRule, name: str, expression: Expression, group: Group
    ) -> tuple[Variants, list[cel.Checked]]:
        """Check one expression of a rule and report its problems. Also return every result, for known tools or not."""
        field = field_of(rule, name)
        variants = self._check_group(expression, field, group, self._guard(rule, name))
        for part, result in variants:
            for finding in unmatchable_constants(result, self._tools.definitions[part.first]):
                self._report_for_tools(part.names, finding)
        return variants, self._report_variants(rule, name, expression, variants, group)

    def _report_variants(
        self, rule: ParsedRule, name: str, expression: Expression, variants: Variants, group: Group
    ) -> list[cel.Checked]:
        field = field_of(rule, name)
        guard = self._guard(rule, name)
        results = list(variants.results)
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
        return results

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
            result = self._check_for_tool(expression, field, part.first, guard)
            if len(part.names) > 1:
                part, *others = self._grouper.split(part, result.reads)
                pending += others
                if not part.names.isdisjoint(self._tools.quarantinable) and self._errors(result):
                    part, *others = self._grouper.singles(part)  # the reason for a quarantine names its own tool
                    pending += others
            results[part] = result
        parts = sorted(results, key=lambda part: part.first)
        return Variants(self._grouper.partition(parts), tuple([results[part] for part in parts]))

    def _check_for_tool(self, expression: Expression, field: Field, name: str, guard: Expression | None) -> cel.Checked:
        """Use the types of the first tool that had equal schemas, since building them is half the cost of a check."""
        own = self.symbols[name]
        shared = self._first_with_schemas.setdefault(own.schemas, own)
        if shared is not own and "tool" not in expression.text:
            result = self._check(expression, field, shared, guard)
            if "tool" not in result.reads and not cel.merge([result]):  # a diagnostic would name the other tool
                return result
        return self._check(expression, field, own, guard)

    def _check(
        self, expression: Expression, field: Field, symbols: ToolSymbols, guard: Expression | None
    ) -> cel.Checked:
        env = self._document.symbols.env(symbols, field.sees)
        return cel.check(expression.tree, env, field.gives, guard.tree if guard else None)

    def _quarantine(self, group: Group, result: cel.Checked) -> bool:
        """Quarantine a tool if the result has an error and that is allowed. Return whether it was."""
        if group.first in self._tools.quarantinable and (errors := self._errors(result)):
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
            if problem.code == "empty-list" and _text_of(problem) in self._document.parameters:
                continue  # another deployment may fill it
            finding = problem.origin.finding(self._for_several_tools(problem, names))
            if rule and problem.severity == "error" and not any(problem in result.problems for result in results):
                self._report.add_for_rule(rule, names, finding)
            else:
                self._report.add(finding)

    def _report_for_tools(self, names: Iterable[str], finding: Finding) -> None:
        self._report.add_for_tools(names, finding)

    def _problems(self, result: cel.Checked) -> list[cel.Diagnostic]:
        """Return the diagnostics that count against a tool, whatever other tools the rule covers."""
        return result.problems

    def _errors(self, result: cel.Checked) -> list[cel.Diagnostic]:
        return [problem for problem in self._problems(result) if problem.severity == "error"]

    def _for_several_tools(self, problem: cel.Diagnostic, names: frozenset[str]) -> cel.Diagnostic:
        """Reword a missing argument for a rule with several tools: the fix depends on whether another has it."""
        if problem.code != "unknown-argument" or len(names) < 2:
            return problem
        name = _text_of(problem).strip("'\"")
        tools = [self._tools.definitions[tool] for tool in names]
        if any(name in tool.arguments for tool in tools):
            return replace(problem, hint=f"other tools have it: guard it with `has(args.{name})`, or narrow `tools`")
        message, hint = describe_missing_argument(name, tools)
        return replace(problem, message=message, hint=hint)


def field_of(rule: ParsedRule, name: str) -> Field:
    """Return the declaration of one of a rule's fields, such as `when` or `remember.key`."""
    outer, _, inner = name.partition(".")
    field = SECTIONS[rule.section].fields[outer]
    if field.fields:
        return field.fields[inner]
    if rule.section == "state" and rule["at"] == "attempt":  # there is no result yet
        return replace(field, sees=DISPATCH)
    return field


def _text_of(problem: cel.Diagnostic) -> str:
    text: str = problem.origin.text
    return text[problem.start : problem.end]
