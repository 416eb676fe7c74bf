"""CEL's standard operators and functions."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import lru_cache, partial
from typing import Any

import re2

from policyengine.cel.cost import MAX_INSTRUCTIONS, PATTERN_CHARACTER, PATTERN_INSTRUCTION, SCANNED_PER_STEP, Meter
from policyengine.cel.errors import CelError
from policyengine.cel.functions import times
from policyengine.cel.functions.registry import FUNCTIONS, define
from policyengine.cel.functions.times import duration_of, nanos, timestamp_at
from policyengine.cel.runtime import TypeValue, as_int, as_uint, kind_of, to_text

ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def _quotient(left: int, right: int) -> int:
    """Rounds toward zero, where Python rounds down."""
    if right == 0:
        raise CelError("division by zero")
    return left // right if (left < 0) == (right < 0) else -(-left // right)


def _remainder(left: int, right: int) -> int:
    if right == -1:
        as_int(-left)  # an overflow in CEL, as the division is
    return left - right * _quotient(left, right)


def _divide_doubles(left: float, right: float) -> float:
    return left / right if right else left * math.copysign(math.inf, right)


def divide_exactly(left: Any, right: Any) -> Any:
    """`/` for a JSON `number`, where 5 and 5.0 are one value: it never truncates, and never yields infinity or NaN."""
    kinds = {kind_of(left), kind_of(right)}
    if not kinds <= {"int", "double"}:
        return FUNCTIONS["/"].call(left, right)
    if right == 0:
        raise CelError("division by zero")
    return as_int(left // right) if kinds == {"int"} and left % right == 0 else left / right


def _define_arithmetic(name: str, on_ints: Callable[[int, int], int], on_doubles: Any = None) -> None:
    define(name, "int int -> int", lambda left, right: as_int(on_ints(left, right)))
    define(name, "uint uint -> uint", lambda left, right: as_uint(on_ints(left, right)))
    if on_doubles:
        define(name, "double int|double -> double", on_doubles)
        define(name, "int double -> double", on_doubles)


_define_arithmetic("+", operator.add, operator.add)
_define_arithmetic("-", operator.sub, operator.sub)
_define_arithmetic("*", operator.mul, operator.mul)
_define_arithmetic("/", _quotient, _divide_doubles)
_define_arithmetic("%", _remainder)
define("-", "int -> int", lambda value: as_int(-value))
define("-", "double -> double", operator.neg)
define("+", "string string -> string", operator.add)
define("+", "bytes bytes -> bytes", operator.add)
define("+", "list list -> list", lambda left, right: [*left, *right])
define("+", "timestamp duration -> timestamp", lambda left, right: timestamp_at(nanos(left) + nanos(right)))
define("+", "duration timestamp -> timestamp", lambda left, right: timestamp_at(nanos(left) + nanos(right)))
define("+", "duration duration -> duration", lambda left, right: duration_of(nanos(left) + nanos(right)))
define("-", "timestamp duration -> timestamp", lambda left, right: timestamp_at(nanos(left) - nanos(right)))
define("-", "timestamp timestamp -> duration", lambda left, right: duration_of(nanos(left) - nanos(right)))
define("-", "duration duration -> duration", lambda left, right: duration_of(nanos(left) - nanos(right)))


def _define_ordering(name: str, compare: Callable[[Any, Any], bool]) -> None:
    define(name, "int|uint|double int|uint|double -> bool", compare)
    for kind in ("string", "bytes", "bool"):
        define(name, f"{kind} {kind} -> bool", compare)
    for kind in ("timestamp", "duration"):
        define(name, f"{kind} {kind} -> bool", lambda left, right: compare(nanos(left), nanos(right)))


for _name, _compare in ORDERINGS.items():
    _define_ordering(_name, _compare)


def _compile_pattern(pattern: str, memory: int) -> Any:
    options = re2.Options()
    options.max_mem = memory
    options.log_errors = False
    options.never_capture = True
    try:
        return re2.compile(pattern.encode(), options)  # RE2 is three times faster on bytes
    except re2.error as error:
        raise CelError(f"invalid pattern: {to_text(error.args[0])[:120]}") from None


# More patterns than a large policy has, each with RE2's usual memory. Past it, the oldest is compiled again.
regex = lru_cache(maxsize=1024)(partial(_compile_pattern, memory=8 * 2**20))
# Patterns that arrive as data are kept apart, so that they can neither push those out nor hold much memory.
_given_regex = lru_cache(maxsize=256)(partial(_compile_pattern, memory=2**20))


def matches_given(meter: Meter, text: Any, pattern: Any) -> Any:
    """`matches` for a pattern that arrives as data. RE2 is linear in the text, but times the size of the pattern."""
    if not (isinstance(text, str) and isinstance(pattern, str)):
        return FUNCTIONS["matches"].call(text, pattern)
    try:
        compiled, data = meter.once(("pattern", pattern), partial(_pay_to_compile, meter, pattern)), text.encode()
    except UnicodeEncodeError as error:
        raise CelError(f"`matches` failed: {error}") from None
    meter.spend(len(data) * compiled.programsize // SCANNED_PER_STEP)
    return bool(compiled.search(data))


def _pay_to_compile(meter: Meter, pattern: str) -> Any:
    meter.spend(len(pattern) * PATTERN_CHARACTER)
    instructions = MAX_INSTRUCTIONS  # one that is refused may have been built that far
    try:
        compiled = _given_regex(pattern)
        instructions = compiled.programsize
        return compiled
    finally:
        meter.spend(instructions * PATTERN_INSTRUCTION)


define("size .size", "string|bytes|list|map -> int", len)
define(".contains", "string string -> bool", operator.contains)
define(".startsWith", "string string -> bool", str.startswith)
define(".endsWith", "string string -> bool", str.endswith)
define("matches .matches", "string string -> bool", lambda text, pattern: bool(regex(pattern).search(text.encode())))


def _spelled(text: str, pattern: str, what: str) -> str:
    """Python's own conversions also take spaces, underscores and other scripts' digits."""
    if not re.fullmatch(pattern, text):
        raise CelError(f"the text is not {what}")  # never quoted: it may be a fact, and the model reads this
    return text


def _truncate(value: float) -> int:
    if not -(2**63) < value < 2**63:
        raise CelError("integer overflow")
    return int(value)


def _parse_double(text: str) -> float:
    return float(_spelled(text, r"(?ai)[+-]?((\d++\.?\d*+|\.\d++)(e[+-]?\d++)?|inf|infinity|nan)", "a number"))


def _parse_bool(text: str) -> bool:
    return _spelled(text, "1|t|true|True|TRUE|0|f|false|False|FALSE", "a bool")[0] in "1tT"


for _name in ("int", "uint", "double", "string", "bytes", "bool", "timestamp", "duration"):
    define(_name, f"{_name} -> {_name}", lambda value: value)
define("dyn", "any -> dyn", lambda value: value)
define("type", "any -> type", lambda value: TypeValue[kind_of(value)])
define("int", "uint|bool -> int", lambda value: as_int(int(value)))
define("int", "double -> int", _truncate)
define("int", "string -> int", lambda text: as_int(int(_spelled(text, "[+-]?[0-9]+", "an integer"))))
define("int", "timestamp -> int", lambda value: nanos(value) // times.SECOND)
define("uint", "int -> uint", as_uint)
define("uint", "double -> uint", lambda value: as_uint(math.floor(value)))
define("uint", "string -> uint", lambda text: as_uint(int(_spelled(text, r"\+?[0-9]+", "an unsigned integer"))))
define("double", "int|uint -> double", float)
define("double", "string -> double", _parse_double)
define("string", "int|uint|double|bool|timestamp|duration -> string", to_text)
define("string", "bytes -> string", bytes.decode)
define("bytes", "string -> bytes", str.encode)
define("bool", "string -> bool", _parse_bool)
define("timestamp", "string -> timestamp", times.parse_timestamp)
define("timestamp", "int -> timestamp", lambda seconds: timestamp_at(seconds * times.SECOND))
define("duration", "string -> duration", times.parse_duration)


def _define_getter(name: str, read: Callable[[datetime], int], of_span: Callable[[int], int] | None = None) -> None:
    def of_timestamp(value: datetime, zone: str = "UTC") -> int:
        return read(timestamp_at(nanos(value)).astimezone(times.zone(zone)))

    def of_duration(value: timedelta) -> int:
        return of_span(nanos(value))  # type: ignore[misc]

    define(name, "timestamp -> int", of_timestamp)
    define(name, "timestamp string -> int", of_timestamp)
    if of_span:
        define(name, "duration -> int", of_duration)


_define_getter(".getFullYear", lambda at: at.year)
_define_getter(".getMonth", lambda at: at.month - 1)
_define_getter(".getDate", lambda at: at.day)
_define_getter(".getDayOfMonth", lambda at: at.day - 1)
_define_getter(".getDayOfWeek", lambda at: at.isoweekday() % 7)
_define_getter(".getDayOfYear", lambda at: at.timetuple().tm_yday - 1)
_define_getter(".getHours", lambda at: at.hour, lambda span: _quotient(span, times.UNITS["h"]))
_define_getter(".getMinutes", lambda at: at.minute, lambda span: _quotient(span, times.UNITS["m"]))
_define_getter(".getSeconds", lambda at: at.second, lambda span: _quotient(span, times.SECOND))
_define_getter(
    ".getMilliseconds", lambda at: at.microsecond // 1000, lambda span: _remainder(_quotient(span, 10**6), 1000)
)
