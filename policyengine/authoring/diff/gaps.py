"""Finds the tools and rules that a comparison of the callable tools would leave out, so that none passes unseen."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from policyengine.authoring.diff.extender import includes
from policyengine.authoring.diff.rules import INDIRECT_SECTIONS
from policyengine.authoring.diff.signatures import value_signature
from policyengine.catalog import Catalog, Tool
from policyengine.policy import Policy
from policyengine.policy.checked import CheckedDocument
from policyengine.policy.parse import ParsedRule

_PERMITTING = {"scopes", "exceptions"}  # these permit more when they select more


class _Glob(NamedTuple):
    """A name or a glob, and the conditions that choose among the tools which it selects."""

    pattern: str
    conditions: frozenset[Hashable]

    def includes(self, other: _Glob) -> bool:
        return self.conditions <= other.conditions and (
            self.pattern == other.pattern or includes(self.pattern, other.pattern)
        )


def with_whole_catalog(policy: Policy) -> Policy:
    """Add the tools of a policy's own catalog that the definitions which it was loaded with leave out."""
    tools = policy.checked.tools
    if tools.catalog is None or tools.saved.keys() <= tools.catalog.tools.keys():
        return policy
    unusable = {name: _quarantine_reason(policy, name) for name in tools.known - tools.definitions.keys()}
    return policy.with_tools(Catalog(dict(sorted(tools.definitions.items())), unusable, {}))


def unusable_tools(old: Policy, new: Policy) -> dict[str, str]:
    """Return a reason for each quarantined tool. A host may supply a definition with which it runs."""
    return {
        name: f"it is quarantined, so its rules were not compared: {_quarantine_reason(policy, name)}"
        for policy in (old, new)
        for name in {*policy.quarantined, *policy.checked.tools.known} - new.tools.keys()
    }


def replaced_tools(old: Policy, new: Policy) -> dict[str, str]:
    """Return a reason for each tool whose change in the catalog is hidden by a definition that was given instead."""
    sides = [policy.checked.tools for policy in (old, new)]
    if all(side.catalog is None or side.catalog.tools is side.saved for side in sides):
        return {}
    reasons = {}
    for name in sides[1].definitions:
        saved = [_definition(side.saved.get(name)) for side in sides]
        if saved[0] != saved[1] and saved != [_definition(side.definitions.get(name)) for side in sides]:
            reasons[name] = "its definition changed in the catalog, but another was compared; leave out --tools"
    return reasons


def unmatched_edits(old: Policy, new: Policy) -> Iterator[str]:
    """Describe each edit that may permit more to tools that the catalog lacks. A base's rules often miss a team's."""
    before, after = ({rule.name: rule for rule in side.checked.document.all_rules()} for side in (old, new))
    advice = "add the tools that it is for to the catalog"
    for name, rule in (before | after).items():
        if rule.section in INDIRECT_SECTIONS - _PERMITTING:
            continue
        sides = [(old, before.get(name)), (new, after.get(name))]
        (policy, own), (other_policy, other) = sides[::-1] if rule.section in _PERMITTING else sides
        if own is None:
            continue
        if _is_unmatched(policy, own) and _written(policy.checked, own) != _written(other_policy.checked, other):
            yield f"{name} changed, but selects none of the tools; {advice}"
            continue
        patterns = _all_patterns(policy.checked, own)
        kept_patterns = _all_patterns(other_policy.checked, other) if other else set()
        for glob in _spelled_out(policy, patterns, kept_patterns):
            yield f"{name} changed in `{glob}`, which matters only to tools that the catalog lacks; {advice}"
        if all(policy.select(pattern) for pattern in patterns):
            continue  # none can be unmatched, and `_globs` is slow on large conditions
        kept = _globs(other_policy.checked, other) if other else set()
        for glob in _unmatched(policy, _globs(policy.checked, own), kept):
            yield f"{name} changed in `{glob}`, which selects none of the tools; {advice}"
    added, still_added = _added_globs(old), _added_globs(new)
    for category, globs in added.items():
        for glob in _unmatched(old, globs, still_added.get(category, set())):
            yield f"`{glob}` is no longer added to {category}, but selects none of the tools; {advice}"


def _unmatched(policy: Policy, globs: set[_Glob], kept: set[_Glob]) -> list[str]:
    """Return the globs that select no tool, and that none of the kept ones includes."""
    lost = [glob for glob in globs - kept if not any(wider.includes(glob) for wider in kept)]
    return sorted({glob.pattern for glob in lost if not policy.select(glob.pattern)})


def _spelled_out(policy: Policy, patterns: set[str], kept: set[str]) -> list[str]:
    """Return the globs for which the kept names and globs stand in, but only among the catalog's tools."""
    lost = {glob: policy.select(glob) for glob in sorted(patterns - kept)}
    return [
        glob
        for glob, tools in lost.items()
        if tools - {glob} and tools <= policy.select(kept) and not any(includes(wider, glob) for wider in kept)
    ]


def _added_globs(policy: Policy) -> dict[str, set[_Glob]]:
    """Return what a policy adds to each open category of its bases."""
    return {
        f"{base.prefix}categories.{category}": {_Glob(item.value, frozenset()) for item in items}
        for base in policy.checked.document.bases
        for category, items in base.added.items()
    }


def _is_unmatched(policy: Policy, rule: ParsedRule) -> bool:
    coverage = policy.checked.coverage[rule]
    if coverage.live:
        return False
    return not coverage.selected or "tool" in policy.checked.reads_of(rule["when"])  # or else it is off for any tool


def _written(checked: CheckedDocument, rule: ParsedRule | None) -> Hashable:
    """Return a key for a rule's text, with that of the declarations, categories and exceptions that it depends on."""
    if rule is None:
        return None
    reads = {path for _, expression in rule.expressions() for path in checked.reads_of(expression)}
    fields = {name: value for name, value in rule.node.plain().items() if name != "description"}
    related = [_written(checked, each) for each in (*_categories(checked, rule), *checked.exceptions_of(rule))]
    return value_signature([fields, checked.document.declarations(reads)]), *related


def _globs(checked: CheckedDocument, rule: ParsedRule) -> set[_Glob]:
    """Return the names and globs in a rule's `tools`, and in the categories there."""
    globs = {_Glob(pattern, frozenset()) for pattern in _patterns(checked, rule)}
    globs = globs.union(*(_globs(checked, category) for category in _categories(checked, rule)))
    reads = checked.reads_of(rule["when"])
    if not rule["when"] or not ("tool" in reads or rule.section == "categories"):
        return globs
    condition = value_signature([rule["when"].text, checked.document.declarations(reads)])
    return {_Glob(pattern, conditions | {condition}) for pattern, conditions in globs}


def _all_patterns(checked: CheckedDocument, rule: ParsedRule) -> set[str]:
    return {pattern for part in (rule, *_categories(checked, rule)) for pattern in _patterns(checked, part)}


def _patterns(checked: CheckedDocument, rule: ParsedRule) -> set[str]:
    return {item.value for item in rule["tools"] or ()} - {category.id for category in _categories(checked, rule)}


def _categories(checked: CheckedDocument, rule: ParsedRule) -> list[ParsedRule]:
    declared = {} if rule.section == "categories" else checked.document.groups["categories"]
    return [declared[item.value].value for item in rule["tools"] or () if item.value in declared]


def _quarantine_reason(policy: Policy, name: str) -> str:
    return policy.quarantined.get(name, "its definition in the catalog cannot be used")


def _definition(tool: Tool | None) -> str:
    return repr(tool and tool.definition)
