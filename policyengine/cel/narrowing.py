"""What a condition shows when it is true, and when it is false: that a field is present, not null, or of a type."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from policyengine.cel.runtime import TypeValue
from policyengine.cel.tree import NOTHING, Guard, Typed
from policyengine.cel.types import BOOL, Type

Guards = frozenset[Guard]


def on(what: str, *subjects: Typed) -> Guards:
    return frozenset((what, each.path) for each in subjects if each.path)


def of_equality(left: Typed, right: Typed) -> tuple[Guards, Guards]:
    (left_true, left_false), (right_true, right_false) = _of_one_side(left, right), _of_one_side(right, left)
    return left_true | right_true, left_false | right_false


def _of_one_side(one: Typed, other: Typed) -> tuple[Guards, Guards]:
    if one.type is BOOL and other.truth is not None:
        return (one.if_true, one.if_false) if other.truth else (one.if_false, one.if_true)
    return _of_options(one, other.type, [other.value] if other.kind == "const" else [])


def of_membership(item: Typed, container: Typed) -> tuple[Guards, Guards]:
    known = container.value if container.kind == "const" and isinstance(container.value, list) else []
    return _of_options(item, container.type.item, known)


def _of_options(one: Typed, options: Type, known: list[Any]) -> tuple[Guards, Guards]:
    """`one` is tested for being among values of the type `options`; `known` lists them if they are constant."""
    if one.kind == "call" and one.value == "type" and len(one.args) == 1:
        return _of_type_test(one.args[0], {each.name for each in known if isinstance(each, TypeValue)})
    if "null" not in one.type.kinds:
        return NOTHING, NOTHING
    if "null" not in options.possible:
        return on("not null", one), NOTHING
    return NOTHING, on("not null", one) if None in known else NOTHING


def _of_type_test(subject: Typed, kinds: set[str]) -> tuple[Guards, Guards]:
    """The branch in which the value is not of its declared type is for other tools, so no type is wrong there."""
    not_null, tested = on("not null", subject), on("type tested", subject)
    if_true, if_false = (NOTHING, not_null) if "null" in kinds else (not_null, NOTHING)
    declared = kinds & subject.type.possible - {"null"}
    return (if_true, if_false | tested) if declared else (if_true | tested, if_false)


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
