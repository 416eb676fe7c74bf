"""Infer the types of calls, conditionals and comprehensions."""

from __future__ import annotations

from functools import lru_cache

from msgspec.structs import replace

from policyengine.cel.functions import Function
from policyengine.cel.tree import Node, Typed
from policyengine.cel.types import BOOL, DYN, INT, SIMPLE, STRING, Type, join, list_of, map_of

_STRINGS = list_of(STRING)


def typed_call(node: Node, function: Function, args: tuple[Typed, ...]) -> Typed | None:
    """Return the call with its type, or None if no overload takes these arguments."""
    if function.convert:
        args = tuple(map(function.convert, node.args, args))
    context = (frozenset({"map"}),) if function.context else ()
    possible = tuple([arg.type.possible for arg in args]) + context
    results = _results(function, possible)
    if not results:
        return None
    first = args[0].type if args else DYN
    if function.item_kinds and first.kinds == {"list"} and not first.item.possible & function.item_kinds:
        return None
    if results == ("item",):
        found = replace(first.item if "list" in first.possible else first, enum=None)
        type_is_exact = False
    else:
        found = join([_STRINGS if result == "strings" else SIMPLE[result] for result in results])
        # An argument that may not fit its type is harmless if the result is of these kinds whatever it is.
        widest = tuple([(arg.type if arg.type_is_exact else DYN).possible for arg in args]) + context
        type_is_exact = widest == possible or results == _results(function, widest)
    call = Typed(node, "call", function.name, args, found, type_is_exact)
    if function.keeps_argument:
        call.argument = args[0].argument
    return function.refine(call) if function.refine else call


@lru_cache(maxsize=4096)  # many times the combinations that a large policy has; past it, they are computed again
def _results(function: Function, possible: tuple[frozenset[str], ...]) -> tuple[str, ...]:
    """Return the result kinds of the overloads that fit."""
    fitting = {
        overload.result
        for kinds, overload in function.overloads.items()
        if len(kinds) == len(possible) and all(map(frozenset.__contains__, possible, kinds))
    }
    return tuple(sorted(fitting))


def either_type(yes: Typed, no: Typed) -> Type:
    """Return the type of `? :`. An enum with a constant fallback is still an enum."""
    if not (yes.type.enum or no.type.enum):
        return join([yes.type, no.type])
    return join(replace(each.type, enum=(each.value,)) if _is_text(each) else each.type for each in (yes, no))


def _is_text(typed: Typed) -> bool:
    return typed.kind == "const" and type(typed.value) is str


def loop_variables(node: Node, container: Typed, first: int) -> list[Typed]:
    """Return a comprehension's variables.

    A list gives its items, or positions and items; a map gives its keys, or keys and values.
    """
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
        variable.argument = container.argument
        variable.from_json = container.from_json
        variable.unverified = container.unverified
        variables.append(variable)
    if container.kind == "const" and isinstance(container.value, list):
        variables[-1].ranges_over = container.value
    return variables


def loop_type(macro: str, first: Type, body: Type) -> Type:
    """Return the type of a comprehension, from those of its first variable and its body."""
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
