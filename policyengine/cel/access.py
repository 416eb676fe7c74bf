"""Typing rules for reading a value: literals, names, fields, indexes and tests of presence."""

from __future__ import annotations

from msgspec.structs import replace

from policyengine.cel import diagnostics, narrowing
from policyengine.cel.folding import constant, failing
from policyengine.cel.literals import lost_backslash
from policyengine.cel.pending import PendingDiagnostic
from policyengine.cel.runtime import NUMERIC, TYPE_NAMES
from policyengine.cel.spans import error_at
from policyengine.cel.tree import NOTHING, Node, Typed
from policyengine.cel.types import BOOL, DYN, INT, Type, join, type_of
from policyengine.cel.visitor import Visitor

_MAP = frozenset({"map"})
CONTAINER = frozenset({"list", "map"})


def visit_const(visitor: Visitor, node: Node) -> Typed:
    """Type a literal."""
    visitor.pending += map(PendingDiagnostic, lost_backslash(node, node.value))
    return constant(node, node.value)


def visit_name(visitor: Visitor, node: Node) -> Typed:
    """Type a name: a comprehension's variable first, then a definition, a constant or a run-time name."""
    for name, variable in reversed(visitor.scope):
        if name == node.value:
            return variable
    env, name = visitor.env, node.value.lstrip(".")
    if name in env.definitions:
        visitor.reads.add(name)
        return _definition(visitor, name)
    if name in env.constants:
        typed = _named_constant(visitor, node, name)
    elif name in env.names:
        typed = Typed(node, "name", name, (), env.names[name], type_is_exact=name in env.validated)
        typed.cannot_fail = typed.type_is_exact
        typed.free = frozenset({name})
        typed.from_json = env.json_values
        typed.unverified = name in env.verified and name not in env.validated
    elif name in TYPE_NAMES:
        return constant(node, TYPE_NAMES[name])
    else:
        return _unknown_name(visitor, node, name)
    visitor.reads.add(name)
    typed.path = (name,)
    return typed


def _named_constant(visitor: Visitor, node: Node, name: str) -> Typed:
    env = visitor.env
    value = env.constants[name]
    visitor.pending += map(PendingDiagnostic, lost_backslash(node, value))
    return Typed(node, "const", value, (), env.constant_types.get(name) or env.value_types.get(name) or type_of(value))


def _unknown_name(visitor: Visitor, node: Node, name: str) -> Typed:
    env = visitor.env
    if name in env.hidden:
        visitor.report(error_at(node, "hidden-name", f"`{name}` is not visible here", env.hidden[name]))
    else:
        visitor.report(
            diagnostics.unknown_name(node, env.names, [*env.constants, *env.definitions, *dict(visitor.scope)])
        )
    return failing(node, f"unknown name `{name}`")


def _definition(visitor: Visitor, name: str) -> Typed:
    if name not in visitor.env.checked:
        outer = visitor.scope, visitor.reads
        visitor.scope, visitor.reads = [], set()
        typed, pending = visitor.isolated(visitor.visit, visitor.env.definitions[name])
        visitor.env.checked[name] = typed, list(dict.fromkeys(pending)), visitor.reads
        visitor.scope, visitor.reads = outer
    typed, pending, reads = visitor.env.checked[name]
    visitor.pending += pending
    visitor.reads |= reads
    return typed


def visit_select(visitor: Visitor, node: Node) -> Typed:
    """Type `owner.name`."""
    return _field(visitor, node, node, visitor.visit(node.args[0], whole=False), node.value)


def _field(visitor: Visitor, node: Node, place: Node, owner: Typed, name: str) -> Typed:
    """Type `owner.name`, or `owner['name']`."""
    visitor.read(owner, name)
    hint = diagnostics.instead_of_field(name, owner.type)
    visitor.require(node.args[0], owner, _MAP, f"an object with a field `{name}`", hint)
    path = (*owner.path, name) if owner.path else ()
    guard = frozenset({("present", path)}) if path else NOTHING
    found, present = _declared(visitor, place, node.args[0], owner, name, guard, tentative=False)
    if owner.kind == "const" and present:
        typed = constant(node, owner.value[name])
    else:
        typed = Typed(node, "select", name, (owner,), found or DYN, owner.type_is_exact)
        if name in owner.type.null_defaults:
            present = True  # it can be read, although `has` may be false
        typed.cannot_fail = bool(present) and owner.cannot_fail and owner.has_kind(_MAP)
        shape = owner.type.shape
        if found and present is None and shape and name in shape.fields and name not in shape.defaulted:
            diagnostic = diagnostics.unguarded(place, node.args[0], shape, name)
            visitor.pending.append(PendingDiagnostic(diagnostic, unless=guard))
    typed.path = path
    typed.argument = name if _holds_arguments(owner) else ""
    return typed


def _declared(
    visitor: Visitor, place: Node, written: Node, owner: Typed, name: str, guard: narrowing.Guards, tentative: bool
) -> tuple[Type | None, bool | None]:
    """Return a field's type, and whether it is always present (True), never (False) or sometimes (None)."""
    shape, site = owner.type.shape, (place.origin, place.at, "field")
    if shape and name in shape.fields:
        visitor.pending.append(site)
        return shape.fields[name](), name in shape.required or None
    diagnostic = diagnostics.unknown_field(place, written, shape, name) if shape else None
    if diagnostic and tentative and owner.kind == "const":  # a table may lack an entry on purpose
        diagnostic = replace(diagnostic, severity="warning")
    visitor.pending.append(PendingDiagnostic(diagnostic, guard, site, tentative) if diagnostic else site)
    if not shape:
        return None, None
    return shape.rest() if shape.rest else None, False if shape.closed else None


def visit_has(visitor: Visitor, node: Node) -> Typed:
    """Type `has(owner.name)`."""
    owner = visitor.visit(node.args[0], whole=False)
    visitor.require(node.args[0], owner, _MAP, f"an object with a field `{node.value}`")
    return presence(visitor, node, node.args[0], owner, node.value, Typed(node, "has", node.value, (owner,), BOOL))


def presence(visitor: Visitor, place: Node, written: Node, owner: Typed, name: str, typed: Typed) -> Typed:
    """Type `has(owner.name)`, or `'name' in owner`."""
    visitor.read(owner, name)
    found, present = _declared(visitor, place, written, owner, name, NOTHING, tentative=True)
    if found and "null" in found.kinds and found.is_definite and _holds_arguments(owner):
        guard = frozenset({("not null", (*owner.path, name))}) if owner.path else NOTHING
        visitor.pending.append(PendingDiagnostic(diagnostics.has_nullable(place, written, name), guard))
    if present is not None and owner.cannot_fail and owner.has_kind(_MAP):
        typed = constant(typed, present)
    if owner.path:
        typed.if_true = frozenset({("present", (*owner.path, name))})
    return typed


def visit_index(visitor: Visitor, node: Node) -> Typed:
    """Type `owner[key]`."""
    owner, key = visitor.visit(node.args[0], whole=False), visitor.visit(node.args[1])
    if key.kind == "const" and type(key.value) is str:
        return _field(visitor, node, node.args[1], owner, key.value)
    visitor.read(owner, "*")
    kinds = owner.type.containers
    fits = visitor.require(node.args[0], owner, CONTAINER, "a list or a map")
    if kinds == {"list"}:
        fits = visitor.require(node.args[1], key, NUMERIC, "a position in a list")
    elif kinds == _MAP and not owner.type.key.possible & NUMERIC:
        fits = visitor.require(node.args[1], key, owner.type.key.possible, f"a {owner.type.key} key")
    found = join(owner.type.item if kind == "list" else owner.type.value for kind in sorted(kinds))
    typed = Typed(node, "index", None, (owner, key), found, owner.type_is_exact and "dyn" not in owner.type.kinds)
    if owner.path and (key.path or (key.kind == "const" and key.has_kind(INT.kinds))):
        typed.path = (*owner.path, key.path or key.value)
    typed.argument = owner.argument
    return visitor.fold(node, typed, quietly=not fits)


def _holds_arguments(owner: Typed) -> bool:
    return bool(owner.argument) or (owner.kind == "name" and owner.type_is_exact)
