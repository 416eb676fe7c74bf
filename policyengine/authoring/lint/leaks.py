"""Warnings about values that get past a `results` rule, and about `state` that stands in for a label."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from policyengine.authoring.naming import write_words
from policyengine.cel import Type
from policyengine.cel.tree import Typed
from policyengine.errors import Finding
from policyengine.filtering.results import WRAPPER
from policyengine.policy.checked import CheckedDocument
from policyengine.policy.parse import ParsedRule
from policyengine.policy.polarity import signed_nodes
from policyengine.policy.section_checks import inside_lists
from policyengine.policy.source import Node

# Fields of one output schema that are looked at, nearest first. A schema may refer to itself.
_MAX_FIELDS = 500
_ANY_KEY = "*"
_THROUGH_A_MAP = "no path passes through a map's own keys: have the tool return a list, or use `mask` or `withhold`"


def missed_fields(checked: CheckedDocument) -> Iterator[Finding]:
    """Warn of a `drop` path that one of its tools lacks, if that tool returns such a field somewhere else."""
    items_by_tool: dict[str, list[Node]] = {}
    for rule in checked.document.rules["results"]:
        for name in checked.coverage[rule].live if rule["drop"] else ():
            items_by_tool.setdefault(name, []).extend(rule["drop"])
    warned = set()
    for name, items in sorted(items_by_tool.items()):
        paths = _paths_in(checked.symbols[name].result)
        dropped = tuple(f"{item.value.removeprefix(WRAPPER + '.')}." for item in items)
        kept = [path for path in paths if not f"{path}.".startswith(dropped)]
        for item in items:
            path = next((path for path in kept if path.endswith(f".{item.value}")), None)
            if path and item.value not in paths and id(item) not in warned:
                warned.add(id(item))
                message = f"`{name}` returns this field as `{path}`, which is not dropped"
                hint = _THROUGH_A_MAP if _ANY_KEY in path.split(".") else f"add `{path}` to `drop`"
                yield item.warning("missed-field", message, hint)


def _paths_in(result: Type) -> list[str]:
    """Return the paths of a result's fields, nearest first. They leave out the key of a wrapper."""
    if result.shape and result.shape.fields.keys() == {WRAPPER}:
        result = result.shape.fields[WRAPPER]()
    pending = [("", result)]
    for prefix, value in islice(pending, _MAX_FIELDS):  # the list grows as the loop runs
        if shape := inside_lists(value).shape:
            fields = {**shape.fields, _ANY_KEY: shape.rest} if shape.rest else shape.fields
            pending += [(f"{prefix}{name}.", field()) for name, field in fields.items()]
    return [prefix.removesuffix(".") for prefix, _ in pending[1:]]


def dropped_values(checked: CheckedDocument) -> Iterator[Finding]:
    """Warn of a message that reads state which may hold what a `results` rule removes."""
    removed_by = {}
    for capture in checked.document.rules["state"]:
        for rule in checked.document.rules["results"]:
            if _may_keep(checked, capture, rule):
                removed_by[capture.into] = rule
    if not removed_by:
        return
    for rule in checked.coverage:
        for field, expression in rule.expressions():
            reads = checked.reads_of(expression) if field == "message" else frozenset()
            if name := next((name for name in removed_by if not reads.isdisjoint({f"state.{name}", "state.*"})), ""):
                message = f"`state.{name}` may hold what `{removed_by[name].name}` removes, and this message shows it"
                yield expression.node.warning("leaks-result", message, "remember only the fields that may be shown")


def _may_keep(checked: CheckedDocument, capture: ParsedRule, rule: ParsedRule) -> bool:
    if rule["observe"] or checked.coverage[capture].live.isdisjoint(checked.coverage[rule].live):
        return False
    reads = checked.reads_of(capture["value"]) | checked.reads_of(capture["key"])
    if rule["withhold"]:
        return "result" in reads
    dropped = {f"result.{item.value.partition('.')[0]}" for item in rule["drop"] or ()}
    return bool(dropped) and not reads.isdisjoint({"result.*", *dropped})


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
