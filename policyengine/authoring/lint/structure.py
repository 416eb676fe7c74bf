"""Warnings about a policy as a whole: what it leaves out, and what it says to no effect."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress

from policyengine import cel
from policyengine._text import listing
from policyengine.authoring.lint import expressions, risks
from policyengine.catalog import Catalog, Tool
from policyengine.errors import Finding
from policyengine.policy.check import Checker, Coverage
from policyengine.policy.expression import Expression
from policyengine.policy.reader import BROKEN
from policyengine.policy.selection import Selector, is_glob
from policyengine.policy.source import Node

_FILLER = re.compile("an?|the|this|tool|function|action|run|do|execute|call|main|handler|todo|tbd|none|test")


def advise(checker: Checker, catalog: Catalog | None) -> Iterator[Finding]:
    document = checker.document
    yield from _catalog(checker, catalog)
    yield from _over_budget(checker)
    yield from _unsearchable(checker)
    yield from risks.in_rules(checker)
    yield from expressions.in_rules(checker)
    strings = expressions.Strings(checker)
    yield from _in_expressions(checker, strings)
    if checker.subject.tools is not None:
        yield from _globs(checker)
    # Where a rule could not be read, or names no real tool, what seems to be missing may be in it.
    codes = {finding.code for finding in checker.findings}
    if "too-complex" not in codes and not any(finding.severity == "error" for finding in document.findings):
        yield from _unused(checker)
        yield from _never_matching(checker, strings)
        if "unknown-tool" not in codes:
            yield from _unscoped(checker)
            yield from risks.in_tools(checker)


def _heading(checker: Checker, key: str) -> Node:
    top = checker.document.top
    return top.keys.get(key) or top.keys.get("name") or top


def _catalog(checker: Checker, catalog: Catalog | None) -> Iterator[Finding]:
    place = _heading(checker, "catalog")
    if catalog:
        for name, why in catalog.quarantined.items():
            yield place.warning("unusable-tool", f"`{name}` is left out: {why}")
    elif not any(finding.code == "bad-catalog" for finding in checker.document.findings):
        message = "there are no tools to check against, so a misspelled tool or argument would pass"
        yield place.warning("no-catalog", message, "add `catalog: tools.json`, or pass --tools")


def _globs(checker: Checker) -> Iterator[Finding]:
    served: dict[str, list[str]] = {}
    for tool in checker.tools.values():
        if tool.server:
            served.setdefault(tool.local_name, []).append(tool.name)
    by_local_name, everything = Selector(served), Selector({*checker.tools, *checker.subject.known})
    for rule, coverage in checker.coverage.items():
        for item in rule["tools"] or ():
            if not is_glob(glob := item.value) or glob == "*" or "," in glob:
                continue
            meant = {name for local in by_local_name.select((glob,)) for name in served[local]}
            missed, matched = sorted(meant.difference(coverage.selected)), everything.select((glob,))
            if missed and (rule.section != "scopes" or not matched):
                message = f"`{glob}` does not match {listing(missed)}: a glob covers the whole name"
                yield item.warning("missed-server", message, f"if it should, add '*__{glob}'")
            elif not matched:
                yield item.warning("no-match", f"`{glob}` matches no tool", checker.nearest(glob))


def _in_expressions(checker: Checker, strings: expressions.Strings) -> Iterator[Finding]:
    """A rule that can never hold has a finding of its own."""
    rules = [rule for rule, coverage in checker.coverage.items() if not coverage.never]
    for expression in (*(it for rule in rules for _, it in rule.expressions()), *checker.names.variables.values()):
        yield from strings.in_expression(expression)
        yield from expressions.in_state(checker, expression)


def _never_matching(checker: Checker, strings: expressions.Strings) -> Iterator[Finding]:
    denied = checker.always_denied()
    for rule, coverage in checker.coverage.items():
        if coverage.never:
            why = "for any tool that it selects" if coverage.selected else "at all"
            hint = next((slip.hint for slip in strings.in_expression(rule["when"])), "")
            yield rule["when"].node.warning("never-matches", f"`{rule.name}` can never hold {why}", hint)
        elif rule["when"] and (path := _contradiction(rule["when"], coverage)):
            message = f"`{rule.name}` can never hold: no value of `{path}` passes every test"
            yield rule["when"].node.warning("never-matches", message, "should an `&&` be `||`?")
        elif rule.section in ("approve", "limits") and coverage.live and coverage.live.keys() <= denied:
            yield rule.key.warning("never-matches", f"`{rule.name}` is never reached: its tools are always denied")


def _contradiction(when: Expression, coverage: Coverage) -> str:
    trees = {checks[when].tree for checks in coverage.live.values()}
    return min(map(expressions.contradiction, trees), default="")  # nothing, if it can hold for any tool


def _unused(checker: Checker) -> Iterator[Finding]:
    document, reads = checker.document, checker.reads
    named = {item.value for rule in document.entries() for item in rule["tools"] or ()}
    unused = {
        "variables": [name for name in document.variables if name not in reads],
        "constants": [name for name in document.constants if name not in reads],
        "facts": [name for name in document.facts if reads.isdisjoint({"facts.*", f"facts.{name}"})],
        "categories": [rule.id for rule in document.rules["categories"] if rule.id not in named],
    }
    for group, names in unused.items():
        for name in names:
            key = document.groups[group].keys[name]
            yield key.warning("unused", f"nothing uses `{group}.{name}`", "use it in a rule, or remove it")


def _unscoped(checker: Checker) -> Iterator[Finding]:
    place, hint = _heading(checker, "scopes"), "add to a scope's `tools`, or say so with a `deny` rule"
    if not checker.document.rules["scopes"]:
        hint = "add `scopes`; one with `granted: true` is held by everyone"
        yield place.warning("unscoped-tool", "the policy has no scope, so every call is denied", hint)
    elif names := sorted(checker.tools.keys() - checker.covered("scopes") - checker.always_denied()):
        yield place.warning("unscoped-tool", f"no scope covers {listing(names)}, so every call is denied", hint)


def _cost(checker: Checker, names: set[str]) -> int:
    return sum(tool.tokens(checker.bytes_per_token) for name in names if (tool := checker.views[name].tool))


def _over_budget(checker: Checker) -> Iterator[Finding]:
    """CEL is judged where it can be: for the facts' defaults, and for each number that the budget can come to."""
    if (budget := checker.budgets.get("schema_tokens")) is None:
        return
    facts = {
        name: fact[0].default
        for name, fact in checker.document.facts.items()
        if fact is not BROKEN and fact[0].has_default
    }
    rules = [rule for rule in checker.document.rules["defer"] if rule["mode"] == "never"]
    pairs = [(rule, name, checks) for rule in rules for name, checks in checker.coverage[rule].live.items()]
    always = {name for rule, name, _ in pairs if checker.always(rule, name)}
    usual = {name for rule, name, checks in pairs if rule["when"] and _value(checks[rule["when"]], facts) is True}
    cases = [(always | usual, _value(budget, facts)), *((always, value) for value in _outcomes(budget.tree))]
    for names, limit in cases:
        if names and isinstance(limit, int) and (cost := _cost(checker, names)) > limit:
            largest = sorted(names, key=lambda name: (-_cost(checker, {name}), name))
            message = f"the tools that are never deferred cost {cost:,} tokens, and `schema_tokens` is {limit:,}"
            rule = next(rule for rule, name, _ in pairs if name == largest[0])
            yield rule.key.finding("over-budget", message, f"raise it, or defer some of {listing(largest, 3)}")
            return


def _value(checked: cel.Checked, facts: dict[str, object]) -> object:
    with suppress(Exception):  # it reads something that only a session has
        return cel.lower(checked)({"facts": facts})
    return None


def _outcomes(tree: cel.Node) -> Iterator[object]:
    if tree.kind == "?:":
        yield from (*_outcomes(tree.args[1]), *_outcomes(tree.args[2]))
    elif tree.kind == "const":
        yield tree.value


def _unsearchable(checker: Checker) -> Iterator[Finding]:
    rules, budget = checker.document.rules["defer"], checker.budgets.get("schema_tokens")
    seen = {name for rule in rules if rule["mode"] == "never" for name in checker.coverage[rule].live}
    groups = [(rule.key, set(checker.coverage[rule].live)) for rule in rules if rule["mode"] == "always"]
    if budget and isinstance(budget.constant, int) and _cost(checker, set(checker.tools)) > budget.constant:
        groups.append((_heading(checker, "budgets"), set(checker.tools)))
    for place, deferred in groups:
        if names := sorted(name for name in deferred - seen if _says_nothing(checker.tools[name])):
            message = f"a search has little to find in the name and description of {listing(names)}"
            yield place.warning("unsearchable", message, "write a description, or use `mode: never`")
        seen |= deferred


def _says_nothing(tool: Tool) -> bool:
    return all(_FILLER.fullmatch(word) for word in re.findall(r"[^\W\d_]+", tool.description.lower()))
