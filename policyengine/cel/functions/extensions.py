"""CEL's string and math extensions, and `sum`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from policyengine.cel.cost import check_size
from policyengine.cel.errors import CelError
from policyengine.cel.functions.registry import define
from policyengine.cel.runtime import NUMERIC, UInt, as_int, as_uint, kind_of

# Unicode's White_Space; `str.strip` would also take four control characters.
_SPACES = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))


def _within(text: str, position: int) -> int:
    if not 0 <= position <= len(text):
        raise CelError(f"position {position} is outside a string of {len(text)}")
    return position


def _substring(text: str, start: int, end: int | None = None) -> str:
    if end is not None and _within(text, end) < start:
        raise CelError("a substring cannot end before it starts")
    return text[_within(text, start) : end]


def _index_of(text: str, part: str, start: int = 0) -> int:
    return text.find(part, _within(text, start))


def _last_index_of(text: str, part: str, start: int | None = None) -> int:
    # Searched backwards by hand because `rfind`, unlike `find`, is quadratic on some inputs.
    head = text if start is None else text[: _within(text, start) + len(part)]
    found = head[::-1].find(part[::-1])
    return found if found < 0 else len(head) - found - len(part)


def _replace(text: str, old: str, new: str, most: int = -1) -> str:
    count = text.count(old) if most < 0 else min(most, text.count(old))
    check_size(len(text) + count * (len(new) - len(old)))
    return text.replace(old, new, count)


def _split(text: str, separator: str, most: int = -1) -> list[str]:
    if most == 0:
        return []
    if separator:
        return text.split(separator, max(most - 1, -1))
    return [*text[: most - 1], text[most - 1 :]] if 0 < most < len(text) else list(text)


def _join(parts: list[Any], separator: str = "") -> str:
    if not all(isinstance(part, str) for part in parts):
        raise CelError("`join` needs a list of strings")
    check_size(sum(map(len, parts)) + len(parts) * len(separator))
    return separator.join(parts)


define(".charAt", "string int -> string", lambda text, at: text[_within(text, at) : at + 1])
define(".indexOf", "string string -> int", _index_of)
define(".indexOf", "string string int -> int", _index_of)
define(".lastIndexOf", "string string -> int", _last_index_of)
define(".lastIndexOf", "string string int -> int", _last_index_of)
define(".lowerAscii", "string -> string", lambda text: text.encode().lower().decode())
define(".upperAscii", "string -> string", lambda text: text.encode().upper().decode())
define(".replace", "string string string -> string", _replace)
define(".replace", "string string string int -> string", _replace)
define(".split", "string string -> strings", _split)
define(".split", "string string int -> strings", _split)
define(".substring", "string int -> string", _substring)
define(".substring", "string int int -> string", _substring)
define(".trim", "string -> string", lambda text: text.strip(_SPACES))
define(".reverse", "string -> string", lambda text: text[::-1])
define(".join", "list -> string", _join)
define(".join", "list string -> string", _join)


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


def _define_extreme(name: str, pick: Callable[[list[Any]], Any]) -> None:
    def extreme(items: list[Any]) -> Any:
        if not (kinds := _numeric_kinds(items)):
            raise CelError(f"`{name}` needs at least one number")
        return math.nan if "double" in kinds and any(item != item for item in items) else pick(items)

    define(name, "list -> item", extreme)
    define(name, "int|uint|double -> item", lambda value: value)


def _define_rounding(name: str, to_whole: Callable[[float], int]) -> None:
    define(name, "double -> double", lambda x: math.copysign(to_whole(x), x) if math.isfinite(x) else x)


def _round_half_away(value: float) -> int:
    fraction, whole = math.modf(abs(value))
    return int(whole) + (fraction >= 0.5)


define(".sum", "list -> item", _sum)
_define_extreme("math.greatest", max)
_define_extreme("math.least", min)
_define_rounding("math.ceil", math.ceil)
_define_rounding("math.floor", math.floor)
_define_rounding("math.trunc", math.trunc)
_define_rounding("math.round", _round_half_away)
define("math.abs", "int -> int", lambda value: as_int(abs(value)))
define("math.abs", "uint -> uint", lambda value: value)
define("math.abs", "double -> double", abs)
define("math.sign", "int -> int", lambda value: (value > 0) - (value < 0))
define("math.sign", "uint -> uint", lambda value: UInt(value > 0))
define("math.sign", "double -> double", lambda value: value if value != value else float((value > 0) - (value < 0)))
define("math.sqrt", "int|uint|double -> double", lambda value: math.sqrt(value) if value >= 0 else math.nan)
define("math.isNaN", "double -> bool", math.isnan)
define("math.isInf", "double -> bool", math.isinf)
define("math.isFinite", "double -> bool", math.isfinite)
