"""Warnings about values that get past a `results` rule, and about `state` that stands in for a label."""

from __future__ import annotations

from collections.abc import Iterator

from policyengine._text import listing
from policyengine.authoring.lint.result_fields import (
    ANY_KEY,
    Field,
    Path,
    declared_fields,
    is_masked,
    is_under,
    result_reads,
)
from policyengine.authoring.naming import write_words
from policyengine.cel.tree import Typed
from policyengine.errors import Finding
from policyengine.policy.checked import CheckedDocument
from policyengine.policy.expression import Expression
from policyengine.policy.filters import Mask
from policyengine.policy.parse import ParsedRule
from policyengine.policy.polarity import signed_nodes
from policyengine.policy.source import Node

# Unrelated objects share these names, so dropping one at the top of a result says nothing about the deeper ones.
_GENERIC_NAMES = frozenset({"description", "id", "key", "kind", "name", "status", "title", "type", "url", "value"})
_THROUGH_A_MAP = "no path passes through a map's own keys: have the tool return a list, or use `mask` or `withhold`"


def missed_fields(checked: CheckedDocument) -> Iterator[Finding]:
    """Warn of a `drop` path if one of its tools also returns such a field somewhere that no path reaches."""
    drops_by_layer = [_drops_by_tool(layer) for layer in checked.layers]
    warned = set()
    for name, items in sorted(drops_by_layer[-1].items()):
        fields = declared_fields(checked.symbols[name].result)
        dropped = [_path(item) for drops in drops_by_layer for item in drops.get(name, ())]
        kept = [field for field in fields if not any(is_under(field.path, path) for path in dropped)]
        for item in items:
            if id(item) not in warned and (missed := _missed(_path(item), fields, kept)):
                warned.add(id(item))
                kept = [field for field in kept if field not in missed]  # one reference can repeat many fields
                yield item.warning("missed-field", *_describe_missed(name, missed))


def _drops_by_tool(layer: CheckedDocument) -> dict[str, list[Node]]:
    items_by_tool: dict[str, list[Node]] = {}
    for rule in layer.document.rules["results"]:
        for name in layer.coverage[rule].live if rule["drop"] else ():
            items_by_tool.setdefault(name, []).extend(rule["drop"])
    return items_by_tool


def _path(item: Node) -> Path:
    return tuple(item.value.split("."))


def _missed(path: Path, fields: list[Field], kept: list[Field]) -> list[Field]:
    """Return the kept fields that end in a dropped path, and those that repeat an object that holds such a field."""
    places = {field.path for field in fields if field.path[-len(path) :] == path}
    if path in places and ".".join(path) in _GENERIC_NAMES:
        places = {path}
    return [
        field
        for field in kept
        if field.path in places
        or (field.repeats is not None and any(is_under(place, field.repeats) for place in places))
    ]


def _describe_missed(tool: str, missed: list[Field]) -> tuple[str, str]:
    """Return the message and the hint. Where a schema refers to itself, only dropping the reference is enough."""
    paths = [".".join(field.path) for field in missed]
    if missed[0].repeats is None:
        message = f"`{tool}` returns this field as `{paths[0]}`, which is not dropped"
    else:
        message = f"`{tool}` returns this field again inside `{paths[0]}`, which can nest to any depth"
    if any(ANY_KEY in field.path for field in missed):
        return message, _THROUGH_A_MAP
    return message, f"add {listing(paths)} to `drop`"


def dropped_values(checked: CheckedDocument) -> Iterator[Finding]:
    """Warn of a message that reads state which may hold what a `results` rule removes."""
    for rule, state, _, expression in _shown_state(checked, checked):
        message = f"`{state}` may hold what `{rule.name}` removes, and this message shows it"
        yield expression.node.warning("leaks-result", message, "remember only the fields that may be shown")


def dropped_values_in_bases(checked: CheckedDocument) -> Iterator[Finding]:
    """Warn of a `results` rule if a base's message may show what it removes. A base's state is never filtered."""
    for base in checked.bases:
        for layer in checked.layers:
            for rule, state, reader, _ in _shown_state(base, layer) if layer is not base else ():
                name = base.document.prefix + reader.name
                message = f"`{name}` shows `{state}` in its message, which may hold what `{rule.name}` removes"
                hint = f"ask the owners of `{base.document.layer}` to take the value out of that message"
                yield rule.key.warning("leaks-result", message, hint)


def _shown_state(
    showing: CheckedDocument, filtering: CheckedDocument
) -> Iterator[tuple[ParsedRule, str, ParsedRule, Expression]]:
    """Yield a `results` rule, state that may hold what it removes, and the rule and message that show that state."""
    removed_by = {}
    for capture in showing.document.rules["state"]:
        for rule in filtering.document.rules["results"]:
            tools = showing.coverage[capture].live & filtering.coverage[rule].live
            if tools and not rule["observe"] and _may_keep(showing, capture, rule, tools):
                removed_by[f"state.{capture.into}"] = rule
    if not removed_by:
        return
    for reader in showing.coverage:
        for field, expression in reader.expressions():
            reads = showing.reads_of(expression) if field == "message" else frozenset()
            if state := next((state for state in removed_by if not reads.isdisjoint({state, "state.*"})), ""):
                yield removed_by[state], state, reader, expression


def _may_keep(checked: CheckedDocument, capture: ParsedRule, rule: ParsedRule, tools: frozenset[str]) -> bool:
    reads = checked.reads_of(capture["value"]) | checked.reads_of(capture["key"])
    if rule["withhold"]:
        return "result" in reads
    dropped = {f"result.{item.value.partition('.')[0]}" for item in rule["drop"] or ()}
    if dropped and not reads.isdisjoint({"result.*", *dropped}):
        return True
    return bool(rule["mask"]) and any(
        _holds_masked(variant.tree, rule["mask"])
        for expression, variants in checked.coverage[capture].expressions.items()
        for group, variant in variants
        if expression is not capture["when"] and not tools.isdisjoint(group.names)
    )


def _holds_masked(value: Typed, mask: Mask) -> bool:
    """Return whether a value may hold a field that the mask is known to replace."""
    if value.type.kinds == {"bool"}:
        return False
    for read in result_reads(value):
        fields = [Field((), read.node.type), *declared_fields(read.node.type)] if read.uses_content else []
        if any(is_masked(read.path + field.path, field.type, mask) for field in fields):
            return True
    return False


def taint_flags(checked: CheckedDocument) -> Iterator[Finding]:
    """Warn of a flag that restricts a session after a read, and that a failed read does not set."""
    flags = [rule for rule in checked.document.rules["state"] if _is_flag_on_read(checked, rule)]
    if not flags:
        return
    rules = [rule for section in ("deny", "approve") for rule in checked.document.rules[section] if rule["when"]]
    for rule in rules:
        restricting = set(_restricting_state(checked.check_alone(rule["when"]).tree))
        for flag in [flag for flag in flags if flag.into in restricting]:
            flags.remove(flag)
            message = f"`{rule.name}` relies on `{flag.name}`, which a call that fails does not set, whatever it shows"
            yield flag.key.warning("taint-flag", message, "make it a rule under `labels`, which marks before the call")


def _is_flag_on_read(checked: CheckedDocument, rule: ParsedRule) -> bool:
    if rule["at"] != "success" or rule["key"] or not rule["value"] or "result" in checked.reads_of(rule["when"]):
        return False
    tools = checked.tools.definitions
    reads = any(not write_words(tools[name]) for name in checked.coverage[rule].live)
    return reads and checked.check_alone(rule["value"]).constant is True


def _restricting_state(condition: Typed) -> Iterator[str]:
    """Yield the names under `state` whose being set can only make a condition true."""
    for node, sign in signed_nodes(condition):
        if sign > 0 and node.kind in ("select", "has") and node.args[0].path == ("state",):
            yield node.value
