"""Finds constants that an argument can never equal, because rules see that argument in one canonical spelling.

A UUID, host name or mail domain reaches rules in lower case. A rule that compares it with upper case would never match.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from policyengine import cel
from policyengine.catalog import Tool
from policyengine.errors import Finding
from policyengine.policy.expression import finding_at

_Path = tuple[str | None, ...]  # keys below `args`, with None for any item of a list
_Locals = Mapping[int, _Path | None]  # comprehension variables


def unmatchable_constants(result: cel.Checked, tool: Tool) -> Iterator[Finding]:
    """Yield an error for each constant that is compared with an argument and is not in the argument's spelling."""
    if "args" not in result.tree.free:
        return
    comparisons = list(_comparisons(result.tree, {}))
    if not comparisons or tool.canonical is None:
        return
    compared = {text for _, constant, _ in comparisons for text in _texts(constant)}
    for path, constant, is_suffix in comparisons:
        for text in _texts(constant):
            prefix = ""
            if is_suffix:  # complete it to a mail address
                prefix = "a" if "@" in text else "a@a"
            canonical = _respell(tool.canonical, path, prefix + text).removeprefix(prefix)
            if canonical not in compared:
                message = f"rules see this argument of `{tool.name}` in canonical form, so it never matches `{text}`"
                yield finding_at(constant, "never-equal", message, f"write `{canonical}`")
                break


def _comparisons(node: cel.Node, bound: _Locals) -> Iterator[tuple[_Path, cel.Node, bool]]:
    """Yield each argument path with a constant that it is compared with, and whether that is only a suffix."""
    is_suffix = node.kind == "call" and node.value == ".endsWith"
    if node.kind in ("==", "in") or is_suffix:
        left, right = node.args
        if _texts(right) and (path := _path(left, bound)):
            yield path, right, is_suffix
        elif _texts(left) and not is_suffix and (path := _path(right, bound)):
            yield (*path, None) if node.kind == "in" else path, left, False
    elif node.kind == "loop":
        _, variables = node.value
        container = _path(node.args[0], bound)
        bound = {**bound, variables[-1]: (*container, None) if container else None}
    for operand in node.args:
        yield from _comparisons(operand, bound)


def _path(node: cel.Node, bound: _Locals) -> _Path | None:
    """Return where in the arguments a value is, or None if it is not simply a part of them."""
    if node.kind == "name":
        return () if node.value == "args" else None
    if node.kind == "local":
        return bound.get(node.value)
    if node.kind not in ("select", "index") or (owner := _path(node.args[0], bound)) is None:
        return None
    return (*owner, node.value if node.kind == "select" else None)


def _texts(node: cel.Node) -> list[str]:
    if node.kind != "const":
        return []
    items = node.value if isinstance(node.value, list | dict) else [node.value]
    return [item for item in items if isinstance(item, str)]


def _respell(canonical: Callable[[Any], Any], path: _Path, text: str) -> str:
    value: Any = text
    for key in reversed(path):
        value = [value] if key is None else {key: value}
    value = canonical(value)
    for key in path:
        value = value[0] if key is None else next(iter(value.values()))
    return str(value)
