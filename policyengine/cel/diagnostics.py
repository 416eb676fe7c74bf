"""The wording of the checker's diagnostics about names, fields and types."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from policyengine._text import listing
from policyengine.cel.errors import Diagnostic, Severity, did_you_mean
from policyengine.cel.functions import FUNCTIONS, Function
from policyengine.cel.parser import MACROS
from policyengine.cel.spans import error_at, error_at_name, quoted, source, warning_at_name
from policyengine.cel.tree import Node, Typed
from policyengine.cel.types import Shape, Type

# Names from other languages.
_FOREIGN_NAMES = {"True": "true", "False": "false", "None": "null", "nil": "null", "arguments": "args", "input": "args"}
# Functions of other languages that are syntax in CEL.
_FOREIGN_SYNTAX = {
    **dict.fromkeys(["any", "some"], "list.exists(x, ...)"),
    **dict.fromkeys(["includes", "has"], "x in list"),
    "every": "list.all(x, ...)",
    "get": "has(a.b) ? a.b : default",
    "now": "now",
}


def unknown_name(node: Node, typed: Mapping[str, Type], others: Iterable[str]) -> Diagnostic:
    """Report a name that is not defined."""
    name = node.value
    meant = [f"{root}.{name}" for root, each in typed.items() if each.shape and name in each.shape.fields]
    meant += [_FOREIGN_NAMES[name]] if name in _FOREIGN_NAMES else []
    hint = f"did you mean `{meant[0]}`?" if meant else did_you_mean(name, [*typed, *others])
    return error_at(node, "unknown-name", f"unknown name `{name}`", hint or f"if it is text, write `'{name}'`")


def unknown_function(node: Node) -> Diagnostic:
    """Report a function that is not defined."""
    name = node.value.lstrip(".")
    bare = name.removeprefix("math.")
    meant = (each for each in FUNCTIONS.values() if bare in (each.name.rpartition(".")[2], *each.known_as))
    form = next(map(_usage, meant), _FOREIGN_SYNTAX.get(bare))
    hint = f"write `{form}`" if form else did_you_mean(name, [*(key.lstrip(".") for key in FUNCTIONS), *MACROS, "has"])
    return error_at_name(node, "unknown-function", f"unknown function `{name}`", hint)


def _usage(function: Function) -> str:
    if function.name.startswith("."):
        return f"x{function.name}({'' if all(len(kinds) == 1 for kinds in function.overloads) else '...'})"
    return f"{function.name}({'a, b' if function.variadic else 'x'})"


def unknown_field(place: Node, owner: Node, shape: Shape, field: str) -> Diagnostic | None:
    """Report an undeclared field. Where the schema allows other fields, only a near miss is reported."""
    names = [name for name in shape.fields if isinstance(name, str)]
    if not shape.listed and not names:
        return None
    near = did_you_mean(field, names)
    strict = shape.listed and not shape.rest
    if not (strict or near):
        return None
    severity: Severity = "error" if shape.closed or (strict and near) else "warning"
    message = f"{shape.label or quoted(owner)} has no {shape.noun} `{field}`"
    hint = near or (f"it has {listing(names)}" if names else f"it has no {shape.noun}s")
    return error_at_name(place, f"unknown-{shape.noun}", message, hint, severity)


def unguarded(place: Node, owner: Node, shape: Shape, field: str) -> Diagnostic:
    """Report a read of an optional field."""
    name = source(owner) or "(...)"
    guard = f"has({name}.{field})" if field.isidentifier() else f"'{field}' in {name}"
    if shape.absent_when:
        message = f"`{field}` is absent when {shape.absent_when}, and reading it is then an error"
        return warning_at_name(place, "unguarded-optional", message, f"to match then too, write `!{guard} || ...`")
    message = f"`{field}` is optional, and reading it is an error when it is absent"
    return warning_at_name(place, "unguarded-optional", message, f"guard it with `{guard}`")


def unguarded_null(node: Node) -> Diagnostic:
    """Report a use of a value that may be null."""
    message = f"{quoted(node)} may be null, which is an error here"
    return warning_at_name(node, "unguarded-null", message, "guard it with `!= null`")


def has_nullable(place: Node, owner: Node, field: str) -> Diagnostic:
    """Report a test for presence that an explicit null satisfies."""
    name = source(owner) or "(...)"
    value = f"{name}.{field}" if field.isidentifier() else f"{name}['{field}']"
    message = f"`{field}` may be null, and a null that is sent counts as present"
    return warning_at_name(place, "has-nullable", message, f"also test `{value} != null`")


def wrong_type(node: Node, found: Type, expected: str, hint: str) -> Diagnostic:
    """Report a value that is not of the expected type."""
    if expected == "bool":
        message = f"a condition must be true or false, but {quoted(node)} is {found}"
        return error_at(node, "not-boolean", message, hint or "compare it with something")
    return error_at(node, "wrong-type", f"expected {expected}, but {quoted(node)} is {described(found)}", hint)


def instead_of_field(field: str, found: Type) -> str:
    """Return a hint for reading a field of something that has none."""
    if field in ("length", "len", "size", "count"):
        return "write `size(...)`"
    return "test its items with `.exists(x, ...)` or `.all(x, ...)`" if "list" in found.kinds else ""


def no_overload(node: Node, function: Function, args: tuple[Typed, ...]) -> Diagnostic:
    """Report arguments that fit none of a function's signatures."""
    types = ", ".join(described(arg.type) for arg in args)
    hint = function.usage_hint(args) if function.usage_hint else f"it takes {' or '.join(function.signatures)}"
    return error_at_name(node, "wrong-type", f"`{function.name.lstrip('.')}` does not take ({types})", hint)


def failure(node: Node, error: Exception) -> Diagnostic:
    """Report an operation on constants that fails."""
    if node.kind == "call" and (known := FUNCTIONS[node.value].failure):
        code, hint = known
        return error_at(node.args[0], code, str(error), hint)
    return error_at(node, "always-fails", f"this is always an error: {error}")


def described(type: Type) -> str:
    """Return how a message names a type."""
    return f"list of {type.item}" if str(type) == "list" and str(type.item) != "dyn" else str(type)
