"""The type checker's working state: the scope, what has been read, and the diagnostics so far."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from policyengine.cel import diagnostics, narrowing
from policyengine.cel.cost import MAX_DEPTH, MAX_NODES, Meter
from policyengine.cel.env import Env
from policyengine.cel.errors import CelError, Diagnostic
from policyengine.cel.folding import FOLDING_COST, fold
from policyengine.cel.pending import Pending, PendingDiagnostic
from policyengine.cel.tree import Node, Typed
from policyengine.cel.types import BOOL


class TooComplexError(Exception):
    """The expression, with its variables expanded, exceeds a limit on size or depth."""


class Visitor:
    """Visits a parsed tree. `rules` has a function for each kind of node, which returns the node typed."""

    def __init__(self, env: Env, rules: Mapping[str, Callable[[Visitor, Node], Typed]]) -> None:
        self._rules = rules
        self.env = env
        self.pending: Pending = []
        self.reads: set[str] = set()
        self.scope: list[tuple[str, Typed]] = []  # comprehensions' variables, innermost last
        self.depth = 0
        self.meter = Meter(FOLDING_COST)

    def visit(self, node: Node, whole: bool = True) -> Typed:
        """Type a node. `whole` is false when only one field of the value is wanted."""
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise TooComplexError
        typed = self._rules[node.kind](self, node)
        self.depth -= 1
        if typed.size > MAX_NODES or typed.depth > 2 * MAX_DEPTH:  # checking may add a conversion at each level
            raise TooComplexError
        if whole and len(typed.path) == 1 and "map" in typed.type.possible:
            self.read(typed, "*")
        return typed

    def condition(self, node: Node, hint: str = "") -> Typed:
        typed = self.visit(node)
        if typed.type is not BOOL:
            self.require(node, typed, BOOL.kinds, "bool", hint)
        return typed

    def isolated(self, visit: Callable[[Node], Typed], node: Node) -> tuple[Typed, Pending]:
        """Visit a branch, and return its diagnostics separately, since its guards are not known yet."""
        outer, self.pending = self.pending, []
        typed = visit(node)
        pending, self.pending = self.pending, outer
        return typed, pending

    def read(self, owner: Typed, field: str) -> None:
        if len(owner.path) == 1 and isinstance(owner.path[0], str):
            self.reads.add(f"{owner.path[0]}.{field}")

    def report(self, diagnostic: Diagnostic, *suspects: Typed) -> None:
        """Add a diagnostic, which a test of `type(...)` on one of the `suspects` withdraws."""
        self.pending.append(PendingDiagnostic(diagnostic, narrowing.on("type tested", *suspects)))

    def require(self, node: Node, typed: Typed, kinds: frozenset[str], expected: str, hint: str = "") -> bool:
        if not typed.type.possible & kinds:
            self.report(diagnostics.wrong_type(node, typed.type, expected, hint), typed)
            return False
        if "null" not in kinds:
            self.require_value(node, typed)
        return True

    def require_value(self, node: Node, typed: Typed) -> None:
        if "null" in typed.type.kinds and typed.path and "dyn" not in typed.type.kinds:
            self.pending.append(PendingDiagnostic(diagnostics.unguarded_null(node), narrowing.on("not null", typed)))

    def fold(self, node: Node, typed: Typed, quietly: bool = False) -> Typed:
        """Fold an operation on constants. One that fails is reported, and is kept so that it fails at run time."""
        try:
            return fold(node, typed, self.meter)
        except (CelError, OverflowError) as error:
            if not quietly:
                self.report(diagnostics.failure(node, error))
            return typed
