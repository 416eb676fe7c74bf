"""The types of calls, choices and comprehensions."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import Any

from policyengine.cel.functions.registry import FUNCTIONS
from policyengine.cel.functions.standard import divide_exactly
from policyengine.cel.runtime import NUMERIC
from policyengine.cel.tree import Node, Typed
from policyengine.cel.types import BOOL, DYN, EMPTY_LIST, INT, NUMBER, SIMPLE, STRING, Type, join, list_of, map_of

_STRINGS = list_of(STRING)
_KEEP_NUMBER = {"+", "-", "*", "/", "%", "math.abs", "math.sign"}
_DOUBLES_ONLY = {f"math.{name}" for name in ("ceil", "floor", "round", "trunc", "isNaN", "isInf", "isFinite")}
_ITEM_KINDS = {".sum": NUMERIC, "math.greatest": NUMERIC, "math.least": NUMERIC, ".join": STRING.kinds}


def typed_call(node: Node, args: tuple[Typed, ...]) -> Typed | None:
    """The call with its type, or None when no overload takes such arguments."""
    name = node.value
    if name in _DOUBLES_ONLY and not any(arg.kind == "call" and arg.value == "dyn" for arg in node.args):
        args = tuple(map(_as_double, args))
    possible = tuple([arg.type.possible for arg in args])
    results = _results(name, possible)
    if not results:
        return None
    first = args[0].type
    if name in _ITEM_KINDS and first.kinds == {"list"} and not first.item.possible & _ITEM_KINDS[name]:
        return None
    # An argument that may not fit its type does no harm if the result is of these kinds whatever it is.
    worst = tuple([(arg.type if arg.type_is_exact else DYN).possible for arg in args])
    type_is_exact = worst == possible or results == _results(name, worst)
    if results == ("item",):
        found = first.item if "list" in first.possible else first
        found = join([found, INT]) if name == ".sum" else found  # an empty sum is 0
        return Typed(node, "call", name, args, replace(found, enum=None), type_is_exact=False)
    if results == ("dyn",):
        return Typed(node, "call", name, args, join([DYN, NUMBER]) if "number" in first.kinds else DYN)
    if results == ("list",):
        found = join(arg.type if arg.type is EMPTY_LIST else list_of(arg.type.item) for arg in args)
        return Typed(node, "call", name, args, found, type_is_exact=False)
    found = join([_STRINGS if result == "strings" else SIMPLE[result] for result in results])
    if name in _KEEP_NUMBER and any("number" in arg.type.kinds for arg in args):
        if "int" in found.kinds:
            found = NUMBER if found.kinds <= NUMBER.possible else join([found, NUMBER])
        if name == "/":
            return Typed(node, "apply", divide_exactly, args, found, type_is_exact)
    call = Typed(node, "call", name, args, found, type_is_exact)
    call.about = args[0].about if name in (".lowerAscii", ".upperAscii", ".trim", "string") else ""
    return call


@lru_cache(maxsize=4096)  # many times the combinations that a large policy has; past it, they are worked out again
def _results(name: str, possible: tuple[frozenset[str], ...]) -> tuple[str, ...]:
    """What the overloads that fit return."""
    fitting = {
        overload.result
        for kinds, overload in FUNCTIONS[name].overloads.items()
        if len(kinds) == len(possible) and all(map(frozenset.__contains__, possible, kinds))
    }
    return tuple(sorted(fitting))


def _as_double(arg: Typed) -> Typed:
    """A whole number from JSON arrives as an int, but `math.floor` must take 5 as it takes 5.5."""
    return (
        Typed(arg, "apply", _widen, (arg,), arg.type, type_is_exact=False)
        if arg.type.possible >= NUMBER.possible
        else arg
    )


def _widen(value: Any) -> Any:
    return float(value) if type(value) is int else value


def either_type(yes: Typed, no: Typed) -> Type:
    """The type of `? :`. An enum with a constant to fall back on is still an enum."""
    if not (yes.type.enum or no.type.enum):
        return join([yes.type, no.type])
    return join(replace(each.type, enum=(each.value,)) if _is_text(each) else each.type for each in (yes, no))


def _is_text(typed: Typed) -> bool:
    return typed.kind == "const" and type(typed.value) is str


def loop_variables(node: Node, container: Typed, first: int) -> list[Typed]:
    """A list gives its items, or positions and items; a map gives its keys, or keys and values."""
    of, count = container.type, len(node.value[1])
    options = []
    if "list" in of.containers:
        options.append([INT, of.item][-count:])
    if "map" in of.containers:
        options.append([of.key, of.value] if count == 2 else [of.key])
    variables = []
    type_is_exact = container.type_is_exact and "dyn" not in of.kinds
    for position in range(count):
        variable = Typed(node, "local", first + position, (), join(each[position] for each in options), type_is_exact)
        variable.path, variable.free = (variable.value,), frozenset({variable.value})
        variable.about = container.about
        variables.append(variable)
    return variables


def loop_type(macro: str, first: Type, body: Type) -> Type:
    match macro:
        case "filter":
            return list_of(first)
        case "map" | "transformList":
            return list_of(body)
        case "transformMap":
            return map_of(first, body)
        case "transformMapEntry":
            return map_of(body.key, body.value)
    return BOOL
