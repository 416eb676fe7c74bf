"""Translates one checked rule into the object that dispatch reads, lowering its expressions to programs."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from policyengine import cel
from policyengine._json import digest
from policyengine.policy.checked import CheckedDocument, Trees
from policyengine.policy.expression import Expression, Message
from policyengine.policy.filters import Mask
from policyengine.policy.model import ConstantText, Program, Rule, RuleException, Template, always
from policyengine.policy.parse import ParsedRule
from policyengine.policy.respelling import respell_comparisons, respell_value
from policyengine.policy.section_checks import logged_facts
from policyengine.policy.sections import SECTIONS, Remember

_PRIVATE_NAMES = ("facts", "state", "call", "sources")  # each layer has its own, so that no other can change them
_LOOKED_UP = (("state", "key"), ("sources", "values"))  # stored, to be found by a later call's argument


class Translation:
    """Builds one compiled rule from the trees of its expressions and of its exceptions."""

    def __init__(
        self, layer: CheckedDocument, trees: Trees, programs: dict[Hashable, Program], parts: cel.Parts, respells: bool
    ) -> None:
        """`respells` is for a tool whose arguments have a canonical form."""
        self._respells = respells
        self._layer = layer
        self._prefix = layer.document.prefix
        self._trees = trees
        self._programs = programs
        self._parts = parts

    def rule(self, rule: ParsedRule, exceptions: list[ParsedRule]) -> Rule:
        """Return the rule as its section's class, with the exceptions that cover the tool."""
        section = SECTIONS[rule.section]
        fields = {name: value for name, value in rule.fields.items() if name != "tools"}
        for name, value in fields.items():
            if isinstance(value, Expression):
                boolean, is_looked_up = section.fields[name].gives is cel.BOOL, (rule.section, name) in _LOOKED_UP
                fields[name] = self._program(value, boolean, is_looked_up)
            elif isinstance(value, Message):
                fields[name] = self._template(value)
            elif isinstance(value, list):
                fields[name] = frozenset(item.value for item in value)
        fields["when"] = fields["when"] or always
        fields |= self._derived_fields(rule)
        if exceptions:
            fields["exceptions"] = tuple(map(self._exception, exceptions))
        layer = self._layer.document.layer
        return section.rule(name=self._prefix + rule.name, id=self._prefix + rule.id, layer=layer, **fields)

    def _exception(self, exception: ParsedRule) -> RuleException:
        when = self._program(exception["when"], boolean=True) if exception["when"] else always
        return RuleException(name=self._prefix + exception.name, when=when, until=exception["until"])

    def _derived_fields(self, rule: ParsedRule) -> dict[str, Any]:
        """Return the attributes of a compiled rule that are not a direct translation of one field."""
        match rule.section:
            case "approve":
                return self._approve_fields(rule)
            case "audit":
                names = frozenset(item.value for item in rule["args"])
                facts = self._layer.document.facts_in(logged_facts(rule))
                return {"args": None if "*" in names else names, "facts": facts}
            case "results":
                mask = rule["mask"] or Mask((), ())
                paths = tuple(tuple(item.value.split(".")) for item in rule["drop"])
                return {
                    "drop": paths,
                    "mask": mask.detectors,
                    "patterns": mask.patterns,
                    "reads_context": _reads_context(self._trees.get(rule["when"])),
                }
            case "sources":
                return {"into": self._prefix + rule.into}
            case "state":
                return {
                    "into": self._prefix + rule.into,
                    "late_when": _needs_result(self._trees.get(rule["when"])),
                    "late_key": _needs_result(self._trees.get(rule["key"])),
                    "late_value": _needs_result(self._trees.get(rule["value"])),
                }
        return {}

    def _approve_fields(self, rule: ParsedRule) -> dict[str, Any]:
        document = self._layer.document
        reads = {path for _, expression in rule.expressions() for path in self._trees[expression].reads}
        remember = rule["remember"]
        return {
            "remember": Remember(self._program(remember["key"]), remember["for"]) if remember else None,
            "by_facts": document.facts_in(self._layer.reads_of(rule["by"])),
            "required_facts": _unguarded_facts(self._trees[rule["by"]]) if rule["by"] else frozenset(),
            "by_text": rule["by"].text.strip() if rule["by"] else None,
            "by_digest": _tree_digest(self._trees[rule["by"]]) if rule["by"] else "",
            "condition": rule["when"].text.strip() if rule["when"] else None,
            "digest": document.rule_digest(rule, reads),
        }

    def _program(self, expression: Expression, boolean: bool = False, is_looked_up: bool = False) -> Program:
        tree = self._trees[expression]
        if tree.constant is True:
            return always
        key = id(tree), self._respells
        if key not in self._programs:
            if self._respells:
                tree = respell_comparisons(tree)
                tree = respell_value(tree) if is_looked_up and "result" in tree.tree.free else tree
            renamed = self._private_names(tree)
            self._programs[key] = cel.lower(tree, boolean=boolean, renamed=renamed, parts=self._parts)
        return self._programs[key]

    def _private_names(self, tree: cel.Checked) -> dict[str, str]:
        """Return the names under which a base's program finds its own layer's values."""
        if not self._prefix:
            return {}
        reads_labels = not tree.reads.isdisjoint({"session.labels", "session.*"})
        names = (*_PRIVATE_NAMES, "session") if reads_labels else _PRIVATE_NAMES
        return {name: self._prefix + name for name in names}

    def _template(self, message: Message) -> Template:
        parts = [part if isinstance(part, str) else self._program(part) for part in message.parts]
        if len(parts) == 1 and isinstance(text := parts[0], str):
            return ConstantText(text)
        return lambda names: "".join([part if isinstance(part, str) else cel.to_text(part(names)) for part in parts])


def _tree_digest(tree: cel.Checked) -> str:
    nodes = cel.walk(tree.tree)
    return digest([[node.kind, len(node.args), "" if node.kind == "apply" else repr(node.value)] for node in nodes])


def _unguarded_facts(tree: cel.Checked) -> frozenset[str]:
    """Return the facts that an expression reads, and never tests with `has`."""
    fields = [node for node in cel.walk(tree.tree) if node.kind in ("select", "has") and node.args[0].kind == "name"]
    facts = [node for node in fields if node.args[0].value.lstrip(".") == "facts"]
    return frozenset(node.value for node in facts) - {node.value for node in facts if node.kind == "has"}


def _reads_context(tree: cel.Checked | None) -> bool:
    return tree is not None and not tree.tree.free <= {"args", "call", "result"}


def _needs_result(tree: cel.Checked | None) -> bool:
    if tree is None:
        return False
    needs = tree.tree.free  # unlike `reads`, this leaves out what only the rule's `when` reads
    return "result" in needs or ("call" in needs and not tree.reads.isdisjoint({"call.errored", "call.*"}))
