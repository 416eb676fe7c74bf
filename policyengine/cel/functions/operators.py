"""Arithmetic, concatenation, ordering and `size`."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable
from typing import Any

from policyengine.cel.cost import CONSTANT, GROWING
from policyengine.cel.errors import CelError
from policyengine.cel.functions.registry import FUNCTIONS, Implementation, define
from policyengine.cel.runtime import as_int, as_uint, kind_of, orderable
from policyengine.cel.times import duration_of, nanos, timestamp_at
from policyengine.cel.tree import Typed
from policyengine.cel.types import EMPTY_LIST, NUMBER, join, list_of


def quotient(left: int, right: int) -> int:
    """Divide integers, rounding toward zero where Python rounds down."""
    if right == 0:
        raise CelError("division by zero")
    return left // right if (left < 0) == (right < 0) else -(-left // right)


def remainder(left: int, right: int) -> int:
    """Return what `quotient` leaves over."""
    if right == -1:
        as_int(-left)  # overflows in CEL whenever the division does
    return left - right * quotient(left, right)


def _divide_doubles(left: float, right: float) -> float:
    return left / right if right else left * math.copysign(math.inf, right)


def _divide_exactly(left: Any, right: Any) -> Any:
    """Divide JSON numbers, where 5 and 5.0 are one value. It never truncates, and dividing by zero is an error."""
    kinds = {kind_of(left), kind_of(right)}
    if not kinds <= {"int", "double"}:
        return FUNCTIONS["/"].call(left, right)
    if right == 0:
        raise CelError("division by zero")
    return as_int(left // right) if kinds == {"int"} and left % right == 0 else left / right


def keep_json_number(call: Typed) -> Typed:
    """Type a result computed from a JSON number as a JSON number, so that dividing it does not truncate."""
    if "int" in call.type.kinds and any(arg.may_be_json_number for arg in call.args):
        call.type = NUMBER if call.type.kinds <= NUMBER.possible else join([call.type, NUMBER])
    return call


def _type_division(call: Typed) -> Typed:
    if not any(arg.may_be_json_number for arg in call.args):
        return call
    return Typed(call, "apply", _divide_exactly, call.args, keep_json_number(call).type, call.type_is_exact)


def _type_addition(call: Typed) -> Typed:
    if call.type.kinds != {"list"}:
        return keep_json_number(call)
    call.type = join(arg.type if arg.type is EMPTY_LIST else list_of(arg.type.item) for arg in call.args)
    call.type_is_exact = False
    return call


def _operator_hint(args: tuple[Typed, ...]) -> str:
    types = {str(arg.type) for arg in args}
    if types & {"duration", "timestamp"}:
        return "write a time as `timestamp('2030-01-31T09:00:00Z')`, and a length of time as `duration('1h')`"
    if "string" in types:
        return "convert one side, with `int(...)`, `double(...)` or `string(...)`"
    return "use `size(...)` for a length" if any(arg.type.kinds & {"list", "map"} for arg in args) else ""


def _arithmetic(on_ints: Implementation, on_doubles: Implementation | None = None) -> dict[str, Implementation]:
    overloads: dict[str, Implementation] = {
        "int int -> int": lambda left, right: as_int(on_ints(left, right)),
        "uint uint -> uint": lambda left, right: as_uint(on_ints(left, right)),
    }
    if on_doubles:
        overloads |= {"double int|double -> double": on_doubles, "int double -> double": on_doubles}
    return overloads


define(
    "+",
    {
        **_arithmetic(operator.add, operator.add),
        "string string -> string": operator.add,
        "bytes bytes -> bytes": operator.add,
        "list list -> list": lambda left, right: [*left, *right],
        "timestamp duration -> timestamp": lambda left, right: timestamp_at(nanos(left) + nanos(right)),
        "duration timestamp -> timestamp": lambda left, right: timestamp_at(nanos(left) + nanos(right)),
        "duration duration -> duration": lambda left, right: duration_of(nanos(left) + nanos(right)),
    },
    cost=GROWING,
    concatenates=True,
    refine=_type_addition,
    usage_hint=_operator_hint,
)
define(
    "-",
    {
        **_arithmetic(operator.sub, operator.sub),
        "int -> int": lambda value: as_int(-value),
        "double -> double": operator.neg,
        "timestamp duration -> timestamp": lambda left, right: timestamp_at(nanos(left) - nanos(right)),
        "timestamp timestamp -> duration": lambda left, right: duration_of(nanos(left) - nanos(right)),
        "duration duration -> duration": lambda left, right: duration_of(nanos(left) - nanos(right)),
    },
    cost=CONSTANT,
    refine=keep_json_number,
    usage_hint=_operator_hint,
)
define("*", _arithmetic(operator.mul, operator.mul), cost=CONSTANT, refine=keep_json_number, usage_hint=_operator_hint)
define("/", _arithmetic(quotient, _divide_doubles), cost=CONSTANT, refine=_type_division, usage_hint=_operator_hint)
define("%", _arithmetic(remainder), cost=CONSTANT, refine=keep_json_number, usage_hint=_operator_hint)


def _define_ordering(name: str, compare: Callable[[Any, Any], bool], comparison: ast.cmpop) -> None:
    def compare_doubles(left: float, right: float) -> bool:
        if left == left and right == right:
            return compare(left, right)
        return compare(orderable(left), orderable(right))

    def compare_times(left: Any, right: Any) -> bool:
        return compare(nanos(left), nanos(right))

    overloads: dict[str, Implementation] = {
        "int|uint int|uint -> bool": compare,
        "double int|uint|double -> bool": compare_doubles,
        "int|uint double -> bool": compare_doubles,
        **{f"{kind} {kind} -> bool": compare for kind in ("string", "bytes", "bool")},
        **{f"{kind} {kind} -> bool": compare_times for kind in ("timestamp", "duration")},
    }
    define(name, overloads, cost=CONSTANT, comparison=comparison, usage_hint=_operator_hint)


_define_ordering("<", operator.lt, ast.Lt())
_define_ordering("<=", operator.le, ast.LtE())
_define_ordering(">", operator.gt, ast.Gt())
_define_ordering(">=", operator.ge, ast.GtE())

# A lazy map is asked for its length only, and is never iterated.
define("size .size", {"string|bytes|list|map -> int": len}, cost=CONSTANT, known_as=("len", "length", "count"))
