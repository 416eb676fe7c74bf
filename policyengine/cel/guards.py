"""What a condition shows when it is true, and when it is false: that a field is present, not null, or of a type."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from policyengine.cel.tree import NOTHING, Guard, Typed
from policyengine.cel.types import BOOL
from policyengine.cel.values import TypeValue

Guards = frozenset[Guard]


def of_equality(left: Typed, right: Typed) -> tuple[Guards, Guards]:
    (left_true, left_false), (right_true, right_false) = _of_one_side(left, right), _of_one_side(right, left)
    return left_true | right_true, left_false | right_false


def _of_one_side(one: Typed, other: Typed) -> tuple[Guards, Guards]:
    if other.truth is not None and one.type is BOOL:
        return (one.if_true, one.if_false) if other.truth else (one.if_false, one.if_true)
    if one.kind == "call" and one.value == "type" and len(one.args) == 1 and (path := one.args[0].path):
        if other.value is not TypeValue.null:
            return frozenset({("not null", path), ("type tested", path)}), NOTHING
        return NOTHING, frozenset({("not null", path)})
    if one.path and "null" in one.type.kinds:
        if other.type.kinds == {"null"}:
            return NOTHING, frozenset({("not null", one.path)})
        if "null" not in other.type.possible:
            return frozenset({("not null", one.path)}), NOTHING
    return NOTHING, NOTHING


def of_logic(decisive: bool, operands: Sequence[Typed]) -> tuple[Guards, Guards]:
    """`||` is true when any operand is, and false when all are; `&&` is the reverse."""
    deciders = [each for each in operands if each.truth in (None, decisive)]
    if decisive:
        return _common(each.if_true for each in deciders), NOTHING.union(*[each.if_false for each in operands])
    return NOTHING.union(*[each.if_true for each in operands]), _common(each.if_false for each in deciders)


def of_choice(test: Typed, yes: Typed, no: Typed) -> tuple[Guards, Guards]:
    ways = [(test.if_true, yes), (test.if_false, no)]
    if_true = _common(guards | each.if_true for guards, each in ways if each.truth is not False)
    return if_true, _common(guards | each.if_false for guards, each in ways if each.truth is not True)


def _common(ways: Iterable[Guards]) -> Guards:
    return frozenset.intersection(*list(ways) or [NOTHING])
