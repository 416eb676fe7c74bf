"""Find the nested objects whose fields an expression reads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from policyengine.cel.tree import Typed

ObjectPath = tuple[str, ...]
ANY = "*"  # any item of a list, or any value of a map


class _Source(NamedTuple):
    """A part of the root that a value may be, or may hold."""

    path: ObjectPath
    wrappers: int = 0  # how many lists and maps the expression has built around it


_Scope = Mapping[int, set[_Source]]


def objects_read(tree: Typed, root: str) -> frozenset[ObjectPath]:
    """Return the paths under the name `root` of the objects whose fields `tree` reads or tests for."""
    tracer = _Tracer(root)
    tracer.trace(tree, {})
    return frozenset(tracer.objects - {()})


def _wrapped(sources: set[_Source]) -> set[_Source]:
    return {_Source(path, wrappers + 1) for path, wrappers in sources}


def _members(sources: set[_Source], key: str) -> set[_Source]:
    return {_Source(path, wrappers - 1) if wrappers else _Source((*path, key)) for path, wrappers in sources}


class _Tracer:
    def __init__(self, root: str) -> None:
        self.root = root
        self.objects: set[ObjectPath] = set()
        self.traced: dict[Typed, set[_Source]] = {}  # the uses of a variable share one tree

    def trace(self, node: Typed, scope: _Scope) -> set[_Source]:
        """Record the objects that `node` reads, and return where its own value may come from."""
        if node.kind == "name":
            return {_Source(())} if node.value == self.root else set()
        if node.kind == "local":
            return scope[node.value]
        if node.kind == "loop":
            if not node.is_invariant:
                return self._trace_loop(node, scope)
            if node not in self.traced:
                self.traced[node] = self._trace_loop(node, scope)
            return self.traced[node]
        operands = [self.trace(arg, scope) for arg in node.args]
        if node.kind in ("select", "has", "index", "in"):
            position = 1 if node.kind == "in" else 0
            if "map" in node.args[position].type.containers:
                self.objects.update(path for path, wrappers in operands[position] if not wrappers)
        if not node.type.containers:
            return set()
        if node.kind in ("select", "index"):
            return _members(operands[0], node.value if node.kind == "select" else ANY)
        sources = set[_Source]().union(*operands)
        return _wrapped(sources) if node.kind in ("list", "map") else sources

    def _trace_loop(self, node: Typed, scope: _Scope) -> set[_Source]:
        macro, variables = node.value
        container = self.trace(node.args[0], scope)
        inner = {**scope, variables[0]: set(), variables[-1]: _members(container, ANY)}
        results = [self.trace(part, inner) for part in node.args[1:]]
        if macro == "filter":
            return container
        return results[-1] if macro == "transformMapEntry" else _wrapped(results[-1])
