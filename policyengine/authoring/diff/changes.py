"""Finds the changes that the proof does not model, and that are not plain tightenings."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from policyengine._process import cached_property
from policyengine._text import listing
from policyengine.authoring.diff import functions
from policyengine.authoring.diff.decision import Evaluator
from policyengine.authoring.diff.names import Call
from policyengine.authoring.diff.problem import UNTRANSLATABLE, Problem
from policyengine.authoring.diff.rules import INDIRECT_SECTIONS, CheckedRule, rules_of, unique_nodes
from policyengine.authoring.diff.signatures import field_signature, value_signature
from policyengine.authoring.diff.terms import Formula, all_of, any_of, negate
from policyengine.authoring.diff.tightening import essence, has_nested_default, is_tightening, prepares_alike
from policyengine.authoring.diff.values import Value
from policyengine.catalog import Tool
from policyengine.catalog.location import Location, closing_schema
from policyengine.policy import Policy
from policyengine.policy.link import Document
from policyengine.policy.sections import SECTIONS

# Top-level keys that reach a call only through the checked rules, or that decide only what the model sees.
_KNOWN_KEYS = {"version", "name", "catalog", "visibility", "budgets", "base", "extends"}
_KNOWN_KEYS |= {"facts", "constants", "variables", "parameters", *INDIRECT_SECTIONS}
_MAX_EXACT_SIZE = 5000  # nodes in one tool's rules; only the shipped rules for shell lines have more
_PROVED_SECTIONS = ("scopes", "deny", "audit")  # the proof models all that they do to a call
_MAX_SHOWN = 60  # characters of a field's value
_UNSET = "unset"


@dataclass(frozen=True)
class Change:
    """Something that may permit more, and the name through which it reaches other rules."""

    description: str
    writes: str = ""


class ToolChange:
    """One tool under the old policy and under the new, which can call it."""

    def __init__(self, old: Policy, new: Policy, name: str, start: datetime) -> None:
        self.old = old
        self.new = new
        self.name = name
        self.start = start
        self.old_rules = rules_of(old, name)
        self.new_rules = rules_of(new, name)

    def evaluator(self, problem: Problem) -> Evaluator:
        """Return an evaluator for a call that fits the new schema."""
        return Evaluator(Call(problem, self.new.tools[self.name], self.start))

    @cached_property
    def has_same_rules(self) -> bool:
        """Whether the rules, and the defaults and facts that they read, are the same."""
        return _signatures(self.old_rules) == _signatures(self.new_rules)

    def unchanged(self, *sections: str) -> set[str]:
        """Return the rules of these sections that are the same. What one does to a call, it does on both sides."""
        known = {rule.signature for rule in self.old_rules.values() if rule.section in sections}
        return {name for name, rule in self.new_rules.items() if rule.signature in known}

    @cached_property
    def is_large(self) -> bool:
        """Whether the rules are too large to translate exactly."""
        return any(
            sum(rule.size for rule in rules.values()) > _MAX_EXACT_SIZE for rules in (self.old_rules, self.new_rules)
        )

    @cached_property
    def is_closed(self) -> bool:
        """Whether it is proved that the new policy denies every call, so that nothing else about the tool matters."""
        rules = [rule for rule in self.new_rules.values() if rule.section in ("scopes", "deny")]
        return self._never(lambda each: each.decide(self.new, self.name, rules).permits, outline=True)

    @cached_property
    def shell_lines(self) -> set[str]:
        """The arguments that a rule parses as shell lines."""
        rules = [*self.old_rules.values(), *self.new_rules.values()]
        nodes = unique_nodes(checked.tree for rule in rules for checked in rule.trees.values())
        calls = [node for node in nodes if node.kind == "call" and node.value in ("commands", "parses")]
        return {node.argument for node in unique_nodes(calls) if node.argument}

    @cached_property
    def has_same_schema(self) -> bool:
        """Whether the tool is in both policies, with a schema that differs only in annotations and defaults."""
        if self.name not in self.old.tools:
            return False
        old, new = self.old.tools[self.name], self.new.tools[self.name]
        if old.hidden != new.hidden or (
            old.input.text != new.input.text and essence(old.normal) != essence(new.normal)
        ):
            return False
        return not any(has_nested_default(tool.normal) for tool in (old, new)) or prepares_alike(old.normal, new.normal)

    @cached_property
    def schema_changes(self) -> list[Change]:
        """The ways in which arguments that were refused may now be valid."""
        if self.name not in self.old.tools or (self.has_same_schema and self.has_same_rules):
            return []
        old, new = self.old.rules[self.name].tool, self.new.rules[self.name].tool
        if not (self.has_same_schema or _is_narrower(old, new)):
            return [] if self.is_closed else [Change("its schema changed")]
        root = Location.root(new.normal)
        opened = [
            ".".join(("args", *path))
            for path in sorted(old.closed_paths - new.closed_paths)
            if closing_schema(root, new.closed_paths | {path}) != closing_schema(root, new.closed_paths)
        ]
        if not opened or self.is_closed:
            return []
        return [Change(f"no rule reads {listing(opened)} now, so it accepts undeclared keys")]

    @cached_property
    def rule_changes(self) -> list[Change]:
        """The changes to rules that may permit more, in a way that the proof does not cover."""
        if self.has_same_rules:
            return []
        changes = []
        for name in dict.fromkeys([*self.old_rules, *self.new_rules]):
            old, new = self.old_rules.get(name), self.new_rules.get(name)
            if old and new:
                if fields := self._loosened_fields(old, new):
                    edits = ", ".join(_edit(field, old, new) for field in fields)
                    changes += [Change(f"{name} changed in {edits}", each) for each in _writes(old, new)]
            elif old and not self._may_remove(old):
                changes += [Change(f"{name} no longer covers {self.name}", each) for each in _writes(old)]
            elif new and not self._may_add(new):
                changes += [Change(f"{name} now covers {self.name}", each) for each in _writes(new)]
        return [] if changes and self.is_closed else changes

    @cached_property
    def substitutes(self) -> dict[str, list[str]]:
        """For each old `approve` rule, the new ones that can take its place: itself, or a new one no easier to pass.

        A new rule takes the place of only one, since two rules may need two people.
        """
        found = {name: [name] for name, rule in self.old_rules.items() if rule.section == "approve"}
        for added in self.new_rules.values():
            if added.section == "approve" and added.name not in found:
                fitting = [name for name in found if not self._loosened_fields(self.old_rules[name], added)]
                if fitting:
                    found[min(fitting, key=lambda name: (name in self.new_rules, len(found[name])))].append(added.name)
        return found

    def _may_remove(self, rule: CheckedRule) -> bool:
        if rule.section == "failures" and rule.is_understood:  # without it, `state` would capture a failed call
            return self._sections() <= {*_PROVED_SECTIONS, "approve", "limits", "idempotency", "failures"}
        return rule.is_understood and rule.section in (*_PROVED_SECTIONS, "approve")

    def _may_add(self, rule: CheckedRule) -> bool:
        if not rule.is_understood:
            return False
        match rule.section:
            case "idempotency":  # a retry is not charged to limits, and a duplicate skips `deny` and writes no state
                is_first = not any(old.section == "idempotency" for old in self.old_rules.values())
                return is_first and not (rule["retry"] or rule["shared"] or "state" in self._sections())
            case "approve" if rule["remember"]:  # a yes that is remembered for this tool may answer for another
                layers = self.old.checked.layers
                return not any(old["remember"] for layer in layers for old in layer.document.rules["approve"])
            case "state":
                return rule.layer.document.prefix + rule.parsed.into not in self.old.state
        return rule.section in (*_PROVED_SECTIONS, "approve", "limits", "labels")

    def _sections(self) -> set[str]:
        """Return the sections that cover the tool in the new policy."""
        return {rule.section for rule in self.new_rules.values()}

    def _loosened_fields(self, old: CheckedRule, new: CheckedRule) -> list[str]:
        changed = [name for name in old.signatures if old.signatures[name] != new.signatures.get(name)]
        if not (old.is_understood and new.is_understood):
            return changed
        return [name for name in changed if not self._is_harmless(name, old, new)]

    def _is_harmless(self, field: str, old: CheckedRule, new: CheckedRule) -> bool:
        """Return whether the change to a field is covered by the proof, or is a plain tightening."""
        before, after = old[field], new[field]
        match old.section, field:
            case section, _ if section in _PROVED_SECTIONS:
                return True
            case "approve", "when" | "exceptions":  # a yes that is remembered for one more call answers for others
                return not new["remember"]
            case "approve" | "limits", "message":
                return True
            case "approve", "by":
                if old.has_facts_in_by:
                    return False
                roles = [rule for rule in self.old_rules.values() if rule.section == "approve" and rule["by"]]
                if before and len(roles) > 1:  # two roles that become alike can be filled by one person
                    return False
                return self._never(
                    lambda each: all_of(each.field(new, "by").is_true, negate(each.field(old, "by").is_true))
                )
            case "approve", "quorum":
                return bool(after >= before)
            case "idempotency", "ttl":
                return after >= before and not (new["shared"] or "state" in self._sections())
            case "approve", "timeout":
                return bool(after <= before)
            case "approve", "remember":
                return after is None
            case ("limits", "when" | "exceptions") | ("labels", "when"):
                return self._never(lambda each: _escapes(each, old, new))
            case "limits", "max":
                return self._never(lambda each: _exceeds(each, new, old))
            case "limits", "amount":
                amounts = [rule.trees[rule["amount"]].constant for rule in (old, new)]
                return all(type(amount) in (int, float) for amount in amounts) and amounts[1] >= amounts[0]
            case "limits", "window":
                return bool((after or timedelta.max) >= (before or timedelta.max))
            case "limits", "count":
                return bool(after == "attempts")
            case "idempotency", "retry":
                return not after
        return False

    def _never(self, build: Callable[[Evaluator], Formula], outline: bool = False) -> bool:
        problem = Problem(outline=outline)
        with suppress(*UNTRANSLATABLE):
            return problem.is_impossible(build(self.evaluator(problem)))
        return False


def _edit(field: str, old: CheckedRule, new: CheckedRule) -> str:
    """Name a field that has changed, with its values if they are short."""
    before, after = (rule.parsed.node.plain().get(field, _UNSET) for rule in (old, new))
    if before == after:
        return f"`{field}`" if before is _UNSET else f"what `{field}` reads"
    is_short = all(not isinstance(value, list | dict) and len(str(value)) <= _MAX_SHOWN for value in (before, after))
    return f"`{field}` (from {before} to {after})" if is_short else f"`{field}`"


def _is_narrower(old: Tool, new: Tool) -> bool:
    """Return whether the new definition accepts no more arguments, and rules see those that it accepts as before."""
    if old.hidden != new.hidden or old.closed != new.closed or not is_tightening(old.normal, new.normal):
        return False
    is_rewritten = any(tool.canonical or has_nested_default(tool.normal) for tool in (old, new))
    return not is_rewritten or prepares_alike(old.normal, new.normal)


def _signatures(rules: Mapping[str, CheckedRule]) -> list[Hashable]:
    return [rule.signature for rule in rules.values()]


def _escapes(evaluator: Evaluator, old: CheckedRule, new: CheckedRule) -> Formula:
    """Return when the old rule matched or erred, and the new one does less."""
    matched, erred = evaluator.applies(old)
    matches, errs = evaluator.applies(new)
    return all_of(negate(errs), any_of(erred, all_of(matched, negate(matches))))


def _exceeds(evaluator: Evaluator, new: CheckedRule, old: CheckedRule) -> Formula:
    """Return when the new limit has a cap, and the old one's is lower or missing."""
    now, before = (Value(tuple(evaluator.field(rule, "max").of("int", "uint", "double"))) for rule in (new, old))
    return all_of(now.ok, negate(functions.call(evaluator.problem, "<=", [now, before]).is_true))


def _writes(*rules: CheckedRule) -> list[str]:
    """Return the names through which these rules affect other calls: what expressions read, or a shared limit."""
    names = []
    for rule in rules:
        match rule.section:
            case "state":
                name = f"state.{rule.parsed.into}"
            case "labels":
                name = "session.labels"
            case "limits":
                name = rule.parsed.name
            case section:
                name = section
        names.append(rule.layer.document.prefix + name)
    return list(dict.fromkeys(names))


def depends_on(rule: CheckedRule, change: Change) -> bool:
    """Return whether a rule reads what a change writes."""
    whole = f"{change.writes.partition('.')[0]}.*"
    return change.writes == rule.name or not rule.reads.isdisjoint({change.writes, whole})


def policy_changes(old: Policy, new: Policy) -> Iterator[Change]:
    """Yield the changes that concern every tool."""
    if old.name != new.name:
        yield Change(f"the name changed from `{old.name}`, which starts every key, limit and session afresh")
    if old.is_base != new.is_base:
        yield Change("only one side is a base")
    layers = {layer.document.layer: layer.document for layer in new.checked.layers}
    for document in (layer.document for layer in old.checked.layers):
        if document.layer not in layers:
            yield Change(f"the policy no longer extends `{document.layer}`")
    old_layers = {layer.document.layer: layer.document for layer in old.checked.layers}
    for name, document in layers.items():
        before = _unknown_keys(old_layers[name]) if name in old_layers else {}
        after = _unknown_keys(document)
        for key in sorted(before.keys() | after.keys()):
            if before.get(key) != after.get(key):
                yield Change(f"`{document.prefix}{key}` changed")


def _unknown_keys(document: Document) -> dict[str, Hashable]:
    """Return a key for each top-level setting that is neither known here nor compared tool by tool."""
    found: dict[str, Any] = {}
    for key in document.headings.keys() - _KNOWN_KEYS:
        if key in document.settings:
            found[key] = field_signature(document.settings[key], {})
        elif key not in SECTIONS or SECTIONS[key].phase == "load":
            found[key] = value_signature({name: each.node.plain() for name, each in document.groups[key].items()})
    return found
