"""CEL's math extension, and `sum`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from policyengine.cel.errors import CelError
from policyengine.cel.functions.operators import keep_json_number
from policyengine.cel.functions.registry import Implementation, define
from policyengine.cel.runtime import NUMERIC, UInt, as_int, as_uint, kind_of
from policyengine.cel.tree import Node, Typed
from policyengine.cel.types import INT, NUMBER, join


def _numeric_kinds(items: list[Any]) -> set[str]:
    kinds = set(map(kind_of, items))
    if others := kinds - NUMERIC:
        raise CelError(f"expected a list of numbers, but it holds {min(others)}")
    return kinds


def _sum(items: list[Any]) -> Any:
    kinds = _numeric_kinds(items)
    if "double" in kinds:
        return math.fsum(items)  # rounded once, so the order of the items cannot change a decision
    return as_uint(sum(items)) if kinds == {"uint"} else as_int(sum(items))


def _type_sum(call: Typed) -> Typed:
    call.type = join([call.type, INT])  # the sum of no items is 0
    return call


def _numbers_hint(args: tuple[Typed, ...]) -> str:
    return "it takes numbers"


def _define_extreme(name: str, pick: Callable[[list[Any]], Any]) -> None:
    def extreme(items: list[Any]) -> Any:
        if not (kinds := _numeric_kinds(items)):
            raise CelError(f"`{name}` needs at least one number")
        return math.nan if "double" in kinds and any(item != item for item in items) else pick(items)

    overloads: dict[str, Implementation] = {"list -> item": extreme, "int|uint|double -> item": lambda value: value}
    define(name, overloads, variadic=True, item_kinds=NUMERIC, usage_hint=_numbers_hint, known_as=(pick.__name__,))


def _as_double(written: Node, arg: Typed) -> Typed:
    """Convert a whole JSON number, which arrives as an int: `math.floor` must take 5 as it takes 5.5."""
    is_dyn_call = written.kind == "call" and written.value == "dyn"  # CEL requires `math.floor(dyn(1))` to fail
    if is_dyn_call or not arg.type.possible >= NUMBER.possible:
        return arg
    return Typed(arg, "apply", _widen, (arg,), arg.type, type_is_exact=False)


def _widen(value: Any) -> Any:
    return float(value) if type(value) is int else value


def _define_rounding(name: str, to_whole: Callable[[float], int]) -> None:
    def rounded(value: float) -> float:
        return math.copysign(to_whole(value), value) if math.isfinite(value) else value

    define(name, {"double -> double": rounded}, convert=_as_double)


def _round_half_away(value: float) -> int:
    fraction, whole = math.modf(abs(value))
    return int(whole) + (fraction >= 0.5)


define(".sum", {"list -> item": _sum}, item_kinds=NUMERIC, refine=_type_sum, usage_hint=_numbers_hint)
_define_extreme("math.greatest", max)
_define_extreme("math.least", min)
_define_rounding("math.ceil", math.ceil)
_define_rounding("math.floor", math.floor)
_define_rounding("math.trunc", math.trunc)
_define_rounding("math.round", _round_half_away)
define(
    "math.abs",
    {"int -> int": lambda value: as_int(abs(value)), "uint -> uint": lambda value: value, "double -> double": abs},
    refine=keep_json_number,
)
define(
    "math.sign",
    {
        "int -> int": lambda value: (value > 0) - (value < 0),
        "uint -> uint": lambda value: UInt(value > 0),
        "double -> double": lambda value: value if value != value else float((value > 0) - (value < 0)),
    },
    refine=keep_json_number,
)
define("math.sqrt", {"int|uint|double -> double": lambda value: math.sqrt(value) if value >= 0 else math.nan})
define("math.isNaN", {"double -> bool": math.isnan}, convert=_as_double)
define("math.isInf", {"double -> bool": math.isinf}, convert=_as_double)
define("math.isFinite", {"double -> bool": math.isfinite}, convert=_as_double)
