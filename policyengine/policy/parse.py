"""Stage 1: read each file against the format, and parse its CEL. No other file and no tool is known here."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from policyengine._text import closest, listing, suggest
from policyengine.errors import Finding
from policyengine.policy.expression import Expression, Message
from policyengine.policy.fields import Field
from policyengine.policy.kinds import Kind, expected
from policyengine.policy.reader import BROKEN, parse_yaml
from policyengine.policy.sections import SECTIONS
from policyengine.policy.source import Node, ReadError, Source
from policyengine.policy.spec import BUDGETS, DECLARATIONS, SETTINGS

# The top-level keys whose mappings are merged across files.
GROUPS = ["budgets", *DECLARATIONS, *SECTIONS]
# Keys that show a file to be of another kind. Its other keys are then not reported one by one.
_OTHER_FILES = {
    "tests": "tests go in a file named *_test.yaml, which `policyengine test` runs",
    **dict.fromkeys(["policy", "store", "mcpServers"], "settings go in a file named policyengine.yaml"),
}


class Definition(Struct, frozen=True):
    """A setting, budget, declaration or rule: where it is written, and its parsed value or BROKEN."""

    key: Node
    node: Node
    value: Any


class ParsedRule(Struct, frozen=True, eq=False):
    """A rule as written. `fields` has every field of its section, with BROKEN for an invalid one."""

    section: str
    id: str
    key: Node
    node: Node
    fields: dict[str, Any]

    @property
    def name(self) -> str:
        return f"{self.section}.{self.id}"

    @property
    def phase(self) -> str:
        return SECTIONS[self.section].phase

    @property
    def into(self) -> str:
        """The name that a `state` or `sources` rule writes to."""
        return self["into"] or self.id

    def __getitem__(self, field: str) -> Any:
        """Return a field's value, or None if it is unset, invalid or not a field of this section."""
        value = self.fields.get(field)
        return None if value is BROKEN else value

    def expressions(self) -> Iterator[tuple[str, Expression]]:
        """Yield each expression with the name of its field, such as `by` or `remember.key`. `when` comes first."""
        for field, value in self.fields.items():
            if isinstance(value, Expression):
                yield field, value
            elif isinstance(value, Message):
                yield from ((field, part) for part in value.parts if isinstance(part, Expression))
            elif isinstance(value, dict):
                yield from ((f"{field}.{key}", part) for key, part in value.items() if isinstance(part, Expression))


class ParsedFile(Struct, frozen=True):
    """What one file defines. A file that is not a YAML mapping has `parsed_ok` false, and defines nothing."""

    source: Source
    parsed_ok: bool
    headings: dict[str, Node]  # the top-level keys
    settings: dict[str, Definition]
    groups: dict[str, dict[str, Definition]]
    findings: list[Finding]


def parse(sources: Iterable[Source]) -> list[ParsedFile]:
    """Parse each source. Mistakes become the findings of its result, and are never raised."""
    return [_parse_file(source) for source in sources]


def field_values(fields: dict[str, Field], given: dict[str, Any]) -> dict[str, Any]:
    """Return a value for each field, in the format's order: the given one, or else its default."""
    return {name: given[name] if name in given else _default(field) for name, field in fields.items()}


def _parse_file(source: Source) -> ParsedFile:
    findings: list[Finding] = []
    root = parse_yaml(source, findings)
    if root is None or not _is_mapping(root, "a policy's sections", findings):
        return ParsedFile(source, False, {}, {}, {}, findings)

    if stray := next((key for key in _OTHER_FILES if key in root.keys), ""):
        message = f"a policy file has no key `{stray}`"
        findings.append(root.keys[stray].finding("unknown-key", message, _OTHER_FILES[stray]))
    else:
        findings += _key_findings(root, root, "a policy file", SETTINGS, GROUPS)
    groups = {
        name: _parse_group(name, node, findings)
        for name, node in root.value.items()
        if name in GROUPS and _is_mapping(node, f"a mapping under `{name}`", findings)
    }
    return ParsedFile(source, True, root.keys, _parse_settings(root, SETTINGS, findings), groups, findings)


def _parse_settings(mapping: Node, fields: dict[str, Field], findings: list[Finding]) -> dict[str, Definition]:
    return {
        name: Definition(mapping.keys[name], node, _read(fields[name].kind, node, findings))
        for name, node in mapping.value.items()
        if name in fields
    }


def _parse_group(group: str, mapping: Node, findings: list[Finding]) -> dict[str, Definition]:
    if group == "budgets":
        findings += _key_findings(mapping, mapping, "`budgets`", BUDGETS)
        return _parse_settings(mapping, BUDGETS, findings)
    definitions = {}
    for name, node in mapping.value.items():
        key = mapping.keys[name]
        if group in SECTIONS:
            value = _parse_rule(group, key, node, findings)
        elif node.contains(BROKEN):
            value = BROKEN
        else:
            value = _parse_field(f"{group}.{name}", key, node, DECLARATIONS[group], findings)
        definitions[name] = Definition(key, node, value)
    return definitions


def _parse_rule(section: str, key: Node, node: Node, findings: list[Finding]) -> ParsedRule:
    id = key.value
    fields = SECTIONS[section].fields
    hint = f"indent `{id}` under a rule's id" if id in fields else ""
    if _is_mapping(node, f"the fields of `{section}.{id}`, such as `tools`", findings, hint):
        return ParsedRule(section, id, key, node, _parse_fields(f"{section}.{id}", key, node, fields, findings))
    node = Node({}, key.source, 0, 0)
    node.keys = {}
    return ParsedRule(section, id, key, node, field_values(fields, {}))


def _parse_fields(
    label: str, key: Node, mapping: Node, fields: dict[str, Field], findings: list[Finding]
) -> dict[str, Any]:
    findings += _key_findings(mapping, key, f"`{label}`", fields)
    given = {
        name: _parse_field(f"{label}.{name}", mapping.keys[name], node, fields[name], findings)
        for name, node in mapping.value.items()
        if name in fields
    }
    return field_values(fields, given)


def _parse_field(label: str, key: Node, node: Node, field: Field, findings: list[Finding]) -> Any:
    value = _read(field.kind, node, findings)
    if field.fields and value is not BROKEN:
        return _parse_fields(label, key, node, field.fields, findings)
    return value


def _is_mapping(node: Node, what: str, findings: list[Finding], hint: str = "") -> bool:
    if isinstance(node.value, dict):
        return True
    if node.value is not BROKEN:
        findings.append(expected(node, what, hint or "write `key: value` lines").finding)
    return False


def _key_findings(
    mapping: Node, owner: Node, label: str, fields: dict[str, Field], other_keys: Iterable[str] = ()
) -> Iterator[Finding]:
    """Report unknown keys, and required keys that are missing rather than misspelled."""
    known = [*fields, *other_keys]
    unknown = mapping.keys.keys() - known
    for key in unknown:
        hint = suggest(key, known, f"the keys are {listing(known, len(known))}")
        yield mapping.keys[key].finding("unknown-key", f"{label} has no key `{key}`", hint)
    misspelled = {closest(key, known) for key in unknown}
    for name, field in fields.items():
        if field.required and name not in mapping.keys and name not in misspelled:
            hint = "add `version: 1`" if name == "version" else f"add `{name}`. {field.doc}"
            yield owner.finding("missing-key", f"{label} needs `{name}`", hint)


def _read(kind: Kind, node: Node, findings: list[Finding]) -> Any:
    if node.value is BROKEN:
        return BROKEN
    try:
        return kind.read(node, findings)
    except ReadError as error:
        findings.append(error.finding)
        return BROKEN


def _default(field: Field) -> Any:
    if not field.default:
        return field.default
    return field.kind.read(Node(field.default, Source("(default)"), 0, 0), [])
