"""Marks where a rule compares an argument with other data, so that two spellings of one UUID or host are equal there.

Nothing else is respelled. Otherwise a call that names the host `prod` could change how a fact compares with `'PROD'`.
"""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from typing import Any

from msgspec.structs import replace

from policyengine import cel
from policyengine.cel.tree import Typed

RESPELLER = "(respeller)"  # the name under which dispatch supplies the call's `Respeller`


def respell_comparisons(checked: cel.Checked) -> cel.Checked:
    """Return an expression in which the operands of such comparisons are respelled: the same object if it has none."""
    tree = _Rewriter().rewrite(checked.tree) if "args" in checked.tree.free else checked.tree
    return checked if tree is checked.tree else replace(checked, tree=tree)


def respell_value(checked: cel.Checked) -> cel.Checked:
    """Return an expression whose value is respelled, for a value that is stored to be looked up by an argument."""
    return replace(checked, tree=_applied(_whole, checked.tree))


class _Rewriter:
    def __init__(self) -> None:
        self._variables: set[int] = set()  # those of comprehensions that range over values with a format
        self._has_format: dict[Typed, bool] = {}
        self._done: dict[Typed, Typed] = {}  # a variable's tree is shared by its uses, and must stay so

    def rewrite(self, node: Typed) -> Typed:
        if node not in self._done:
            self._may_have_format(node)  # this notes a comprehension's variables before its body is rewritten
            args = tuple(map(self.rewrite, node.args))
            if self._compares_argument(node):
                first = _keys if node.kind == "index" else _whole
                args = (_applied(first, args[0]), *(_applied(_whole, arg) for arg in args[1:]))
            self._done[node] = node if args == node.args else _with_args(node, args)
        return self._done[node]

    def _compares_argument(self, node: Typed) -> bool:
        compares = node.kind in ("==", "in", "index") or (node.kind, node.value) == ("call", "cameFrom")
        unknowns = sum(arg.kind != "const" for arg in node.args)
        return compares and unknowns > 1 and any(map(self._may_have_format, node.args))

    def _may_have_format(self, node: Typed) -> bool:
        """Return whether a value may hold, or be computed from, an argument that has a canonical form."""
        if node not in self._has_format:
            self._has_format[node] = self._find_format(node)
        return self._has_format[node]

    def _find_format(self, node: Typed) -> bool:
        match node.kind:
            case "name":
                return bool(node.value == "args")
            case "local":
                return node.value in self._variables
            case "select" | "index":
                return self._may_have_format(node.args[0]) and not _is_free_text(node)
            case "loop" if self._may_have_format(node.args[0]):
                self._variables.update(node.value[1])
        return any(map(self._may_have_format, node.args))


def _is_free_text(node: Typed) -> bool:
    """Return whether this is an argument whose schema says only `string`, or a list of such strings."""
    text_type = node.type.item if node.type.kinds == {"list"} else node.type
    return node.kind == "select" and bool(node.argument) and text_type is cel.STRING


def _with_args(node: Typed, args: tuple[Typed, ...]) -> Typed:
    changed = copy(node)
    changed.args = args
    return changed


def _applied(function: Callable[[Any, Any], Any], node: Typed) -> Typed:
    if node.kind == "const":
        return node
    respeller = Typed(node, "name", RESPELLER, (), cel.DYN)
    return Typed(node, "apply", function, (respeller, node), node.type, node.type_is_exact)


def _whole(respeller: Any, value: Any) -> Any:
    return respeller(value) if respeller else value


def _keys(respeller: Any, container: Any) -> Any:
    return respeller.keys(container) if respeller else container
