"""Warnings about a policy as a whole: what it leaves out, and what it says to no effect."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from policyengine._text import listing
from policyengine.authoring.lint import budgets, expressions, layers, leaks, placeholders, risks
from policyengine.authoring.lint.queries import always_denied, enforced_on
from policyengine.errors import Finding
from policyengine.policy.checked import CheckedDocument, Coverage
from policyengine.policy.expression import Expression
from policyengine.policy.parse import ParsedRule
from policyengine.policy.sections import SECTIONS, Deny, Observable
from policyengine.policy.selection import Selector, ToolNames, is_glob


def advise(checked: CheckedDocument) -> Iterator[Finding]:
    """Yield the findings that only lint reports."""
    names = ToolNames(checked.document, checked.tools)
    strings = expressions.NameStrings(checked, names)
    yield from _catalog(checked)
    yield from budgets.over_budget(checked)
    if not checked.document.is_base:
        yield from budgets.unsearchable(checked)
    else:
        yield from layers.unbounded_parameters(checked)
        yield from layers.similar_arguments(checked)
    yield from layers.lapsed_exceptions(checked)
    yield from risks.in_rules(checked)
    yield from leaks.dropped_values(checked)
    yield from leaks.taint_flags(checked)
    yield from expressions.in_rules(checked)
    yield from placeholders.in_data(checked)
    yield from placeholders.in_literals(checked)
    yield from placeholders.in_messages(checked)
    yield from _in_expressions(checked, strings)
    if checked.tools.complete:
        yield from _globs(checked, names)
    # If a rule could not be read, or names no real tool, what seems to be missing may be in that rule.
    codes = {finding.code for finding in checked.findings}
    before_checking = (*checked.document.findings, *checked.tools.findings)
    if "too-complex" not in codes and not any(finding.severity == "error" for finding in before_checking):
        yield from _unused(checked)
        yield from leaks.unread(checked)
        yield from _never_matching(checked, strings)
        if "unknown-tool" not in codes and not checked.document.is_base:  # a base's tools are only a sample
            yield from _unscoped(checked)
            yield from risks.in_tools(checked)


def _catalog(checked: CheckedDocument) -> Iterator[Finding]:
    place = checked.document.heading("catalog")
    if checked.tools.catalog:
        for name, reason in checked.tools.catalog.quarantined.items():
            yield place.warning("unusable-tool", f"`{name}` is left out: {reason}")
    elif not any(finding.code == "bad-catalog" for finding in checked.findings):
        message = "there are no tools to check against, so a misspelled tool or argument would not be caught"
        yield place.warning("no-catalog", message, "add `catalog: tools.json`, or pass --tools")


def _globs(checked: CheckedDocument, names: ToolNames) -> Iterator[Finding]:
    served: dict[str, list[str]] = {}
    for tool in checked.tools.definitions.values():
        if tool.server:
            served.setdefault(tool.local_name, []).append(tool.name)
    by_local_name = Selector(served)
    by_full_name = Selector({*checked.tools.definitions, *checked.tools.known})

    @cache
    def missed_by(glob: str, selected: frozenset[str]) -> list[str]:
        return sorted({name for local in by_local_name.select((glob,)) for name in served[local]} - selected)

    for rule, coverage in checked.coverage.items():
        for item in rule["tools"] or ():
            glob = item.value
            if not is_glob(glob) or glob == "*" or "," in glob:
                continue
            missed = missed_by(glob, coverage.selected) if rule.section != "exceptions" else []
            matched = by_full_name.select((glob,))
            if missed and (rule.section != "scopes" or not matched):
                message = f"`{glob}` does not match {listing(missed)}: a glob covers the whole name"
                yield item.warning("missed-server", message, f"if it should, add '*__{glob}'")
            elif not matched:
                yield item.warning("no-match", f"`{glob}` matches no tool", names.hint(glob))


def _in_expressions(checked: CheckedDocument, strings: expressions.NameStrings) -> Iterator[Finding]:
    rules = [rule for rule, coverage in checked.coverage.items() if not coverage.never]  # those have their own finding
    in_rules = [expression for rule in rules for _, expression in rule.expressions()]
    for expression in (*in_rules, *checked.document.symbols.variables.values()):
        yield from strings.in_expression(expression)
        yield from expressions.in_state(checked, expression)


def _never_matching(checked: CheckedDocument, strings: expressions.NameStrings) -> Iterator[Finding]:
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
    return min(map(expressions.contradiction, trees), default="")


def _unused(checked: CheckedDocument) -> Iterator[Finding]:
    groups = checked.document.groups
    reads = checked.reads
    named = {item.value for rule in checked.coverage for item in rule["tools"] or ()}
    unused = {
        "variables": [name for name in groups["variables"] if name not in reads],
        "constants": [name for name in groups["constants"] if name not in reads],
        "parameters": [name for name in groups["parameters"] if name not in reads],
        "facts": [name for name in groups["facts"] if reads.isdisjoint({"facts.*", f"facts.{name}"})],
        "categories": [name for name in groups["categories"] if name not in named],
    }
    for group, names in unused.items():
        for name in names:
            key = groups[group][name].key
            yield key.warning("unused", f"nothing uses `{group}.{name}`", "use it in a rule, or remove it")


def _unscoped(checked: CheckedDocument) -> Iterator[Finding]:
    place = checked.document.heading("scopes")
    if not checked.document.rules["scopes"]:
        hint = "add `scopes`; one with `granted: true` is held by everyone"
        yield place.warning("unscoped-tool", "the policy has no scope, so every call is denied", hint)
    elif names := sorted(checked.tools.definitions.keys() - enforced_on(checked, "scopes") - always_denied(checked)):
        hint = "add to a scope's `tools`, or say so with a `deny` rule"
        yield place.warning("unscoped-tool", f"no scope covers {listing(names)}, so every call is denied", hint)
