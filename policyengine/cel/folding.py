"""Constant folding: evaluate at load time the operations whose operands are all known."""

from __future__ import annotations

from typing import Any

from policyengine.cel.cost import Meter
from policyengine.cel.errors import CelError, CostError
from policyengine.cel.lowering import build, implementation
from policyengine.cel.tree import Node, Typed
from policyengine.cel.types import DYN, type_of

# Steps spent on folding in one check, a tenth of a second. What costs more is left for run time.
FOLDING_COST = 1_000_000


def constant(node: Node, value: Any) -> Typed:
    """Return a constant in the place of `node`."""
    return Typed(node, "const", value, (), type_of(value))


def failing(node: Node, message: str) -> Typed:
    """Return a node that is an error whenever it is evaluated."""

    def fail() -> None:
        raise CelError(message)

    return Typed(node, "apply", fail, (), DYN)


def fold(node: Node, typed: Typed, meter: Meter) -> Typed:
    """Return `typed` as a constant if it can be evaluated now. Raises the error that evaluating it raises."""
    if typed.free or (typed.kind != "loop" and any(arg.kind != "const" for arg in typed.args)):
        return typed
    try:
        if typed.kind == "loop":
            value = build(typed, meter=meter)({})
        else:
            value = meter.run(implementation(typed), *[arg.value for arg in typed.args])
    except CostError:
        return typed
    folded = constant(node, value)
    is_whole_number = "number" in typed.type.kinds and type(value) is int
    hides_type = typed.kind == "call" and "dyn" in typed.type.kinds
    if is_whole_number or hides_type or typed.kind == "list":
        folded.type = typed.type
    folded.if_true = typed.if_true
    folded.if_false = typed.if_false
    return folded
