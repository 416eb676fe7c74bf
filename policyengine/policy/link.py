"""Stage 2: merge the parsed files into one document, and resolve the names that it declares."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct, field

from policyengine._process import cached_property
from policyengine.errors import Finding
from policyengine.policy.parameters import parameter_values
from policyengine.policy.parse import GROUPS, Definition, ParsedFile, ParsedRule, field_values
from policyengine.policy.reader import BROKEN
from policyengine.policy.sections import EXCEPTABLE, SECTIONS
from policyengine.policy.source import Node, Source
from policyengine.policy.spec import BUDGETS, SETTINGS
from policyengine.policy.symbols import SymbolTable, declare


class Document(Struct, frozen=True, eq=False, dict=True):
    """A whole policy, before any tool is known. It may have errors, which are in `findings`."""

    sources: tuple[Source, ...]
    parsed_ok: bool  # whether every file could be parsed
    headings: dict[str, Node]  # the first occurrence of each top-level key
    settings: dict[str, Any]
    budgets: dict[str, Any]
    groups: dict[str, dict[str, Definition]]
    rules: dict[str, list[ParsedRule]]  # by section, in order of id
    symbols: SymbolTable
    parameters: dict[str, Any]  # the values
    findings: tuple[Finding, ...]
    bases: tuple[Document, ...] = ()  # those that it extends, in order of name
    layer: str = ""  # for one of those bases: its name
    extender: str | None = None  # for a base: the name of the policy that it is loaded for
    added: Mapping[str, list[Node]] = field(default_factory=dict)  # for a base: what that policy adds to each category

    @property
    def is_base(self) -> bool:
        return self.settings["base"] is True

    @property
    def prefix(self) -> str:
        """What starts the names of this layer's rules, and of all that they store."""
        return f"{self.layer}/" if self.layer else ""

    @property
    def layers(self) -> tuple[Document, ...]:
        """The bases, then this document."""
        return *self.bases, self

    @property
    def sources_filled(self) -> set[str]:
        """The names of the sources that its `sources` rules add to."""
        return {rule.into for rule in self.rules["sources"]}

    def heading(self, key: str) -> Node:
        """Return where to report a finding about a whole section: its key, or else the policy's name."""
        return self.headings.get(key) or self.headings.get("name") or Node(None, self.sources[0], 0, 0)

    def excepted_rule(self, exception: ParsedRule) -> ParsedRule | None:
        """Return the rule that an exception switches off, if it names one that it can."""
        section, _, id = (exception["rule"] or "").partition(".")
        definition = self.groups[section].get(id) if section in EXCEPTABLE else None
        return definition.value if definition else None

    def applies(self, exception: ParsedRule) -> bool:
        """Return whether an exception is for the policy that this document is loaded for."""
        if exception.fields["policies"] is None:
            return True
        return any(item.value == self.extender for item in exception["policies"] or ())

    @cached_property
    def exceptions(self) -> dict[str, list[ParsedRule]]:
        """The exceptions that apply, by the name of their rule."""
        by_rule: dict[str, list[ParsedRule]] = {}
        for exception in filter(self.applies, self.rules["exceptions"]):
            by_rule.setdefault(exception["rule"], []).append(exception)
        return by_rule

    def all_rules(self) -> Iterator[ParsedRule]:
        """Yield every rule, in order of section and id."""
        for rules in self.rules.values():
            yield from rules

    def catalog_files(self) -> dict[str, str]:
        """Return the paths that the `catalog` setting names, by server."""
        nodes = self.settings["catalog"]
        if nodes is BROKEN or nodes is None:
            return {}
        return {server: os.path.join(os.path.dirname(node.source.file), node.value) for server, node in nodes.items()}

    @property
    def bytes_per_token(self) -> float:
        ratio = self.budgets["bytes_per_token"]
        return float(BUDGETS["bytes_per_token"].default if ratio is BROKEN else ratio)

    @cached_property
    def digest(self) -> str:
        """A hash of the content, with parameters and bases. Layout, comments and file names do not change it."""
        content: dict[str, Any] = {name: self.settings[name] for name in ("name", "visibility")}
        for group, definitions in self.groups.items():
            if definitions:
                content[group] = {name: definition.node.plain() for name, definition in definitions.items()}
        if self.parameters:
            content["values"] = self.parameters
        if self.added:
            content["added"] = {name: [item.value for item in items] for name, items in self.added.items()}
        if self.bases:
            content["extends"] = [base.digest for base in self.bases]  # wherever their files are
        return _hash(content)

    def rule_digest(self, rule: ParsedRule, reads: Collection[str]) -> str:
        """Hash a rule with the declarations that it reads."""
        return _hash([rule.node.plain(), *self.declarations(reads)])

    def declarations(self, reads: Collection[str]) -> list[dict[str, Any]]:
        """Return the constants, the variables and the facts among these paths, as they are written."""
        symbols = self.symbols
        constants = {name: value for name, value in symbols.constants.items() if name in reads}
        variables = {name: variable.text for name, variable in symbols.variables.items() if name in reads}
        facts = {name: self.groups["facts"][name].node.plain() for name in self.facts_in(reads)}
        return [constants, variables, facts]

    def facts_in(self, reads: Collection[str]) -> frozenset[str]:
        """Return the declared facts among the paths that an expression reads."""
        return frozenset(name for name in self.groups["facts"] if f"facts.{name}" in reads or "facts.*" in reads)


def _hash(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def link(documents: Sequence[ParsedFile], setting: Mapping[str, Any] = {}, passed: Mapping[str, Node] = {}) -> Document:
    """Merge one or more parsed files. A name that two of them define is an error, so their order never matters.

    Parameters take their values from the `parameters` setting, or else from those that an extender has `passed`.
    """
    findings: list[Finding] = []
    headings: dict[str, Node] = {}
    settings: dict[str, Definition] = {}
    groups: dict[str, dict[str, Definition]] = {group: {} for group in GROUPS}
    for file in documents:
        findings += file.findings
        headings = file.headings | headings
        settings.pop("version", None)  # every file states it
        _merge(settings, file.settings, "", findings)
        for group, definitions in file.groups.items():
            _merge(groups[group], definitions, f"{group}.", findings)

    parsed_ok = all(file.parsed_ok for file in documents)
    if parsed_ok and "name" not in settings:
        first = documents[0].source
        findings.append(first.finding("missing-key", "no file gives `name`", "add `name: my-agent` to one"))
    rules = {section: [groups[section][id].value for id in sorted(groups[section])] for section in SECTIONS}
    parameters = parameter_values(groups["parameters"], setting, passed, findings)
    symbols = declare(groups, rules, parameters, findings)
    return Document(
        sources=tuple(file.source for file in documents),
        parsed_ok=parsed_ok,
        headings=headings,
        settings=field_values(SETTINGS, _values(settings)),
        budgets=field_values(BUDGETS, _values(groups["budgets"])),
        groups=groups,
        rules=rules,
        symbols=symbols,
        parameters=parameters,
        findings=tuple(findings),
    )


def _merge(merged: dict[str, Definition], added: dict[str, Definition], prefix: str, findings: list[Finding]) -> None:
    for name, definition in added.items():
        if name in merged:
            message = f"`{prefix}{name}` is given twice; the other is at {merged[name].key.place}"
            findings.append(definition.key.finding("duplicate-key", message, "remove or rename one"))
        else:
            merged[name] = definition


def _values(definitions: dict[str, Definition]) -> dict[str, Any]:
    return {name: definition.value for name, definition in definitions.items()}
