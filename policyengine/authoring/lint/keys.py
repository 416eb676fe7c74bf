"""Warnings about a `key` or `per` with a part that is null or empty when an argument is left out."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from policyengine import cel
from policyengine.catalog import Tool
from policyengine.cel.tree import Path, Typed
from policyengine.errors import Finding
from policyengine.policy.checked import CheckedDocument
from policyengine.policy.expression import finding_at
from policyengine.policy.parse import ParsedRule

_BLANK: tuple[Any, ...] = (None, "", [], {})


def blank_parts(checked: CheckedDocument) -> Iterator[Finding]:
    """Warn of each part of an idempotency `key` or a limit's `per` that is blank without an optional argument."""
    for section, field in (("idempotency", "key"), ("limits", "per")):
        for rule in checked.document.rules[section]:
            yield from _in_field(checked, rule, field)


def _in_field(checked: CheckedDocument, rule: ParsedRule, field: str) -> Iterator[Finding]:
    variants = checked.coverage[rule].expressions.get(rule[field])
    if variants is None:
        return
    tested = checked.reads_of(rule["when"])  # the rule may be meant only for calls that give these
    for group, result in variants:
        tool = checked.visible_tool(group.first)
        for part in _parts(result.tree):
            path = _blanking_argument(replace(result, tree=part), tool)
            if path and tested.isdisjoint({f"args.{path[0]}", "args.*"}):
                message = f"without `{'.'.join(path)}`, this part of `{field}` is null or empty, which is an error"
                hint = "use `call.digest`, or fall back" if field == "key" else "fall back"
                yield finding_at(part, "unguarded-optional", message, f"{hint} to text such as `'none'`", "warning")


def _parts(tree: Typed) -> list[Typed]:
    """Return the values in a list or a map, at any depth, or else the tree itself."""
    if tree.kind not in ("list", "map"):
        return [tree]
    values = tree.args if tree.kind == "list" else tree.args[1::2]
    return [part for value in values for part in _parts(value)]


def _blanking_argument(part: cel.Checked, tool: Tool) -> Path:
    """Return the path of an argument whose absence makes the part blank, or an empty path."""
    if part.tree.path == ("args",):
        return next(((name,) for name, default in tool.defaults.items() if default in _BLANK), ())
    path = _only_argument(part.tree)
    if not path:
        return ()
    sent: dict[str, Any] = {}
    for parent in reversed(path[:-1]):
        sent = {parent: sent}
    try:
        value = cel.lower(part)({"args": tool.with_defaults(sent)})
    except Exception:  # it needs a required argument, or a name that only a real call has
        return ()
    return path if value in _BLANK else ()


def _only_argument(tree: Typed) -> Path:
    """Return the path under `args` of the one field that a tree reads, or an empty path if there is no such field."""
    paths = {node.path[1:] for node in cel.walk(tree) if node.path[:1] == ("args",)}
    longest = max(paths, key=len, default=())
    is_only = all(path == longest[: len(path)] for path in paths)
    return longest if is_only and all(isinstance(step, str) for step in longest) else ()
