"""Runs the checks that only lint makes, leaving out those that an earlier error would make misleading."""

from __future__ import annotations

from collections.abc import Iterator

from policyengine.authoring.lint import (
    budgets,
    expressions,
    filtered,
    keys,
    layers,
    leaks,
    placeholders,
    ranges,
    risks,
    tools,
    unused,
)
from policyengine.authoring.lint.names import NameStrings, in_globs
from policyengine.authoring.lint.unreachable import never_matching
from policyengine.errors import Finding
from policyengine.policy.checked import CheckedDocument
from policyengine.policy.selection import ToolNames


def run_checks(checked: CheckedDocument) -> Iterator[Finding]:
    """Yield the findings that only lint reports."""
    names = ToolNames(checked.document, checked.tools)
    strings = NameStrings(checked, names)
    yield from tools.unusable(checked)
    yield from budgets.over_budget(checked)
    if not checked.document.is_base:
        yield from budgets.unsearchable(checked)
    else:
        yield from layers.unbounded_parameters(checked)
        yield from layers.similar_arguments(checked)
    yield from layers.lapsed_exceptions(checked)
    yield from risks.in_rules(checked)
    yield from keys.blank_parts(checked)
    yield from leaks.missed_fields(checked)
    yield from leaks.dropped_values(checked)
    yield from leaks.dropped_values_in_bases(checked)
    yield from filtered.reads_after_bases(checked)
    yield from leaks.taint_flags(checked)
    yield from expressions.in_rules(checked)
    yield from placeholders.in_data(checked)
    yield from placeholders.in_literals(checked)
    yield from placeholders.in_messages(checked)
    yield from _in_expressions(checked, strings)
    if checked.tools.complete:
        yield from in_globs(checked, names)
    # If a rule could not be read, or names no real tool, what seems to be missing may be in that rule.
    codes = {finding.code for finding in checked.findings}
    before_checking = (*checked.document.findings, *checked.tools.findings)
    if "too-complex" not in codes and not any(finding.severity == "error" for finding in before_checking):
        yield from unused.definitions(checked)
        yield from unused.labels_and_sources(checked)
        yield from never_matching(checked, strings)
        if "unknown-tool" not in codes and not checked.document.is_base:  # a base's tools are only a sample
            yield from tools.unscoped(checked)
            yield from risks.in_tools(checked)


def _in_expressions(checked: CheckedDocument, strings: NameStrings) -> Iterator[Finding]:
    rules = [rule for rule, coverage in checked.coverage.items() if not coverage.never]  # those have their own finding
    in_rules = [expression for rule in rules for _, expression in rule.expressions()]
    for expression in (*in_rules, *checked.document.symbols.variables.values()):
        yield from strings.in_expression(expression)
        yield from expressions.in_state(checked, expression)
        yield from ranges.decided_comparisons(checked, expression)
