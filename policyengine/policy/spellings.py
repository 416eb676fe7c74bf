"""Finds constants that an argument can never equal, because rules see that argument in one canonical spelling.

A UUID, host name or mail domain reaches rules in lower case. A rule that compares it with upper case would never match.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Literal

from policyengine import cel
from policyengine.catalog import Tool
from policyengine.errors import Finding
from policyengine.policy.expression import finding_at

_Path = tuple[str | None, ...]  # keys below `args`, with None for any item of a list
_Locals = Mapping[int, _Path | None]  # comprehension variables
_Part = Literal["whole", "end", "any"]

_PARTS: dict[str, _Part] = {".endsWith": "end", ".startsWith": "any", ".contains": "any"}
# A UUID or host name, and an IPv6 address. A format that rewrites either has no upper case anywhere.
_UPPER_CASE_SAMPLES = ("A" * 32, "A::A")


def unmatchable_constants(result: cel.Checked, tool: Tool) -> Iterator[Finding]:
    """Yield an error for each constant that is compared with an argument and is not in the argument's spelling."""
    if "args" not in result.tree.free:
        return
    comparisons = list(_comparisons(result.tree, {}))
    if not comparisons or tool.canonical is None:
        return
    compared = {text for _, constant, _ in comparisons for text in _texts(constant)}
    for path, constant, part in comparisons:
        for text in _texts(constant):
            canonical = _respell_part(partial(_respell, tool.canonical, path), text, part)
            if canonical not in compared:
                message = f"rules see this argument of `{tool.name}` in canonical form, so it never matches `{text}`"
                yield finding_at(constant, "never-equal", message, f"write `{canonical}`")
                break


def _respell_part(respell: Callable[[str], str], text: str, part: _Part) -> str:
    """Return how the canonical form spells a text that stands for one part of a value."""
    if part == "whole":
        return respell(text)
    if any(respell(sample) != sample for sample in _UPPER_CASE_SAMPLES):
        return text.lower() if text.isascii() else text
    if "@" in text:
        return respell(f"a{text}").removeprefix("a")
    return respell(f"a@a{text}").removeprefix("a@a") if part == "end" else text  # only a mail domain is in lower case


def _comparisons(node: cel.Node, bound: _Locals) -> Iterator[tuple[_Path, cel.Node, _Part]]:
    """Yield each argument path with a constant that it is compared with, and the part that the constant stands for."""
    if node.kind == "call" and node.value in _PARTS and len(node.args) == 2:
        if _texts(node.args[1]) and (path := _path(node.args[0], bound)):
            yield path, node.args[1], _PARTS[node.value]
    elif node.kind in ("==", "in", "index"):
        for value, constant in (node.args, node.args[::-1]):
            is_field_name = node.kind == "index" and constant is node.args[1]
            if is_field_name or not _texts(constant):
                continue
            if path := _path(value, bound):
                is_list = value is node.args[1] if node.kind == "in" else isinstance(constant.value, list)
                yield (*path, None) if is_list else path, constant, "whole"
            elif (address := _address_of_domain(value)) and (path := _path(address, bound)):
                yield path, constant, "end"
    elif node.kind == "loop":
        _, variables = node.value
        container = _path(node.args[0], bound)
        bound = {**bound, variables[-1]: (*container, None) if container else None}
    for operand in node.args:
        yield from _comparisons(operand, bound)


def _address_of_domain(node: cel.Node) -> cel.Node | None:
    """Return `address`, if the node is `address.split('@')[1]`."""
    if node.kind != "index" or (node.args[1].kind, node.args[1].value) != ("const", 1):
        return None
    split = node.args[0]
    return split.args[0] if (split.kind, split.value) == ("call", ".split") and _texts(split.args[1]) == ["@"] else None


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
