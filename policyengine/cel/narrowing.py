"""Type narrowing: the guards that a condition establishes when it is true, and when it is false.

A guard says that a field is present, is not null, or has had its type tested.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from policyengine.cel.runtime import TypeValue
from policyengine.cel.tree import NOTHING, Guard, Path, Typed, walk
from policyengine.cel.types import BOOL, Type

Guards = frozenset[Guard]


def on(what: str, *subjects: Typed) -> Guards:
    """Return the guard `what` for each subject that has a path."""
    return frozenset((what, each.path) for each in subjects if each.path)


def _is_type_of(node: Typed) -> bool:
    return node.kind == "call" and node.type.kinds == {"type"}


def type_tested(tree: Typed) -> frozenset[Path]:
    """Return the paths of the values whose type is tested anywhere in `tree`."""
    return frozenset(node.args[0].path for node in walk(tree) if _is_type_of(node) and node.args[0].path)


def null_tested(tree: Typed) -> Guards:
    """Return a `not null` guard for each value that is compared with null, or has its type tested, in `tree`."""
    compared = NOTHING.union(*[node.if_false for node in walk(tree) if node.kind in ("==", "in")])
    return compared | {("not null", path) for path in type_tested(tree)}


def of_equality(left: Typed, right: Typed) -> tuple[Guards, Guards]:
    """Return the guards of `left == right`."""
    (left_true, left_false), (right_true, right_false) = _of_one_side(left, right), _of_one_side(right, left)
    return left_true | right_true, left_false | right_false


def _of_one_side(one: Typed, other: Typed) -> tuple[Guards, Guards]:
    if one.type is BOOL and other.truth is not None:
        return (one.if_true, one.if_false) if other.truth else (one.if_false, one.if_true)
    return _of_options(one, other.type, [other.value] if other.kind == "const" else [])


def of_membership(item: Typed, container: Typed) -> tuple[Guards, Guards]:
    """Return the guards of `item in container`."""
    known = container.value if container.kind == "const" and isinstance(container.value, list) else []
    return _of_options(item, container.type.item, known)


def _of_options(one: Typed, options: Type, known: list[Any]) -> tuple[Guards, Guards]:
    """`one` is tested for being among values of the type `options`; `known` lists them if they are constant."""
    if _is_type_of(one):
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
    """Return the guards of `||` (`decisive` is true) or `&&` (false)."""
    deciders = [each for each in operands if each.truth in (None, decisive)]
    if decisive:
        return _common(each.if_true for each in deciders), NOTHING.union(*[each.if_false for each in operands])
    return NOTHING.union(*[each.if_true for each in operands]), _common(each.if_false for each in deciders)


def of_choice(test: Typed, yes: Typed, no: Typed) -> tuple[Guards, Guards]:
    """Return the guards of `test ? yes : no`."""
    ways = [(test.if_true, yes), (test.if_false, no)]
    if_true = _common(guards | each.if_true for guards, each in ways if each.truth is not False)
    return if_true, _common(guards | each.if_false for guards, each in ways if each.truth is not True)


def _common(ways: Iterable[Guards]) -> Guards:
    return frozenset.intersection(*list(ways) or [NOTHING])
