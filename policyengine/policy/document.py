"""A policy's files, merged and read against the format. Nothing here knows the tools."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from policyengine._text import closest, listing, suggest
from policyengine.errors import Finding, PolicyError
from policyengine.policy.expression import Expression, Message
from policyengine.policy.fields import Field
from policyengine.policy.files import policy_files
from policyengine.policy.kinds import Kind, expected
from policyengine.policy.reader import BROKEN, read_file
from policyengine.policy.sections import SECTIONS
from policyengine.policy.source import Node, ReadError, Source
from policyengine.policy.spec import BUDGETS, DECLARATIONS, SETTINGS

_GROUPS = ["budgets", *DECLARATIONS, *SECTIONS]
# Keys that show a file to be of another kind. Its other keys are then not reported one by one.
_OTHER_FILES = {
    "tests": "tests go in a file named *_test.yaml, which `policyengine test` runs",
    **dict.fromkeys(["policy", "store", "mcpServers"], "settings go in a file named policyengine.yaml"),
}


@dataclass(frozen=True, slots=True, eq=False)
class Entry:
    """A rule as written. `fields` has every field of its section, BROKEN where one has been reported."""

    section: str
    id: str
    key: Node
    node: Node
    fields: dict[str, Any]

    @property
    def name(self) -> str:
        return f"{self.section}.{self.id}"

    def __getitem__(self, field: str) -> Any:
        value = self.fields.get(field)
        return None if value is BROKEN else value

    def expressions(self) -> Iterator[tuple[str, Expression]]:
        """Each expression with the name of its field, `when` first."""
        for field, value in self.fields.items():
            if isinstance(value, Expression):
                yield field, value
            elif isinstance(value, Message):
                yield from ((field, part) for part in value.parts if isinstance(part, Expression))


class Document:
    """Reading never raises: what is wrong is in `findings`, and `parsed_ok` says whether every file could be parsed."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.findings: list[Finding] = []
        self.sources: dict[str, Source] = {}
        self.top = _mapping(Source(path))
        self.groups = {name: _mapping(Source(path)) for name in _GROUPS}
        self.parsed_ok = self._read_files()
        self.settings = self._fields(self.top, SETTINGS)
        self.budgets = self._fields(self.groups["budgets"], BUDGETS)
        self.facts, self.constants, self.variables = (self._declarations(name) for name in DECLARATIONS)
        self.rules = {section: self._rules(section) for section in SECTIONS}
        if self.parsed_ok and "name" not in self.top.keys:
            self.findings.append(self.top.finding("missing-key", "no file gives `name`", "add `name: my-agent` to one"))

    def entries(self) -> Iterable[Entry]:
        return (entry for entries in self.rules.values() for entry in entries)

    def catalog_files(self) -> dict[str, str]:
        nodes = {} if self.settings["catalog"] is BROKEN else self.settings["catalog"] or {}
        return {server: os.path.join(os.path.dirname(node.source.file), node.value) for server, node in nodes.items()}

    def digest(self) -> str:
        content = {name: group.plain() for name, group in self.groups.items() if group.value}
        content |= {name: self.settings[name] for name in ("name", "visibility")}
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]

    def _read_files(self) -> bool:
        try:
            files = policy_files(self.path)
        except PolicyError as error:
            self.findings += error.findings
            return False
        roots = [read_file(file, self.findings) for file in files]
        usable = [root for root in roots if root and self._is_mapping(root, "a policy's sections")]
        for root in usable:
            self._add_file(root)
        if usable:
            self.top.source = usable[0].source
        return len(usable) == len(files)

    def _add_file(self, root: Node) -> None:
        self.sources[root.source.file] = root.source
        if stray := next((key for key in _OTHER_FILES if key in root.keys), ""):
            message = f"a policy file has no key `{stray}`"
            self.findings.append(root.keys[stray].finding("unknown-key", message, _OTHER_FILES[stray]))
        else:
            self._check_keys(root, root, "a policy file", SETTINGS, _GROUPS)
        for name, node in root.value.items():
            if name == "version":
                self._read(SETTINGS[name].kind, node)
            elif name in SETTINGS:
                self._add(self.top, root, name, name)
            elif name in self.groups and self._is_mapping(node, f"a mapping under `{name}`"):
                self.top.keys.setdefault(name, root.keys[name])
                for inner in node.value:
                    self._add(self.groups[name], node, inner, f"{name}.{inner}")
                if name == "budgets":
                    self._check_keys(node, node, "`budgets`", BUDGETS)

    def _add(self, merged: Node, node: Node, key: str, label: str) -> None:
        if key in merged.value:
            message = f"`{label}` is given twice; the other is at {merged.keys[key].place}"
            self.findings.append(node.keys[key].finding("duplicate-key", message, "remove or rename one"))
        else:
            merged.keys[key], merged.value[key] = node.keys[key], node.value[key]

    def _is_mapping(self, node: Node, what: str, hint: str = "") -> bool:
        if not isinstance(node.value, dict) and node.value is not BROKEN:
            self.findings.append(expected(node, what, hint or "write `key: value` lines").finding)
        return isinstance(node.value, dict)

    def _check_keys(
        self, node: Node, owner: Node, label: str, fields: dict[str, Field], more: Iterable[str] = ()
    ) -> None:
        known = [*fields, *more]
        unknown = node.keys.keys() - known
        for key in unknown:
            hint = suggest(key, known, f"the keys are {listing(known, len(known))}")
            self.findings.append(node.keys[key].finding("unknown-key", f"{label} has no key `{key}`", hint))
        misspelled = {closest(key, known) for key in unknown}
        for name, field in fields.items():
            if field.required and name not in node.keys and name not in misspelled:
                hint = "add `version: 1`" if name == "version" else f"add `{name}`. {field.doc}"
                self.findings.append(owner.finding("missing-key", f"{label} needs `{name}`", hint))

    def _read(self, kind: Kind, node: Node) -> Any:
        try:
            return BROKEN if node.value is BROKEN else kind.read(node, self.findings)
        except ReadError as mistake:
            self.findings.append(mistake.finding)
            return BROKEN

    def _fields(self, node: Node, fields: dict[str, Field]) -> dict[str, Any]:
        given = node.value
        return {
            name: self._read(field.kind, given[name]) if name in given else _default(field)
            for name, field in fields.items()
        }

    def _declarations(self, name: str) -> dict[str, Any]:
        kind, nodes = DECLARATIONS[name].kind, self.groups[name].value
        return {key: BROKEN if node.contains(BROKEN) else self._read(kind, node) for key, node in nodes.items()}

    def _rules(self, section: str) -> list[Entry]:
        group, fields = self.groups[section], SECTIONS[section].fields
        entries = []
        for id in sorted(group.value):
            key, node = group.keys[id], group.value[id]
            hint = f"indent `{id}` under a rule's id" if id in fields else ""
            if self._is_mapping(node, f"the fields of `{section}.{id}`, such as `tools`", hint):
                self._check_keys(node, key, f"`{section}.{id}`", fields)
            else:
                node = _mapping(key.source)
            entries.append(Entry(section, id, key, node, self._fields(node, fields)))
        return entries


def _mapping(source: Source) -> Node:
    node = Node({}, source, 0, 0)
    node.keys = {}
    return node


def _default(field: Field) -> Any:
    return field.default and field.kind.read(Node(field.default, Source("(default)"), 0, 0), [])
