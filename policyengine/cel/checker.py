"""Types an expression for one tool, folds what is already known, and collects its mistakes."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any

from policyengine.cel import diagnostics, equality, narrowing
from policyengine.cel.calls import either_type, loop_type, loop_variables, typed_call
from policyengine.cel.cost import MAX_DEPTH, MAX_NODES, Meter
from policyengine.cel.env import Checked, Env
from policyengine.cel.errors import CelError, CostError, Diagnostic
from policyengine.cel.functions.registry import FUNCTIONS
from policyengine.cel.lowering import build, runner
from policyengine.cel.pending import Pending, PendingDiagnostic, excused, out_of_scope, problem_at
from policyengine.cel.runtime import NUMERIC, TYPE_NAMES
from policyengine.cel.tree import NOTHING, Node, Typed
from policyengine.cel.types import BOOL, DYN, EMPTY_LIST, INT, NUMBER, Type, join, list_of, map_of, type_of

# Steps spent on folding in one check, a tenth of a second. What costs more is left for run time.
FOLDING_COST = 1_000_000

_MAP, _CONTAINER = frozenset({"map"}), frozenset({"list", "map"})


def check(tree: Node, env: Env, expect: Type | None = None, given: Node | None = None) -> Checked:
    """`given` is a condition that holds wherever the expression is evaluated: what it guards needs no other guard."""
    checker = _Checker(env)
    try:
        premise = checker.apart(checker.visit, given)[0] if given else None
        typed = checker.visit(tree)
    except (_TooComplexError, RecursionError):  # the second, from a schema with thousands of layers
        message = f"with its variables written out, this passes {MAX_NODES:,} operations or {MAX_DEPTH} levels"
        problem = problem_at(tree, "too-complex", message, "use fewer layers of variables")
        return Checked(_failing(tree, message), frozenset(checker.reads), [PendingDiagnostic(problem)])
    if expect:
        checker.require(tree, typed, expect.possible, str(expect))
    notes = excused(checker.notes, premise.if_true, premise.truth is not False) if premise else checker.notes
    return Checked(typed, frozenset(checker.reads), notes)


class _TooComplexError(Exception):
    pass


def _constant(node: Node, value: Any) -> Typed:
    return Typed(node, "const", value, (), type_of(value))


def _failing(node: Node, message: str) -> Typed:
    def fail() -> None:
        raise CelError(message)

    return Typed(node, "apply", fail, (), DYN)


class _Checker:
    def __init__(self, env: Env) -> None:
        self.env = env
        self.notes: Pending = []
        self.reads: set[str] = set()
        self.scope: list[tuple[str, Typed]] = []  # comprehensions' variables, innermost last
        self.depth = 0
        self.meter = Meter(FOLDING_COST)

    def visit(self, node: Node, whole: bool = True) -> Typed:
        """`whole` is false when only one field of the value is wanted."""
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

    def apart(self, visit: Callable[[Node], Typed], node: Node) -> tuple[Typed, Pending]:
        """Visit a branch, holding back its notes until it is known what guards it."""
        outer, self.notes = self.notes, []
        typed = visit(node)
        notes, self.notes = self.notes, outer
        return typed, notes

    def read(self, owner: Typed, field: str) -> None:
        if len(owner.path) == 1 and isinstance(owner.path[0], str):
            self.reads.add(f"{owner.path[0]}.{field}")

    def report(self, problem: Diagnostic, *suspects: Typed) -> None:
        """`suspects` are the values whose type is at fault: a test of `type(...)` on one of them excuses it."""
        self.notes.append(PendingDiagnostic(problem, narrowing.on("type tested", *suspects)))

    def require(self, node: Node, typed: Typed, kinds: frozenset[str], expected: str, hint: str = "") -> bool:
        if not typed.type.possible & kinds:
            self.report(diagnostics.wrong_type(node, typed.type, expected, hint), typed)
            return False
        if "null" not in kinds:
            self.require_value(node, typed)
        return True

    def require_value(self, node: Node, typed: Typed) -> None:
        if "null" in typed.type.kinds and typed.path and "dyn" not in typed.type.kinds:
            self.notes.append(PendingDiagnostic(diagnostics.unguarded_null(node), narrowing.on("not null", typed)))

    def fold(self, node: Node, typed: Typed, quietly: bool = False) -> Typed:
        """Work out an operation on constants. One that fails stays as it is, to fail at run time too."""
        if typed.free or (typed.kind != "loop" and any(arg.kind != "const" for arg in typed.args)):
            return typed
        try:
            if typed.kind == "loop":
                value = build(typed, meter=self.meter)({})
            else:
                value = self.meter.run(runner(typed), *[arg.value for arg in typed.args])
        except CostError:
            return typed
        except (CelError, OverflowError) as error:
            if not quietly:
                self.report(diagnostics.failure(node, error))
            return typed
        folded = _constant(node, value)
        if ("number" in typed.type.kinds and type(value) is int) or typed.kind == "list" or typed.value == "dyn":
            folded.type = typed.type
        folded.if_true, folded.if_false = typed.if_true, typed.if_false
        return folded

    def const(self, node: Node) -> Typed:
        return _constant(node, node.value)

    def name(self, node: Node) -> Typed:
        for name, variable in reversed(self.scope):
            if name == node.value:
                return variable
        env, name = self.env, node.value.lstrip(".")
        if name in env.definitions:
            self.reads.add(name)
            return self.definition(name)
        if name in env.constants:
            typed = _constant(node, env.constants[name])
        elif name in env.names:
            typed = Typed(node, "name", name, (), env.names[name], type_is_exact=name in env.validated)
            typed.cannot_fail, typed.free = typed.type_is_exact, frozenset({name})
        elif name in TYPE_NAMES:
            return _constant(node, TYPE_NAMES[name])
        else:
            return self.unknown_name(node, name)
        self.reads.add(name)
        typed.path = (name,)
        return typed

    def unknown_name(self, node: Node, name: str) -> Typed:
        env = self.env
        if name in env.hidden:
            self.report(problem_at(node, "hidden-name", f"`{name}` is not visible here", env.hidden[name]))
        else:
            self.report(
                diagnostics.unknown_name(node, env.names, [*env.constants, *env.definitions, *dict(self.scope)])
            )
        return _failing(node, f"unknown name `{name}`")

    def definition(self, name: str) -> Typed:
        if name not in self.env.checked:
            outer = self.scope, self.reads
            self.scope, self.reads = [], set()
            typed, notes = self.apart(self.visit, self.env.definitions[name])
            self.env.checked[name] = typed, list(dict.fromkeys(notes)), self.reads
            self.scope, self.reads = outer
        typed, notes, reads = self.env.checked[name]
        self.notes += notes
        self.reads |= reads
        return typed

    def select(self, node: Node) -> Typed:
        return self.field(node, node, self.visit(node.args[0], whole=False), node.value)

    def field(self, node: Node, place: Node, owner: Typed, name: str) -> Typed:
        """`owner.name`, or `owner['name']`."""
        self.read(owner, name)
        hint = diagnostics.instead_of_field(name, owner.type)
        self.require(node.args[0], owner, _MAP, f"an object with a field `{name}`", hint)
        path = (*owner.path, name) if owner.path else ()
        guard = frozenset({("present", path)}) if path else NOTHING
        found, present = self.declared(place, node.args[0], owner, name, guard, doubt=False)
        if owner.kind == "const" and present:
            typed = _constant(node, owner.value[name])
        else:
            typed = Typed(node, "select", name, (owner,), found or DYN, owner.type_is_exact)
            typed.cannot_fail = bool(present) and owner.cannot_fail and owner.surely(_MAP)
            if found and present is None and owner.type.shape and name in owner.type.shape.fields:
                self.notes.append(PendingDiagnostic(diagnostics.unguarded(place, node.args[0], name), unless=guard))
        typed.path = path
        typed.about = name if owner.about or (owner.kind == "name" and owner.type_is_exact) else ""
        return typed

    def declared(
        self, place: Node, written: Node, owner: Typed, name: str, guard: narrowing.Guards, doubt: bool
    ) -> tuple[Type | None, bool | None]:
        """A field's type, and whether it is always present (True), never (False) or sometimes (None)."""
        shape, site = owner.type.shape, (place.origin, place.at, "field")
        if shape and name in shape.fields:
            self.notes.append(site)
            return shape.fields[name](), name in shape.required or None
        problem = diagnostics.unknown_field(place, written, shape, name) if shape else None
        if problem and doubt and owner.kind == "const":  # a table may lack an entry on purpose
            problem = replace(problem, severity="warning")
        self.notes.append(PendingDiagnostic(problem, guard, site, doubt) if problem else site)
        if not shape:
            return None, None
        return shape.rest() if shape.rest else None, False if shape.closed else None

    def has(self, node: Node) -> Typed:
        owner = self.visit(node.args[0], whole=False)
        self.require(node.args[0], owner, _MAP, f"an object with a field `{node.value}`")
        return self.presence(node, node.args[0], owner, node.value, Typed(node, "has", node.value, (owner,), BOOL))

    def presence(self, place: Node, written: Node, owner: Typed, name: str, typed: Typed) -> Typed:
        """`has(owner.name)`, or `'name' in owner`."""
        self.read(owner, name)
        _, present = self.declared(place, written, owner, name, NOTHING, doubt=True)
        if present is not None and owner.cannot_fail and owner.surely(_MAP):
            typed = _constant(typed, present)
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
        if owner.path and (key.path or (key.kind == "const" and key.surely(INT.kinds))):
            typed.path = (*owner.path, key.path or key.value)
        typed.about = owner.about
        return self.fold(node, typed, quietly=not fits)

    def call(self, node: Node) -> Typed:
        args = tuple([self.visit(arg) for arg in node.args])
        if node.value not in FUNCTIONS:
            self.report(problem := diagnostics.unknown_function(node))
            return _failing(node, problem.message)
        call = typed_call(node, args)
        if call is None:
            self.report(diagnostics.no_overload(node, FUNCTIONS[node.value], args), *args)
            return Typed(node, "call", node.value, args, DYN)
        if node.value not in ("type", "dyn"):
            for written, arg in zip(node.args, args, strict=True):
                self.require_value(written, arg)
        problems: list[Diagnostic] = []
        if node.value[-1].isalpha():
            problems += diagnostics.on_call(node, args)
            self.notes += [*map(PendingDiagnostic, problems), *equality.on_search(node, args)]
        elif call.value == "/":
            self.notes += diagnostics.on_division(node, args, self.env.validated)
        return self.fold(node, call, quietly=bool(problems))

    def equals(self, node: Node) -> Typed:
        left, right = self.visit(node.args[0]), self.visit(node.args[1])
        self.notes += equality.on_equality(node, left, right)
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
        self.notes += equality.on_membership(node, item, container)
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
        typed = Typed(node, "!", None, (operand,), BOOL) if truth is None else _constant(node, not truth)
        typed.if_true, typed.if_false = operand.if_false, operand.if_true
        return typed

    def logic(self, node: Node) -> Typed:
        """An operand matters only when no other decides the result, so each one guards all the others."""
        decisive = node.kind == "||"
        operands, held = zip(*[self.apart(self.condition, arg) for arg in node.args], strict=True)
        if_true, if_false = narrowing.of_logic(decisive, operands)
        decided = any(each.truth is decisive for each in operands)
        for operand, notes in zip(operands, held, strict=True):
            self.notes += excused(notes, if_false if decisive else if_true, not decided or operand.truth is decisive)
        live = tuple([each for each in operands if each.truth is None])
        if decided or not live:
            typed = _constant(node, decisive if decided else not decisive)
        else:
            typed = Typed(node, node.kind, None, live, BOOL)
        typed.if_true, typed.if_false = if_true, if_false
        return typed

    def choice(self, node: Node) -> Typed:
        test = self.condition(node.args[0])
        (yes, yes_notes), (no, no_notes) = self.apart(self.visit, node.args[1]), self.apart(self.visit, node.args[2])
        self.notes += excused(yes_notes, test.if_true, reached=test.truth is not False)
        self.notes += excused(no_notes, test.if_false, reached=test.truth is not True)
        either = either_type(yes, no)
        if test.truth is None:
            typed = Typed(node, "?:", None, (test, yes, no), either, yes.type_is_exact and no.type_is_exact)
        else:
            typed = copy(yes if test.truth else no)
            if "number" in either.kinds and "int" in typed.type.possible:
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
        known = frozenset((what, (numbers[-1], *path)) for what, path in container.each)
        parts = []
        for position, arg in enumerate(node.args[1:], 2):
            is_result = position == len(node.args) and macro.startswith(("map", "transform"))
            part, notes = self.apart(self.visit if is_result else self.condition, arg)
            self.notes += out_of_scope(excused(notes, known), numbers)
            known |= part.if_true
            parts.append(part)
        del self.scope[-len(names) :]
        found = loop_type(macro, variables[0].type, parts[-1].type)
        type_is_exact = found is BOOL or (variables[0].type_is_exact and parts[-1].type_is_exact)
        typed = Typed(node, "loop", (macro, numbers), (container, *parts), found, type_is_exact)
        typed.free = container.free | typed.free.difference(numbers)
        if macro == "filter":
            typed.about = container.about
            typed.each = frozenset((what, path[1:]) for what, path in known if path[0] == numbers[0])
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
