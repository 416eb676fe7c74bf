"""Conversions between types, and the two functions that take any value: `type` and `dyn`."""

from __future__ import annotations

import math
import re
from typing import Any

from policyengine.cel import times
from policyengine.cel.cost import CONSTANT, Cost
from policyengine.cel.errors import CelError
from policyengine.cel.functions.registry import define
from policyengine.cel.runtime import TypeValue, as_int, as_uint, kind_of, to_text
from policyengine.cel.tree import Typed
from policyengine.cel.types import DYN, NUMBER, join

_PARSING = Cost(per_call=10, per_character=0.25)


def _same(value: Any) -> Any:
    return value


def _matching(text: str, pattern: str, what: str) -> str:
    """Check the spelling first: Python's conversions also accept spaces, underscores and other scripts' digits."""
    if not re.fullmatch(pattern, text):
        raise CelError(f"the text is not {what}")  # never quoted: it may be a fact, and the model reads this
    return text


def _truncate(value: float) -> int:
    if not -(2**63) < value < 2**63:
        raise CelError("integer overflow")
    return int(value)


def _parse_double(text: str) -> float:
    return float(_matching(text, r"(?ai)[+-]?((\d++\.?\d*+|\.\d++)(e[+-]?\d++)?|inf|infinity|nan)", "a number"))


def _parse_bool(text: str) -> bool:
    return _matching(text, "1|t|true|True|TRUE|0|f|false|False|FALSE", "a bool")[0] in "1tT"


def _type_dyn(call: Typed) -> Typed:
    """Hide the argument's type, but keep how it divides."""
    (arg,) = call.args
    if "number" in arg.type.kinds:
        call.type = join([DYN, NUMBER])
    elif not arg.type.containers:
        call.from_json = False
    return call


define("dyn", {"any -> dyn": _same}, cost=CONSTANT, inspects_type=True, refine=_type_dyn)
define("type", {"any -> type": lambda value: TypeValue[kind_of(value)]}, cost=CONSTANT, inspects_type=True)
define(
    "int",
    {
        "int -> int": _same,
        "uint|bool -> int": lambda value: as_int(int(value)),
        "double -> int": _truncate,
        "string -> int": lambda text: as_int(int(_matching(text, "[+-]?[0-9]++", "an integer"))),
        "timestamp -> int": lambda value: times.nanos(value) // times.SECOND,
    },
    cost=_PARSING,
)
define(
    "uint",
    {
        "uint -> uint": _same,
        "int -> uint": as_uint,
        "double -> uint": lambda value: as_uint(math.floor(value)),
        "string -> uint": lambda text: as_uint(int(_matching(text, r"\+?[0-9]++", "an unsigned integer"))),
    },
    cost=_PARSING,
)
define(
    "double",
    {"double -> double": _same, "int|uint -> double": float, "string -> double": _parse_double},
    cost=_PARSING,
    known_as=("float",),
)
define(
    "string",
    {
        "string -> string": _same,
        "int|uint|double|bool|timestamp|duration -> string": to_text,
        "bytes -> string": bytes.decode,
    },
    keeps_argument=True,
    known_as=("str",),
)
define("bytes", {"bytes -> bytes": _same, "string -> bytes": str.encode})
define("bool", {"bool -> bool": _same, "string -> bool": _parse_bool})
