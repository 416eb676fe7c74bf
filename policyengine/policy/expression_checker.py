"""Type-checks an expression once for each group of tools that it can tell apart, and reports its problems."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable

from msgspec.structs import replace

from policyengine import cel
from policyengine.cel.errors import did_you_mean
from policyengine.errors import Finding
from policyengine.policy.checked import EVERY_NAME, Variants
from policyengine.policy.expression import Expression
from policyengine.policy.fields import DISPATCH, Field
from policyengine.policy.grouping import Group, Grouper
from policyengine.policy.kinds import CEL
from policyengine.policy.link import Document
from policyengine.policy.parse import ParsedRule
from policyengine.policy.report import Report, describe_missing_argument
from policyengine.policy.sections import SECTIONS
from policyengine.policy.selection import ToolNames
from policyengine.policy.spellings import unmatchable_constants
from policyengine.policy.symbols import ToolSymbols
from policyengine.policy.tools import Tools

ANY_EXPRESSION = Field(CEL, "", sees=EVERY_NAME)
_BY = SECTIONS["approve"].fields["by"]


class ExpressionChecker:
    """Checks the expressions of one document. Findings and quarantines go in the report."""

    def __init__(self, document: Document, tools: Tools, names: ToolNames, report: Report) -> None:
        self._document = document
        self._tools = tools
        self._names = names
        self._report = report
        ratio = document.bytes_per_token
        self.symbols = {name: ToolSymbols(tool, ratio) for name, tool in tools.definitions.items()}
        self.grouper = Grouper(self.symbols)
        self.reads: set[str] = set()
        self._any_tool = ToolSymbols(None, ratio)
        self._tool_texts: dict[tuple[str, Group], Variants] = {}
        self._first_with_schemas: dict[Hashable, ToolSymbols] = {}

    def hide(self, argument: str, group: Group) -> None:
        """Remove an argument from these tools, for the expressions that are checked from now on."""
        for name in group.names:
            before = self.symbols[name]
            assert before.tool
            self.symbols[name] = ToolSymbols(before.tool.without([argument]), before.bytes_per_token)
        self.grouper = Grouper(self.symbols)  # it has grouped tools by their old schemas

    def holds(self, when: Expression, result: cel.Checked, group: Group) -> bool:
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

    def check_field(
        self, rule: ParsedRule, name: str, expression: Expression, group: Group
    ) -> tuple[Variants, list[cel.Checked]]:
        """Check one expression of a rule and report its problems. Also return every result, for known tools or not."""
        field = field_of(rule, name)
        variants = self.check_group(expression, field, group, self._guard(rule, name))
        for part, result in variants:
            for finding in unmatchable_constants(result, self._tools.definitions[part.first]):
                self._report_for_tools(part.names, finding)
        return variants, self._report_variants(rule, name, expression, variants, group)

    def _guard(self, rule: ParsedRule, field: str) -> Expression | None:
        """Return the condition that is known to be true wherever a field is evaluated."""
        guarding = self._document.excepted_rule(rule) if rule.section == "exceptions" else rule
        if guarding is None or (guarding is rule and field == "when"):
            return None
        when: Expression | None = guarding["when"]
        return when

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
            for_any_tool = self.check_without_tool(expression, field, guard)
            results = results or [for_any_tool]
        return results

    def check_tool_text(self, expression: Expression, group: Group) -> Variants:
        """Check a message's `${tool.name}` or the like. It differs for every tool, so all rules share one check."""
        key = expression.text.strip(), group
        if key not in self._tool_texts:
            self._tool_texts[key] = self.check_group(expression, ANY_EXPRESSION, group)
        return self._tool_texts[key]

    def check_without_tool(self, expression: Expression, field: Field, guard: Expression | None = None) -> cel.Checked:
        """Check an expression for any tool, and report its problems."""
        result = self._check(expression, field, self._any_tool, guard)
        self._report_problems(expression, field, [result])
        return result

    def check_group(
        self, expression: Expression, field: Field, group: Group, guard: Expression | None = None
    ) -> Variants:
        """Check an expression for one tool, share the result with those that agree on what it reads, and repeat."""
        results: dict[Group, cel.Checked] = {}
        pending = [group] if group.names else []
        while pending:
            part = pending.pop()
            result = self._check_for_tool(expression, field, part.first, guard)
            if len(part.names) > 1:
                part, *others = self.grouper.split(part, result.reads)
                pending += others
                if not part.names.isdisjoint(self._tools.quarantinable) and self._errors(result):
                    part, *others = self.grouper.singles(part)  # the reason for a quarantine names its own tool
                    pending += others
            results[part] = result
        parts = sorted(results, key=lambda part: part.first)
        return Variants(self.grouper.partition(parts), tuple([results[part] for part in parts]))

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
            hint = self._approver_hint(expression, problem) if field is _BY else ""
            finding = problem.origin.finding(self._for_several_tools(problem, names), hint)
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

    def _approver_hint(self, by: Expression, problem: cel.Diagnostic) -> str:
        """Return a hint for a `by` that is only the name of a group or a person, or "" for any other problem."""
        name = by.text.strip()
        if problem.code != "unknown-name" or problem.origin is not by or not re.fullmatch(r"[\w-]+", name):
            return ""
        forms = f"""write `"'{name}' in approver.groups"` for a group, or `approver.id == '{name}'` for a person"""
        return did_you_mean(name, self._document.symbols.variables) or forms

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
