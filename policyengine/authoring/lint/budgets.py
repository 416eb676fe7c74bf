"""Findings about the token budget and deferred tools."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from policyengine import cel
from policyengine._text import listing
from policyengine.authoring.lint.queries import live_tools
from policyengine.catalog import Tool
from policyengine.errors import Finding
from policyengine.policy.checked import CheckedDocument
from policyengine.policy.reader import BROKEN

_FILLER = re.compile("an?|the|this|tool|function|action|run|do|execute|call|main|handler|todo|tbd|none|test")


def over_budget(checked: CheckedDocument) -> Iterator[Finding]:
    """Report never-deferred tools that exceed the budget, for the facts' defaults or any constant that it can be."""
    if (budget := checked.budgets.get("schema_tokens")) is None:
        return
    defaults = {
        name: definition.value.fact.default
        for name, definition in checked.document.groups["facts"].items()
        if definition.value is not BROKEN and definition.value.fact.has_default
    }
    rules = [rule for rule in checked.document.rules["defer"] if rule["mode"] == "never"]
    always: set[str] = set()
    by_default: set[str] = set()
    for rule in rules:
        coverage = checked.coverage[rule]
        always |= coverage.always
        for group, condition in coverage.expressions.get(rule["when"], ()):
            if _evaluate(condition, defaults) is True:
                by_default |= group.names

    cases = [(always | by_default, _evaluate(budget, defaults)), *((always, value) for value in _outcomes(budget.tree))]
    for names, limit in cases:
        if names and isinstance(limit, int) and (cost := _cost(checked, names)) > limit:
            largest = sorted(names, key=lambda name: (-_cost(checked, [name]), name))
            message = f"the tools that are never deferred cost {cost:,} tokens, and `schema_tokens` is {limit:,}"
            rule = next(rule for rule in rules if largest[0] in checked.coverage[rule].live)
            yield rule.key.finding("over-budget", message, f"raise it, or defer some of {listing(largest, 3)}")
            return


def unsearchable(checked: CheckedDocument) -> Iterator[Finding]:
    """Warn of tools that may be deferred and have no useful description."""
    tools = checked.tools.definitions
    rules = checked.document.rules["defer"]
    budget = checked.budgets.get("schema_tokens")
    groups = [(rule.key, checked.coverage[rule].live) for rule in rules if rule["mode"] == "always"]
    if budget and isinstance(budget.constant, int) and _cost(checked, tools) > budget.constant:
        groups.append((checked.document.heading("budgets"), frozenset(tools)))
    seen = live_tools(checked, (rule for rule in rules if rule["mode"] == "never"))
    for place, deferred in groups:
        if names := sorted(name for name in deferred - seen if _lacks_description(tools[name])):
            message = f"a search has little to find in the name and description of {listing(names)}"
            yield place.warning("unsearchable", message, "write a description, or use `mode: never`")
        seen |= deferred


def _cost(checked: CheckedDocument, names: Iterable[str]) -> int:
    ratio = checked.document.bytes_per_token
    return sum(checked.visible_tool(name).tokens(ratio) for name in names)


def _evaluate(tree: cel.Checked, facts: dict[str, object]) -> object:
    with suppress(Exception):  # it reads something that only a session has
        return cel.lower(tree)({"facts": facts})
    return None


def _outcomes(tree: cel.Node) -> Iterator[object]:
    """Yield the constants among the branches of a conditional."""
    if tree.kind == "?:":
        yield from (*_outcomes(tree.args[1]), *_outcomes(tree.args[2]))
    elif tree.kind == "const":
        yield tree.value


def _lacks_description(tool: Tool) -> bool:
    return all(_FILLER.fullmatch(word) for word in re.findall(r"[^\W\d_]+", tool.description.lower()))
