"""A base's expressions as they are written, with its constants and variables filled in and nothing evaluated.

Unlike a checked tree, this form depends on no tool's schema and on no value that an extender gives a parameter.
"""

from __future__ import annotations

from dataclasses import replace
from math import isfinite
from typing import Any, NamedTuple

from policyengine import cel
from policyengine.authoring.diff.rules import facts_signature
from policyengine.authoring.diff.signatures import value_signature
from policyengine.authoring.diff.tightening import structure
from policyengine.policy.checked import EVERY_NAME, CheckedDocument
from policyengine.policy.expression import Expression
from policyengine.policy.symbols import ToolSymbols

ORDERINGS = ("<", "<=", ">", ">=")


class Expanded(NamedTuple):
    """One node. Two that are equal have equal values for the same extender and call. The kinds are `cel.Node`'s, and:

    | kind      | value                       | args                       |
    |-----------|-----------------------------|----------------------------|
    | number    | its text and its value      |                            |
    | parameter | a `Parameter`               | its default, if it has one |
    | local     | a comprehension's variable  |                            |
    """

    kind: str
    value: Any = None
    args: tuple[Expanded, ...] = ()


class Parameter(NamedTuple):
    """A parameter's name and type. The type matters: 5 is divided differently as a `number` and as an `integer`."""

    name: str
    kinds: frozenset[str]
    structure: str  # the rest of its schema, which decides how its parts are read


def literal(value: Any) -> Expanded:
    """Return a constant. A list has the form of one that is written out in CEL."""
    if type(value) is int or (type(value) is float and isfinite(value)):
        return Expanded("number", (repr(value), value))
    if isinstance(value, list):
        return Expanded("list", None, tuple(map(literal, value)))
    return Expanded("const", value_signature(value))


TRUE, FALSE = literal(True), literal(False)


def expand(base: CheckedDocument, expression: Expression | None) -> Expanded:
    """Expand one of a base's expressions. A condition that is left out is true."""
    return _expand(base, expression.tree, frozenset()) if expression else TRUE


def _expand(base: CheckedDocument, node: cel.Node, bound: frozenset[str]) -> Expanded:
    match node.kind:
        case "const":
            return literal(node.value)
        case "name":
            return Expanded("local", node.value) if node.value in bound else _name(base, node.value.lstrip("."))
        case "select" | "has" if node.args[0].kind == "name" and node.args[0].value in {"facts", "state"} - bound:
            return Expanded(node.kind, node.value, (_name(base, node.args[0].value, node.value),))
        case "loop":
            container, *parts = node.args
            body = [_expand(base, part, bound.union(node.value[1])) for part in parts]
            return Expanded("loop", node.value, (_expand(base, container, bound), *body))
    return Expanded(node.kind, node.value, tuple(_expand(base, arg, bound) for arg in node.args))


def _name(base: CheckedDocument, name: str, field: str = "*") -> Expanded:
    """Expand a name. `facts` and `state` come with the declarations of the field that is read."""
    document = base.document
    symbols = document.symbols
    if name in symbols.variables:
        return expand(base, symbols.variables[name])
    if name in document.groups["parameters"]:
        declared = document.groups["parameters"][name].value
        default = (literal(declared.fact.default),) if declared.fact.has_default else ()
        return Expanded("parameter", Parameter(name, declared.type.kinds, structure(declared.schema)), default)
    if name in symbols.constants:
        return literal(symbols.constants[name])
    if name == "facts":
        return Expanded("name", (name, facts_signature(base, field)))
    if name == "state":
        return Expanded("name", (name, value_signature(symbols.state if field == "*" else symbols.state.get(field))))
    return Expanded("name", name)


def cannot_fail(node: Expanded) -> bool:
    """Return True only if an expression has a value for every call to every tool."""
    match node:
        case Expanded("const" | "number" | "parameter") | Expanded("has", _, (Expanded("name", "args"),)):
            return True
        case Expanded("select", _, (Expanded("name", "tool" | "session"),)):
            return True
        case Expanded("in", _, (item, Expanded("select", "labels" | "scopes", (Expanded("name", "session"),)))):
            return cannot_fail(item)
        case Expanded("list" | "==", _, operands):
            return all(map(cannot_fail, operands))
    return False


def reads_nested_fields(base: CheckedDocument, expression: Expression) -> bool:
    """Return whether an expression may read a field of an object inside the arguments, for some tool and parameters."""
    document = base.document
    env = document.symbols.env(ToolSymbols(None, document.bytes_per_token), EVERY_NAME)
    constants = {name: value for name, value in env.constants.items() if name not in env.constant_types}
    with_open_parameters = replace(env, names={**env.names, **env.constant_types}, constants=constants)
    return bool(cel.check(expression.tree, with_open_parameters).objects)


def without_thresholds(node: Expanded) -> Expanded:
    """Blank each constant that an argument is compared with. No such constant can fold a read away at load time."""
    compares = (node.kind == "in" and is_data(node.args[1])) or (node.kind == "call" and node.value in ORDERINGS)
    if compares and any(map(_needs_argument, node.args)):
        return node._replace(args=tuple(TRUE if is_data(arg) else arg for arg in node.args))
    return node._replace(args=tuple(map(without_thresholds, node.args)))


def _needs_argument(node: Expanded) -> bool:
    return node == Expanded("name", "args") or (
        node.kind in ("select", "call") and any(map(_needs_argument, node.args))
    )


def is_data(node: Expanded) -> bool:
    """Return whether a node is a constant, a parameter or a list of them."""
    return node.kind in ("const", "number", "parameter") or (node.kind == "list" and all(map(is_data, node.args)))
