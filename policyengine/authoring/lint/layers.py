"""Warnings about bases, their parameters, and exceptions."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from policyengine._text import closest
from policyengine.authoring.naming import split_words
from policyengine.errors import Finding
from policyengine.policy.base_checker import provoked_by
from policyengine.policy.checked import CheckedDocument, Coverage
from policyengine.policy.parse import ParsedRule
from policyengine.policy.reader import BROKEN
from policyengine.policy.sections import SECTIONS
from policyengine.policy.selection import Selector

# Two names this similar differ by a typo, as `amount` and `amout` do. `path` and `patch` are less similar.
_NEAR = 0.9
# A name that ends in one of these says something about a value, as `path_filter` does, and does not hold the value.
_ABOUT = {"count", "encoding", "filter", "format", "kind", "length", "limit", "mode", "size", "timezone", "type"}


def unbounded_parameters(checked: CheckedDocument) -> Iterator[Finding]:
    """Warn of each parameter of a base that an extender can set to anything."""
    for name, definition in checked.document.groups["parameters"].items():
        if definition.value is not BROKEN and not _is_bounded(definition.value.schema):
            message = f"`{name}` has no bounds, so a policy that extends this base can set it to anything"
            hint = "add `enum`, or a `type` with its `maximum` or `pattern`"
            yield definition.key.warning("unbounded-parameter", message, hint)


def _is_bounded(schema: Any, kinds: Any = None) -> bool:
    """Return whether every type that the schema allows has a bound. A keyword such as `maximum` bounds only one."""
    if not isinstance(schema, dict):
        return schema is False
    kinds = schema.get("type", kinds)
    if "enum" in schema or "const" in schema or any(_is_bounded(part, kinds) for part in schema.get("allOf", ())):
        return True
    choices = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
    if choices and all(_is_bounded(choice, kinds) for choice in choices):
        return True
    return bool(kinds) and all(_bounds(schema, kind) for kind in ([kinds] if isinstance(kinds, str) else kinds))


def _bounds(schema: dict[str, Any], kind: str) -> bool:
    """Return whether a schema bounds the values of one type."""
    if kind in ("number", "integer"):
        has_floor = schema.get("minimum", 0) > 0 or schema.get("exclusiveMinimum", 0) > 0
        return has_floor or "maximum" in schema or "exclusiveMaximum" in schema
    if kind == "string":
        return "pattern" in schema
    if kind == "array":
        return "contains" in schema or _is_bounded(schema.get("items"))
    if kind == "object":
        rest = [schema["additionalProperties"]] if "additionalProperties" in schema else []
        fields = [*schema.get("properties", {}).values(), *rest]
        return bool(fields) and all(map(_is_bounded, fields))
    return True


def lapsed_exceptions(checked: CheckedDocument) -> Iterator[Finding]:
    """Warn of each exception whose date has passed. A policy that extends a base is told only of its own."""
    document = checked.document
    now = datetime.now(UTC)
    for exception in document.rules["exceptions"]:
        if exception["until"] and exception["until"] <= now and (document.applies(exception) or not document.layer):
            message = f"`{exception.name}` lapsed on {exception['until'].date()}"
            yield exception.node.value["until"].warning("lapsed-exception", message, "remove it, or set a later date")


def similar_tools(base: CheckedDocument, extender: str) -> Iterator[Finding]:
    """Warn where a base's name or glob misses a tool only by its server's prefix, its case or its separators."""
    tools = base.tools.definitions
    categories = {rule.id: rule["tools"] or [] for rule in base.document.rules["categories"]}
    exact = Selector(tools)
    respelled: dict[str, set[str]] = {}
    for name, tool in tools.items():
        for spelling in (name, tool.local_name):
            respelled.setdefault(_snake_case(spelling), set()).add(name)
    loose = Selector(respelled)
    for rule, coverage in _restrictions(base):
        for item in (member for listed in rule["tools"] or () for member in categories.get(listed.value, [listed])):
            alike = {name for spelling in loose.select((_snake_case(item.value),)) for name in respelled[spelling]}
            for name in sorted(alike - exact.select((item.value,)) - coverage.selected):
                message = f"`{item.value}` skips a tool whose name differs only in its server, case or separators"
                hint = "widen it, or have the policy add the tool to an open category"
                yield provoked_by(item.warning("similar-tool", message, hint), name, extender)


def _restrictions(base: CheckedDocument) -> Iterator[tuple[ParsedRule, Coverage]]:
    """Yield the rules that are looser for each tool that they skip."""
    for rule, coverage in base.coverage.items():
        if SECTIONS[rule.section].restrains and rule.section != "exceptions":
            yield rule, coverage


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[-.]", "_", name).lower()


def similar_arguments(base: CheckedDocument, extender: str | None = None) -> Iterator[Finding]:
    """Warn where a base's rule skips a tool that has an argument named much like one that the rule reads."""
    for rule, coverage in _restrictions(base):
        read = _arguments(base.reads_of(rule["when"]))
        for name in sorted(coverage.selected - coverage.always) if read else ():
            arguments = base.tools.definitions[name].arguments
            if not read.isdisjoint(arguments):
                continue
            pairs = ((mine, theirs) for mine in sorted(read) for theirs in sorted(arguments) if _is_like(mine, theirs))
            if pair := next((pair for pair in pairs if not _is_read(base, rule.section, name, pair[1])), None):
                finding = _similar(rule, name, *pair)
                yield provoked_by(finding, name, extender) if extender else finding


def _similar(rule: ParsedRule, tool: str, mine: str, theirs: str) -> Finding:
    message = f"`{rule.name}` reads `{mine}`, so it skips `{tool}`, which has `{theirs}`"
    finding: Finding = rule["when"].node.warning("similar-argument", message, f"test `args.{theirs}` too")
    return finding


def _arguments(reads: frozenset[str]) -> set[str]:
    return {path.removeprefix("args.") for path in reads if path.startswith("args.")} - {"*"}


def _is_read(base: CheckedDocument, section: str, tool: str, argument: str) -> bool:
    """Return whether any rule of the section reads this argument of the tool."""
    trees = (tree for rule in base.document.rules[section] for tree in base.coverage[rule].trees(tool).values())
    return any(f"args.{argument}" in tree.reads for tree in trees)


@lru_cache(maxsize=4096)  # pairs of names: teams share most of their tools
def _is_like(mine: str, theirs: str) -> bool:
    """Return whether two names differ by a qualifier (`filePaths` for `path`), a unit (`amount_cents`) or a typo."""
    my_words = _words(mine)
    their_words = _words(theirs)
    if not my_words or not their_words:
        return False
    shared = min(len(my_words), len(their_words))
    if my_words[-shared:] == their_words[-shared:] or "".join(my_words) == "".join(their_words):
        return True
    if len(mine) > 3 and their_words[-1].endswith(mine):  # `filepath`, but not `valid` for `id`
        return True
    if their_words[:-1] == my_words:
        return their_words[-1] not in _ABOUT
    return closest(mine, [theirs], _NEAR) is not None


def _words(name: str) -> list[str]:
    return [word.removesuffix("s") for word in split_words(name)]
