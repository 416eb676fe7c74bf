"""The type checker: infer the type of each node for one tool, and collect diagnostics."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from copy import copy
from typing import Any

from msgspec.structs import replace

from policyengine.cel import diagnostics, equality, narrowing
from policyengine.cel.cost import MAX_DEPTH, MAX_NODES, Meter
from policyengine.cel.env import Checked, Env
from policyengine.cel.errors import CelError, Diagnostic
from policyengine.cel.folding import FOLDING_COST, constant, failing, fold
from policyengine.cel.functions import FUNCTIONS, Call
from policyengine.cel.inference import either_type, loop_type, loop_variables, typed_call
from policyengine.cel.literals import lost_backslash
from policyengine.cel.pending import Pending, PendingDiagnostic, drop_guarded, leave_scope, with_code
from policyengine.cel.runtime import NUMERIC, TYPE_NAMES
from policyengine.cel.spans import error_at
from policyengine.cel.tree import NOTHING, Node, Typed
from policyengine.cel.types import BOOL, DYN, EMPTY_LIST, INT, NUMBER, STRING, Type, join, list_of, map_of

_MAP = frozenset({"map"})
_CONTAINER = frozenset({"list", "map"})


def check(tree: Node, env: Env, expect: Type | None = None, given: Node | None = None) -> Checked:
    """Type-check an expression, whose value must be of the type `expect` if that is given.

    `given` is a condition that holds wherever the expression is evaluated: what it guards needs no other guard.
    """
    checker = _Checker(env)
    try:
        premise = checker.isolated(checker.visit, given)[0] if given else None
        typed = checker.visit(tree)
    except (_TooComplexError, RecursionError):  # the second comes from a schema with thousands of layers
        message = f"with its variables expanded, this exceeds {MAX_NODES:,} operations or {MAX_DEPTH} levels"
        diagnostic = error_at(tree, "too-complex", message, "use fewer layers of variables")
        return Checked(failing(tree, message), frozenset(checker.reads), [PendingDiagnostic(diagnostic)])
    if expect:
        checker.require(tree, typed, expect.possible, str(expect))
    pending = _drop_null_aware(checker.pending, [typed])
    type_tested = narrowing.type_tested(typed) if typed.unverified else NOTHING
    if premise:
        pending = drop_guarded(pending, premise.if_true, premise.truth is not False)
        if premise.unverified:
            type_tested |= narrowing.type_tested(premise)
    return Checked(typed, frozenset(checker.reads), pending, type_tested)


def _drop_null_aware(pending: Pending, trees: Iterable[Typed]) -> Pending:
    """Drop `has-nullable` for each value that `trees` test for null, or that `unguarded-null` already reports."""
    suspects = with_code(pending, "has-nullable")
    if not suspects:
        return pending
    reported = [each.unless for each in with_code(pending, "unguarded-null")]
    handled = NOTHING.union(*reported, *map(narrowing.null_tested, trees))
    dropped = {each for each in suspects if each.unless & handled}
    return [each for each in pending if each not in dropped]


def _holds_arguments(owner: Typed) -> bool:
    return bool(owner.argument) or (owner.kind == "name" and owner.type_is_exact)


class _TooComplexError(Exception):
    pass


class _Checker:
    """Visits a parsed tree. Each kind of node has a method that returns it typed."""

    def __init__(self, env: Env) -> None:
        self.env = env
        self.pending: Pending = []
        self.reads: set[str] = set()
        self.scope: list[tuple[str, Typed]] = []  # comprehensions' variables, innermost last
        self.depth = 0
        self.meter = Meter(FOLDING_COST)

    def visit(self, node: Node, whole: bool = True) -> Typed:
        """Type a node. `whole` is false when only one field of the value is wanted."""
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise _TooComplexError
        typed = _VISITORS[node.kind](self, node)
        self.depth -= 1
        if typed.size > MAX_NODES or typed.depth > 2 * MAX_DEPTH:  # checking may add a conversion at each level
            raise _TooComplexError
        if whole and len(typed.path) == 1 and "map" in typed.type.possible:
            self.read(typed, "*")
        return typed

    def isolated(self, visit: Callable[[Node], Typed], node: Node) -> tuple[Typed, Pending]:
        """Visit a branch, and return its diagnostics separately, since its guards are not known yet."""
        outer, self.pending = self.pending, []
        typed = visit(node)
        pending, self.pending = self.pending, outer
        return typed, pending

    def read(self, owner: Typed, field: str) -> None:
        if len(owner.path) == 1 and isinstance(owner.path[0], str):
            self.reads.add(f"{owner.path[0]}.{field}")

    def report(self, diagnostic: Diagnostic, *suspects: Typed) -> None:
        """Add a diagnostic, which a test of `type(...)` on one of the `suspects` withdraws."""
        self.pending.append(PendingDiagnostic(diagnostic, narrowing.on("type tested", *suspects)))

    def require(self, node: Node, typed: Typed, kinds: frozenset[str], expected: str, hint: str = "") -> bool:
        if not typed.type.possible & kinds:
            self.report(diagnostics.wrong_type(node, typed.type, expected, hint), typed)
            return False
        if "null" not in kinds:
            self.require_value(node, typed)
        return True

    def require_value(self, node: Node, typed: Typed) -> None:
        if "null" in typed.type.kinds and typed.path and "dyn" not in typed.type.kinds:
            self.pending.append(PendingDiagnostic(diagnostics.unguarded_null(node), narrowing.on("not null", typed)))

    def fold(self, node: Node, typed: Typed, quietly: bool = False) -> Typed:
        """Fold an operation on constants. One that fails is reported, and is kept so that it fails at run time."""
        try:
            return fold(node, typed, self.meter)
        except (CelError, OverflowError) as error:
            if not quietly:
                self.report(diagnostics.failure(node, error))
            return typed

    def const(self, node: Node) -> Typed:
        return self.literal(node, node.value)

    def literal(self, node: Node, value: Any) -> Typed:
        self.pending += map(PendingDiagnostic, lost_backslash(node, value))
        return constant(node, value)

    def name(self, node: Node) -> Typed:
        for name, variable in reversed(self.scope):
            if name == node.value:
                return variable
        env, name = self.env, node.value.lstrip(".")
        if name in env.definitions:
            self.reads.add(name)
            return self.definition(name)
        if name in env.constants:
            typed = self.literal(node, env.constants[name])
            typed.type = env.constant_types.get(name, typed.type)
        elif name in env.names:
            typed = Typed(node, "name", name, (), env.names[name], type_is_exact=name in env.validated)
            typed.cannot_fail = typed.type_is_exact
            typed.free = frozenset({name})
            typed.from_json = env.json_values
            typed.unverified = name in env.verified and name not in env.validated
        elif name in TYPE_NAMES:
            return constant(node, TYPE_NAMES[name])
        else:
            return self.unknown_name(node, name)
        self.reads.add(name)
        typed.path = (name,)
        return typed

    def unknown_name(self, node: Node, name: str) -> Typed:
        env = self.env
        if name in env.hidden:
            self.report(error_at(node, "hidden-name", f"`{name}` is not visible here", env.hidden[name]))
        else:
            self.report(
                diagnostics.unknown_name(node, env.names, [*env.constants, *env.definitions, *dict(self.scope)])
            )
        return failing(node, f"unknown name `{name}`")

    def definition(self, name: str) -> Typed:
        if name not in self.env.checked:
            outer = self.scope, self.reads
            self.scope, self.reads = [], set()
            typed, pending = self.isolated(self.visit, self.env.definitions[name])
            self.env.checked[name] = typed, list(dict.fromkeys(pending)), self.reads
            self.scope, self.reads = outer
        typed, pending, reads = self.env.checked[name]
        self.pending += pending
        self.reads |= reads
        return typed

    def select(self, node: Node) -> Typed:
        return self.field(node, node, self.visit(node.args[0], whole=False), node.value)

    def field(self, node: Node, place: Node, owner: Typed, name: str) -> Typed:
        """Type `owner.name`, or `owner['name']`."""
        self.read(owner, name)
        hint = diagnostics.instead_of_field(name, owner.type)
        self.require(node.args[0], owner, _MAP, f"an object with a field `{name}`", hint)
        path = (*owner.path, name) if owner.path else ()
        guard = frozenset({("present", path)}) if path else NOTHING
        found, present = self.declared(place, node.args[0], owner, name, guard, tentative=False)
        if owner.kind == "const" and present:
            typed = constant(node, owner.value[name])
        else:
            typed = Typed(node, "select", name, (owner,), found or DYN, owner.type_is_exact)
            if name in owner.type.null_defaults:
                present = True  # it can be read, although `has` may be false
            typed.cannot_fail = bool(present) and owner.cannot_fail and owner.has_kind(_MAP)
            if found and present is None and owner.type.shape and name in owner.type.shape.fields:
                diagnostic = diagnostics.unguarded(place, node.args[0], owner.type.shape, name)
                self.pending.append(PendingDiagnostic(diagnostic, unless=guard))
        typed.path = path
        typed.argument = name if _holds_arguments(owner) else ""
        return typed

    def declared(
        self, place: Node, written: Node, owner: Typed, name: str, guard: narrowing.Guards, tentative: bool
    ) -> tuple[Type | None, bool | None]:
        """Return a field's type, and whether it is always present (True), never (False) or sometimes (None)."""
        shape, site = owner.type.shape, (place.origin, place.at, "field")
        if shape and name in shape.fields:
            self.pending.append(site)
            return shape.fields[name](), name in shape.required or None
        diagnostic = diagnostics.unknown_field(place, written, shape, name) if shape else None
        if diagnostic and tentative and owner.kind == "const":  # a table may lack an entry on purpose
            diagnostic = replace(diagnostic, severity="warning")
        self.pending.append(PendingDiagnostic(diagnostic, guard, site, tentative) if diagnostic else site)
        if not shape:
            return None, None
        return shape.rest() if shape.rest else None, False if shape.closed else None

    def has(self, node: Node) -> Typed:
        owner = self.visit(node.args[0], whole=False)
        self.require(node.args[0], owner, _MAP, f"an object with a field `{node.value}`")
        return self.presence(node, node.args[0], owner, node.value, Typed(node, "has", node.value, (owner,), BOOL))

    def presence(self, place: Node, written: Node, owner: Typed, name: str, typed: Typed) -> Typed:
        """Type `has(owner.name)`, or `'name' in owner`."""
        self.read(owner, name)
        found, present = self.declared(place, written, owner, name, NOTHING, tentative=True)
        if found and "null" in found.kinds and found.is_definite and _holds_arguments(owner):
            guard = frozenset({("not null", (*owner.path, name))}) if owner.path else NOTHING
            self.pending.append(PendingDiagnostic(diagnostics.has_nullable(place, written, name), guard))
        if present is not None and owner.cannot_fail and owner.has_kind(_MAP):
            typed = constant(typed, present)
        if owner.path:
            typed.if_true = frozenset({("present", (*owner.path, name))})
        return typed

    def index(self, node: Node) -> Typed:
        owner, key = self.visit(node.args[0], whole=False), self.visit(node.args[1])
        if key.kind == "const" and type(key.value) is str:
            return self.field(node, node.args[1], owner, key.value)
        self.read(owner, "*")
        kinds = owner.type.containers
        fits = self.require(node.args[0], owner, _CONTAINER, "a list or a map")
        if kinds == {"list"}:
            fits = self.require(node.args[1], key, NUMERIC, "a position in a list")
        elif kinds == _MAP and not owner.type.key.possible & NUMERIC:
            fits = self.require(node.args[1], key, owner.type.key.possible, f"a {owner.type.key} key")
        found = join(owner.type.item if kind == "list" else owner.type.value for kind in sorted(kinds))
        typed = Typed(node, "index", None, (owner, key), found, owner.type_is_exact and "dyn" not in owner.type.kinds)
        if owner.path and (key.path or (key.kind == "const" and key.has_kind(INT.kinds))):
            typed.path = (*owner.path, key.path or key.value)
        typed.argument = owner.argument
        return self.fold(node, typed, quietly=not fits)

    def call(self, node: Node) -> Typed:
        args = tuple([self.visit(arg) for arg in node.args])
        function = FUNCTIONS.get(node.value)
        if function is None:
            diagnostic = diagnostics.unknown_function(node)
            self.report(diagnostic)
            return failing(node, diagnostic.message)
        call = typed_call(node, function, args)
        if call is None:
            self.report(diagnostics.no_overload(node, function, args), *args)
            if function.context:  # the arguments must not stand in for it
                return failing(node, f"`{node.value}` does not take these arguments")
            return Typed(node, "call", node.value, args, DYN)
        if not function.inspects_type:
            for written, arg in zip(node.args, args, strict=True):
                self.require_value(written, arg)
        found = list(function.check(Call(node, args))) if function.check else []
        self.pending += map(PendingDiagnostic, found)
        if function.context:
            return self.with_context(call, function.context)
        return self.fold(node, call, quietly=bool(found))

    def with_context(self, call: Typed, name: str) -> Typed:
        """Add a name that the host supplies as a call's last argument. No constant or variable can shadow it.

        The last argument that is written lists the fields of it that are read.
        """
        context = Typed(call, "name", name, (), map_of(STRING, DYN))
        context.free = frozenset({name})
        fields = call.args[-1].value if call.args[-1].kind == "const" else None
        self.reads.update([name, *(f"{name}.{field}" for field in (fields if isinstance(fields, list) else "*"))])
        return Typed(call, "call", call.value, (*call.args, context), call.type)

    def equals(self, node: Node) -> Typed:
        left, right = self.visit(node.args[0]), self.visit(node.args[1])
        self.pending += equality.on_equality(node, left, right)
        typed = Typed(node, "==", None, (left, right), BOOL)
        typed.if_true, typed.if_false = narrowing.of_equality(left, right)
        return self.fold(node, typed)

    def membership(self, node: Node) -> Typed:
        item, container = self.visit(node.args[0]), self.visit(node.args[1], whole=False)
        fits = self.require(node.args[1], container, _CONTAINER, "a list or a map", "in text, use `contains`")
        typed = Typed(node, "in", None, (item, container), BOOL)
        if item.kind == "const" and type(item.value) is str and "list" not in container.type.kinds:
            typed = self.presence(node.args[0], node.args[1], container, item.value, typed)
            return self.fold(node, typed, quietly=not fits) if typed.kind == "in" else typed
        self.read(container, "*")
        self.pending += equality.on_membership(node, item, container)
        typed.if_true, typed.if_false = narrowing.of_membership(item, container)
        return self.fold(node, typed, quietly=not fits)

    def condition(self, node: Node, hint: str = "") -> Typed:
        typed = self.visit(node)
        if typed.type is not BOOL:
            self.require(node, typed, BOOL.kinds, "bool", hint)
        return typed

    def negation(self, node: Node) -> Typed:
        operand = self.condition(node.args[0], "`!` binds tightly: write `!(a in b)`, or `!has(a.b)` for absence")
        truth = operand.truth
        typed = Typed(node, "!", None, (operand,), BOOL) if truth is None else constant(node, not truth)
        typed.if_true, typed.if_false = operand.if_false, operand.if_true
        return typed

    def logic(self, node: Node) -> Typed:
        """Type `&&` or `||`. An operand matters only when no other decides the result, so each guards the others."""
        decisive = node.kind == "||"
        operands, held = zip(*[self.isolated(self.condition, arg) for arg in node.args], strict=True)
        if_true, if_false = narrowing.of_logic(decisive, operands)
        decided = any(each.truth is decisive for each in operands)
        for operand, pending in zip(operands, held, strict=True):
            self.pending += drop_guarded(
                pending, if_false if decisive else if_true, not decided or operand.truth is decisive
            )
        live = tuple([each for each in operands if each.truth is None])
        if decided or not live:
            typed = constant(node, decisive if decided else not decisive)
        else:
            typed = Typed(node, node.kind, None, live, BOOL)
        typed.if_true, typed.if_false = if_true, if_false
        return typed

    def choice(self, node: Node) -> Typed:
        test = self.condition(node.args[0])
        (yes, yes_pending), (no, no_pending) = (
            self.isolated(self.visit, node.args[1]),
            self.isolated(self.visit, node.args[2]),
        )
        self.pending += drop_guarded(yes_pending, test.if_true, reached=test.truth is not False)
        self.pending += drop_guarded(no_pending, test.if_false, reached=test.truth is not True)
        either = either_type(yes, no)
        if test.truth is None:
            typed = Typed(node, "?:", None, (test, yes, no), either, yes.type_is_exact and no.type_is_exact)
        else:
            typed = copy(yes if test.truth else no)
            if (yes.may_be_json_number or no.may_be_json_number) and "int" in typed.type.possible:
                typed.type = join([typed.type, NUMBER])  # it divides as it would have unfolded
        typed.if_true, typed.if_false = narrowing.of_choice(test, yes, no)
        return typed

    def collection(self, node: Node) -> Typed:
        args = tuple([self.visit(arg) for arg in node.args])
        if node.kind == "list":
            found = list_of(join(arg.type for arg in args)) if args else EMPTY_LIST
        else:
            found = map_of(join(arg.type for arg in args[::2]), join(arg.type for arg in args[1::2]))
        return self.fold(node, Typed(node, node.kind, None, args, found, all(arg.type_is_exact for arg in args)))

    def loop(self, node: Node) -> Typed:
        macro, names = node.value
        container = self.visit(node.args[0])
        fits = self.require(node.args[0], container, _CONTAINER, "a list or a map")
        variables = loop_variables(node, container, len(self.scope))
        numbers = tuple(variable.value for variable in variables)
        self.scope += zip(names, variables, strict=True)
        known = frozenset((what, (numbers[-1], *path)) for what, path in container.item_guards)
        parts = []
        body: Pending = []
        for position, arg in enumerate(node.args[1:], 2):
            is_result = position == len(node.args) and macro.startswith(("map", "transform"))
            part, pending = self.isolated(self.visit if is_result else self.condition, arg)
            body += drop_guarded(pending, known)
            known |= part.if_true
            parts.append(part)
        self.pending += leave_scope(_drop_null_aware(body, parts), numbers)
        del self.scope[-len(names) :]
        found = loop_type(macro, variables[0].type, parts[-1].type)
        type_is_exact = found is BOOL or (variables[0].type_is_exact and parts[-1].type_is_exact)
        typed = Typed(node, "loop", (macro, numbers), (container, *parts), found, type_is_exact)
        typed.free = container.free | typed.free.difference(numbers)
        if macro == "filter":
            typed.argument = container.argument
            typed.item_guards = frozenset((what, path[1:]) for what, path in known if path[0] == numbers[0])
        return self.fold(node, typed, quietly=not fits)


_VISITORS: dict[str, Callable[[_Checker, Node], Typed]] = {
    "const": _Checker.const,
    "name": _Checker.name,
    "select": _Checker.select,
    "has": _Checker.has,
    "index": _Checker.index,
    "call": _Checker.call,
    "==": _Checker.equals,
    "in": _Checker.membership,
    "!": _Checker.negation,
    "&&": _Checker.logic,
    "||": _Checker.logic,
    "?:": _Checker.choice,
    "list": _Checker.collection,
    "map": _Checker.collection,
    "loop": _Checker.loop,
}
