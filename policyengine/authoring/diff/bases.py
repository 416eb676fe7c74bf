"""Changes to a base that a proof would miss, as it sees only the sample tools and one value of each parameter."""

from __future__ import annotations

from collections.abc import Iterator

from policyengine._text import listing
from policyengine.authoring.diff.tightening import is_tightening
from policyengine.policy.checked import CheckedDocument
from policyengine.policy.link import Document
from policyengine.policy.parse import ParsedRule


def base_changes(old: CheckedDocument, new: CheckedDocument) -> Iterator[str]:
    """Describe each change that may permit more in a policy that extends the base."""
    yield from _widened_parameters(old.document, new.document)
    current = {rule.name: rule for rule in new.document.all_rules()}
    for before in old.document.all_rules():
        after = current.get(before.name)
        if after and _covers_fewer_tools(before, after):
            yield f"{before.name} changed in `tools`, which may match other tools in the policies that extend it"
        if before.section == "exceptions":  # these are compared with their rule
            continue
        parameters = _parameters_read(old, before) | (_parameters_read(new, after) if after else set())
        if parameters and not (after and _is_as_strict(old, before, new, after)):
            names = listing(sorted(parameters))
            yield f"{before.name} changed, and was compared at only one value of {names}"


def _widened_parameters(old: Document, new: Document) -> Iterator[str]:
    for name, definition in new.groups["parameters"].items():
        before = old.groups["parameters"].get(name)
        if before is None or not is_tightening(before.value.schema, definition.value.schema):
            yield f"`parameters.{name}` accepts values that it did not"


def _covers_fewer_tools(old: ParsedRule, new: ParsedRule) -> bool:
    """Return whether a rule lost a name or glob, or an exception gained one."""
    narrow, wide = (new, old) if old.section == "exceptions" else (old, new)
    return "*" not in _selectors(wide) and not _selectors(narrow) <= _selectors(wide)


def _selectors(rule: ParsedRule) -> set[str]:
    written = rule.node.plain().get("tools", "*")
    return {written} if isinstance(written, str) else set(written)


def _exceptions(layer: CheckedDocument, rule: ParsedRule) -> list[ParsedRule]:
    return [each for each in layer.document.rules["exceptions"] if each["rule"] == rule.name]


def _reads(layer: CheckedDocument, rule: ParsedRule) -> set[str]:
    return {path for _, expression in rule.expressions() for path in layer.reads_of(expression)}


def _parameters_read(layer: CheckedDocument, rule: ParsedRule) -> set[str]:
    reads = {path for each in (rule, *_exceptions(layer, rule)) for path in _reads(layer, each)}
    return reads & layer.document.parameters.keys()


def _digest(layer: CheckedDocument, rule: ParsedRule) -> str:
    """Hash a rule as it is written, with all that it reads but the parameters' values."""
    return layer.document.rule_digest(rule, _reads(layer, rule) - layer.document.parameters.keys())


def _is_as_strict(old: CheckedDocument, before: ParsedRule, new: CheckedDocument, after: ParsedRule) -> bool:
    """Return whether a rule is written as it was, and has no new or changed exception."""
    known = {_digest(old, each) for each in _exceptions(old, before)}
    has_new_exception = any(_digest(new, each) not in known for each in _exceptions(new, after))
    return _digest(old, before) == _digest(new, after) and not has_new_exception
