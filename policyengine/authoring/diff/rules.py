"""The checked rules that can affect one tool's calls, and the table of what the comparison understands of them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from policyengine import cel
from policyengine._process import cached_property
from policyengine.authoring.diff.signatures import field_signature, value_signature
from policyengine.authoring.diff.tightening import essence
from policyengine.catalog import Tool
from policyengine.catalog.schema import normalize
from policyengine.cel.tree import Typed
from policyengine.policy import Policy
from policyengine.policy.checked import CheckedDocument, Trees
from policyengine.policy.parse import ParsedRule

# The fields whose meaning this package knows, besides `tools`, `when` and `description`. A rule that sets any other,
# or that is of any other section, is never relied on, and any change to it is `not_compared`.
KNOWN_FIELDS = {
    "scopes": {"granted"},
    "deny": {"message", "observe"},
    "approve": {"message", "observe", "by", "timeout", "quorum", "remember"},
    "limits": {"message", "observe", "max", "amount", "per", "window", "count"},
    "idempotency": {"key", "ignore", "inject", "ttl", "shared", "retry"},
    "state": {"value", "key", "into", "at"},
    "audit": {"args", "facts"},
    "failures": set(),
    "labels": set(),
    "exceptions": {"rule", "policies", "until", "reason"},
}
_NOT_COMPARED_FIELDS = {"tools", "description"}  # the first decides which tools have the rule at all
# These affect a call only through the rules that refer to them, or not at all.
INDIRECT_SECTIONS = {"categories", "defer", "exceptions"}
# Given equal declarations, every layer sees the same value for these. Any other name may be a layer's own.
_SHARED_BY_LAYERS = {"args", "approver", "facts", "now"}
_SHARED_FIELDS = {"session", "session.id", "session.user", "session.request", "session.scopes", "call", "call.seq"}


@dataclass(frozen=True, eq=False)
class CheckedRule:
    """One rule of one layer, as checked for one tool."""

    layer: CheckedDocument
    parsed: ParsedRule
    tool: Tool

    def __getitem__(self, field: str) -> Any:
        return self.parsed[field]

    @property
    def name(self) -> str:
        """The rule's name in logs and results."""
        return self.layer.document.prefix + self.parsed.name

    @property
    def section(self) -> str:
        """The section that holds the rule."""
        return self.parsed.section

    @cached_property
    def trees(self) -> Trees:
        """The rule's checked expressions."""
        return self.layer.coverage[self.parsed].trees(self.tool.name)

    @property
    def size(self) -> int:
        """The number of nodes in its expressions, with each use of a variable written out."""
        return sum(checked.tree.size for checked in self.trees.values())

    def tree(self, field: str) -> cel.Checked | None:
        """Return one field's checked expression, if the field is set."""
        return self.trees[self[field]] if self[field] else None

    @cached_property
    def exceptions(self) -> list[CheckedRule]:
        """The exceptions that can switch the rule off for this tool."""
        found = self.layer.exceptions_of(self.parsed)
        covering = [each for each in found if self.tool.name in self.layer.coverage[each].live]
        return [CheckedRule(self.layer, each, self.tool) for each in covering]

    @cached_property
    def is_understood(self) -> bool:
        """Whether its section, and every field that it or its exceptions set, is in `KNOWN_FIELDS`."""
        if self.section not in KNOWN_FIELDS:
            return False
        others = self.parsed.node.keys.keys() - KNOWN_FIELDS[self.section] - _NOT_COMPARED_FIELDS - {"when"}
        return not others and all(exception.is_understood for exception in self.exceptions)

    @cached_property
    def reads(self) -> frozenset[str]:
        """The names, and their first fields, that it reads. A base's own names have its prefix."""
        paths = [path for rule in (self, *self.exceptions) for tree in rule.trees.values() for path in tree.reads]
        return frozenset(self.layer.document.prefix + path for path in paths)

    @cached_property
    def has_facts_in_by(self) -> bool:
        """Whether its `by` reads a fact. One that fails denies the call, though `by` is not evaluated until later."""
        return "facts" in self.layer.reads_of(self["by"])

    @property
    def by_may_deny(self) -> bool:
        """Whether its `by` can deny a call: through a fact, or by erring when a remembered answer is checked."""
        return self.has_facts_in_by or bool(self["by"] and self["remember"])

    @cached_property
    def signatures(self) -> dict[str, Hashable]:
        """A key for each field. That of an expression includes the layer, defaults and schemas of what it reads."""
        inputs: dict[str, set[str]] = {}
        for field, expression in self.parsed.expressions():
            checked = self.trees[expression]  # its `reads` include those of the rule's `when`
            paths = [path for path in checked.reads if path.partition(".")[0] in checked.tree.free]
            inputs.setdefault(field, set()).update(paths)
        fields: dict[str, Hashable] = {
            name: (field_signature(value, self.trees), *self._input_signatures(inputs.get(name, set())))
            for name, value in self.parsed.fields.items()
            if name not in _NOT_COMPARED_FIELDS
        }
        for name, node in self.parsed.node.value.items():  # nothing is known of how such a field is represented
            if name not in {"when", *_NOT_COMPARED_FIELDS, *KNOWN_FIELDS.get(self.section, ())}:
                fields[name] = fields[name], value_signature(node.plain())
        fields["exceptions"] = tuple(exception.signature for exception in self.exceptions)
        if self.section == "state":  # it decides whether an unknown outcome leaves the entry in doubt
            fields["readOnlyHint"] = self.tool.annotations["readOnlyHint"]
        return fields

    @cached_property
    def signature(self) -> Hashable:
        """A key that is equal for two rules only if they behave alike for this tool."""
        return self.name, *self.signatures.items()

    def _input_signatures(self, reads: set[str]) -> Iterator[Hashable]:
        for path in sorted(reads):
            root, _, field = path.partition(".")
            if root not in _SHARED_BY_LAYERS and path not in _SHARED_FIELDS:
                yield path, self.layer.document.layer
            if root == "args" and self.tool.defaults and field in ("*", *self.tool.defaults):
                yield path, value_signature(self.tool.defaults if field == "*" else self.tool.defaults.get(field))
            elif root == "facts" and field:
                yield path, facts_signature(self.layer, field)
            elif root == "state" and field:
                declared = self.layer.document.symbols.state
                yield path, value_signature(declared if field == "*" else declared.get(field))
            elif path in ("call.digest", "call.*"):
                yield path, digest_signature(self.layer, self.tool)
            elif path == "result":
                schema = self.layer.tools.definitions[self.tool.name].output_schema  # `results` hides it from `tool`
                yield path, value_signature(schema) if schema and "default" in str(schema) else essence(schema)


def rules_of(policy: Policy, name: str) -> dict[str, CheckedRule]:
    """Return the enforced rules of every layer that cover a tool, by name. A tool that cannot be called has none."""
    if name not in policy.tools:
        return {}
    rules = [rule for layer in policy.checked.layers for rule in _covering(layer, policy.tools[name])]
    return {rule.name: rule for rule in rules if not (rule["observe"] and rule.is_understood)}


def _covering(layer: CheckedDocument, tool: Tool) -> Iterator[CheckedRule]:
    for rule in layer.document.all_rules():
        if rule.section not in INDIRECT_SECTIONS and tool.name in layer.coverage[rule].live:
            yield CheckedRule(layer, rule, tool)


def fact_schema(layer: CheckedDocument, name: str) -> dict[str, Any]:
    """Return the normalized schema of a fact that a layer declares."""
    return normalize(layer.document.groups["facts"][name].node.plain())


def facts_read(rules: dict[str, CheckedRule]) -> dict[str, dict[str, Any]]:
    """Return the schema of each fact that these rules read."""
    return {
        path: fact_schema(rule.layer, name)
        for rule in rules.values()
        for name in rule.layer.document.groups["facts"]
        if (path := f"{rule.layer.document.prefix}facts.{name}") in rule.reads
    }


def facts_signature(layer: CheckedDocument, name: str = "*") -> Hashable:
    """Return a key for one fact's declaration, or with `*` for all of them."""
    facts = layer.document.groups["facts"]
    names = [each for each in facts if name in ("*", each)]
    return tuple((each, repr(_without_description(fact_schema(layer, each)))) for each in names)


def _without_description(schema: dict[str, Any]) -> dict[str, Any]:
    return {keyword: value for keyword, value in schema.items() if keyword not in ("title", "description")}


def digest_signature(layer: CheckedDocument, tool: Tool) -> Hashable:
    """Return a key for all that `call.digest` depends on, besides the arguments that are sent."""
    ignoring = [rule for rule in _covering(layer, tool) if rule.section == "idempotency" and rule["ignore"]]
    ignored = [field_signature([rule["when"], rule["ignore"]], rule.trees) for rule in ignoring]
    facts = facts_signature(layer) if any(rule["when"] for rule in ignoring) else None
    return value_signature(tool.defaults), tool.null_defaults, facts, *ignored


def unique_nodes(trees: Iterable[Typed]) -> list[Typed]:
    """Return each node once, however many trees share it."""
    found: dict[Typed, None] = {}
    pending = list(trees)[::-1]
    while pending:
        node = pending.pop()
        if node not in found:
            found[node] = None
            pending += reversed(node.args)
    return list(found)
