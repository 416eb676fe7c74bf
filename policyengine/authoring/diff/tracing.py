"""Runs conditions on concrete inputs, and records how their parts evaluate. This only guides `fuzzing`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from copy import copy
from functools import cache, partial
from typing import Any

from policyengine import cel
from policyengine.authoring.diff.signatures import tree_signature
from policyengine.cel.functions import FUNCTIONS
from policyengine.cel.lowering import Program, build
from policyengine.cel.tree import Typed

Difference = tuple[Typed, Typed]  # what stands at one place in the old tree and in the new

# A step is one recorded value. Preparing an input, and starting a tree, take about as long as this many.
_STEPS_PER_INPUT = 100
_STEPS_PER_TREE = 6
_HASHED = frozenset({"string", "int"})


def differences(old: Typed, new: Typed, seen: set[Difference]) -> Iterator[Difference]:
    """Yield the places where two trees differ and that are not in `seen`, children first."""
    if tree_signature(old) == tree_signature(new) or (old, new) in seen:
        return
    seen.add((old, new))
    if is_same_operation(old, new):
        for pair in zip(old.args, new.args, strict=True):
            yield from differences(*pair, seen)
    yield old, new


def is_same_operation(old: Typed, new: Typed) -> bool:
    """Return whether two nodes can differ only in their arguments."""
    return bool(old.args) and (old.kind, old.value, len(old.args)) == (new.kind, new.value, len(new.args))


class Tracer:
    """Lowers trees with probes in them. A comprehension that several trees share runs once for each input."""

    def __init__(self, watched: Collection[Typed]) -> None:
        """The values of the `watched` nodes are recorded, and those of every test."""
        self._watched = set(map(tree_signature, watched))
        self._trees: dict[str, Typed] = {}
        self._programs: dict[str, Program] = {}
        self._functions = cache(lambda name: cache(FUNCTIONS[name].call))  # inputs have most of their text in common
        self._names: dict[str, Any] = {}
        self.steps = 0  # the work done so far, which does not depend on the machine
        self.values: dict[str, list[Any]] = defaultdict(list)  # by node's signature, for the current input

    def start(self, names: Mapping[str, Any]) -> None:
        """Begin on a new input."""
        self.steps += _STEPS_PER_INPUT + sum(map(len, self.values.values()))
        self._names = _Names(self, names)
        self.values = defaultdict(list)

    def outcome(self, tree: Typed) -> bool | None:
        """Return a condition's value, or None for an error."""
        with suppress(cel.CelError):
            return self._names[self._register(tree)] is True
        return None

    def run(self, key: str) -> Any:
        """Evaluate the tree that has this signature."""
        self.steps += _STEPS_PER_TREE
        if key not in self._programs:
            self._programs[key] = build(self._probed(self._trees[key]))
        return self._programs[key](self._names)

    def _register(self, tree: Typed) -> str:
        key = tree_signature(tree)
        self._trees.setdefault(key, tree)
        return key

    def _probed(self, node: Typed) -> Typed:
        if not node.args:
            return node
        probed = copy(node)
        probed.args = tuple(self._reference(arg) if _is_shared(arg) else self._probed(arg) for arg in node.args)
        if _is_worth_remembering(node):
            probed.kind, probed.value = "apply", self._functions(node.value)
        key = tree_signature(node)
        if key in self._watched or (node.type.kinds == {"bool"} and node.kind != "!"):
            return Typed(node, "apply", partial(self._record, key), (probed,), node.type, node.type_is_exact)
        return probed

    def _reference(self, node: Typed) -> Typed:
        return Typed(node, "name", self._register(node), (), node.type, node.type_is_exact)

    def _record(self, key: str, value: Any) -> Any:
        self.values[key].append(value)
        return value

    def knows(self, key: str) -> bool:
        """Return whether a name is the signature of a tree."""
        return key in self._trees


def _is_worth_remembering(node: Typed) -> bool:
    is_function = node.kind == "call" and not (FUNCTIONS[node.value].concatenates or FUNCTIONS[node.value].comparison)
    return is_function and all(arg.has_kind(_HASHED) for arg in node.args)


def _is_shared(node: Typed) -> bool:
    return node.kind == "loop" and bool(node.free) and node.is_invariant


class _Names(dict[str, Any]):
    """CEL's names, and each tree's value under its signature."""

    def __init__(self, tracer: Tracer, names: Mapping[str, Any]) -> None:
        super().__init__(names)
        self._tracer = tracer
        self._failed: set[str] = set()

    def __missing__(self, key: str) -> Any:
        if self._tracer.knows(key) and key not in self._failed:
            try:
                self[key] = self._tracer.run(key)
                return self[key]
            except Exception:  # as in dispatch, any failure is the expression's error
                self._failed.add(key)
        raise cel.CelError("it cannot be evaluated")
