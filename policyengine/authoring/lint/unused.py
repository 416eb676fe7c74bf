"""Warnings about definitions that nothing reads."""

from __future__ import annotations

from collections.abc import Iterator

from policyengine.errors import Finding
from policyengine.policy.checked import CheckedDocument
from policyengine.policy.provenance import label_tests


def definitions(checked: CheckedDocument) -> Iterator[Finding]:
    """Warn of variables, constants, parameters, facts and categories that no rule uses."""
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


def labels_and_sources(checked: CheckedDocument) -> Iterator[Finding]:
    """Warn of labels and sources that no rule reads."""
    rules = checked.document.rules
    for rule in rules["sources"]:
        name = rule.into
        if f"sources.{name}" not in checked.reads:
            yield rule.key.warning("unused", f"no `cameFrom` names the source `{name}`", "use it, or remove the rule")
    if not rules["labels"]:
        return
    trees = [checked.check_alone(expression).tree for rule in checked.coverage for _, expression in rule.expressions()]
    sought = [test.args[0].literals for tree in trees for test, _ in label_tests(tree)]
    for rule in rules["labels"]:
        if not any(rule.id in names or not names for names in sought):
            hint = f"restrict something with `'{rule.id}' in session.labels`, or remove the rule"
            yield rule.key.warning("unused", f"no rule tests the label `{rule.id}`", hint)
