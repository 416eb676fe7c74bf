"""Types an expression for one tool, folds what is already known, and collects its mistakes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import Any

from policyengine.cel import advice
from policyengine.cel.calls import typed_call
from policyengine.cel.limits import MAX_DEPTH, MAX_NODES, Meter
from policyengine.cel.lowering import build, runner
from policyengine.cel.notes import Note, Notes, guarded, out_of_scope, problem_at, standing, unreached
from policyengine.cel.overloads import FUNCTIONS
from policyengine.cel.problems import CelError, CostError, Problem
from policyengine.cel.tree import NOTHING, Guard, Node, Typed
from policyengine.cel.types import BOOL, DYN, INT, Type, join, list_of, map_of, type_of
from policyengine.cel.values import NUMERIC, TypeValue

# Steps spent on folding in one check, a few milliseconds. What costs more is left for run time.
FOLDING_COST = 100_000

NOT_CONSTANT: Any = object()
_TYPE_NAMES = {each.value: each for each in TypeValue}
_MAP, _CONTAINER = frozenset({"map"}), frozenset({"list", "map"})


@dataclass(frozen=True)
class Env:
    """What an expression can see. Its mappings must not change once it is in use."""

    names: Mapping[str, Type]
    constants: Mapping[str, Any] = field(default_factory=dict)
    definitions: Mapping[str, Node] = field(default_factory=dict)  # named expressions, without cycles
    hidden: Mapping[str, str] = field(default_factory=dict)  # name -> a hint on why it is not visible here
    validated: Collection[str] = ("args",)  # names whose values are known to fit their types
    _checked: dict[str, tuple[Typed, Notes, set[str]]] = field(default_factory=dict, init=False, repr=False)


@dataclass(frozen=True)
class Checked:
    tree: Typed
    reads: frozenset[str]  # names and their first fields; `args.*` when one is used whole or with a computed key
    notes: Notes

    @property
    def type(self) -> Type:
        return self.tree.type

    @property
    def constant(self) -> Any:
        return self.tree.value if self.tree.kind == "const" else NOT_CONSTANT

    @property
    def problems(self) -> list[Problem]:
        """What is wrong for this tool, whatever others the expression covers. `merge` gives the rest."""
        return standing([note for note in self.notes if isinstance(note, Note) and not note.doubt])


def check(tree: Node, env: Env, expect: Type | None = None, given: Node | None = None) -> Checked:
    """`given` is a condition that holds wherever the expression is evaluated: what it guards needs no other guard."""
    checker = _Checker(env)
    try:
        guards = checker.apart(checker.visit, given)[0].if_true if given else NOTHING
        typed = checker.visit(tree)
    except _TooComplexError:
        message = f"with its variables written out, this passes {MAX_NODES:,} operations or {MAX_DEPTH} levels"
        problem = problem_at(tree, "too-complex", message, "use fewer layers of variables")
        return Checked(_failing(tree, message), frozenset(checker.reads), [Note(problem)])
    if expect:
        checker.require(tree, typed, expect.possible, str(expect))
    return Checked(typed, frozenset(checker.reads), guarded(checker.notes, guards))


def merge(results: Iterable[Checked]) -> list[Problem]:
    """The problems of one expression over several tools. A test that makes sense for one of them is no mistake."""
    return standing([note for result in results for note in result.notes])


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
        self.notes: Notes = []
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

    def apart(self, visit: Callable[[Node], Typed], node: Node) -> tuple[Typed, Notes]:
        """Visit a branch, holding back its notes until it is known what guards it."""
        outer, self.notes = self.notes, []
        typed = visit(node)
        notes, self.notes = self.notes, outer
        return typed, notes

    def read(self, owner: Typed, field: str) -> None:
        if len(owner.path) == 1 and isinstance(owner.path[0], str):
            self.reads.add(f"{owner.path[0]}.{field}")

    def report(self, problem: Problem, *suspects: Typed) -> None:
        """`suspects` are the values whose type is at fault: a test of `type(...)` on the first excuses it."""
        path = next((each.path for each in suspects if each.path), None)
        self.notes.append(Note(problem, unless=("type tested", path) if path else None))

    def require(self, node: Node, typed: Typed, kinds: frozenset[str], expected: str) -> bool:
        if not typed.type.possible & kinds:
            self.report(advice.wrong_type(node, typed.type, expected), typed)
            return False
        if "null" not in kinds:
            self.require_value(node, typed)
        return True

    def require_value(self, node: Node, typed: Typed) -> None:
        if "null" in typed.type.kinds and typed.path and "dyn" not in typed.type.kinds:
            self.notes.append(Note(advice.unguarded_null(node), unless=("not null", typed.path)))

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
        except CelError as error:
            if not quietly:
                self.report(advice.failure(node, error))
            return typed
        folded = _constant(node, value)
        if "number" in typed.type.kinds or typed.kind in ("list", "map"):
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
            typed = Typed(node, "name", name, (), env.names[name], sure=name in env.validated)
            typed.total, typed.free = typed.sure, frozenset({name})
        elif name in _TYPE_NAMES:
            return _constant(node, _TYPE_NAMES[name])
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
            self.report(advice.unknown_name(node, env.names, [*env.constants, *env.definitions, *dict(self.scope)]))
        return _failing(node, f"unknown name `{name}`")

    def definition(self, name: str) -> Typed:
        if name not in self.env._checked:
            outer = self.scope, self.reads
            self.scope, self.reads = [], set()
            typed, notes = self.apart(self.visit, self.env.definitions[name])
            self.env._checked[name] = typed, list(dict.fromkeys(notes)), self.reads
            self.scope, self.reads = outer
        typed, notes, reads = self.env._checked[name]
        self.notes += notes
        self.reads |= reads
        return typed

    def select(self, node: Node) -> Typed:
        return self.field(node, node, self.visit(node.args[0], whole=False), node.value)

    def field(self, node: Node, place: Node, owner: Typed, name: str) -> Typed:
        """`owner.name`, or `owner['name']`."""
        self.read(owner, name)
        self.require(node.args[0], owner, _MAP, f"an object with a field `{name}`")
        path = (*owner.path, name) if owner.path else ()
        guard = ("present", path) if path else None
        found, present = self.declared(place, node.args[0], owner, name, guard, doubt=False)
        if owner.kind == "const" and present:
            typed = _constant(node, owner.value[name])
        else:
            typed = Typed(node, "select", name, (owner,), found or DYN, owner.sure)
            typed.total = bool(present) and owner.total and owner.surely(_MAP)
            if found and present is None and owner.type.shape and name in owner.type.shape.fields:
                self.notes.append(Note(advice.unguarded(place, node.args[0], name), unless=guard))
        typed.path = path
        typed.about = name if owner.about or (owner.kind == "name" and owner.sure) else ""
        return typed

    def declared(
        self, place: Node, written: Node, owner: Typed, name: str, guard: Guard | None, doubt: bool
    ) -> tuple[Type | None, bool | None]:
        """A field's type, and whether it is always present (True), never (False) or sometimes (None)."""
        shape, site = owner.type.shape, (place.origin, place.at, "field")
        if shape and name in shape.fields:
            self.notes.append(site)
            return shape.fields[name](), name in shape.required or None
        problem = advice.unknown_field(place, written, shape, name) if shape else None
        self.notes.append(Note(problem, guard, site, doubt) if problem else site)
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
        _, present = self.declared(place, written, owner, name, None, doubt=True)
        if present is not None and owner.total and owner.surely(_MAP):
            typed = _constant(typed, present)
        if owner.path:
            typed.if_true = frozenset({("present", (*owner.path, name))})
        return typed

    def index(self, node: Node) -> Typed:
        owner, key = self.visit(node.args[0], whole=False), self.visit(node.args[1])
        if key.kind == "const" and type(key.value) is str:
            return self.field(node, node.args[1], owner, key.value)
        self.read(owner, "*")
        kinds = owner.type.possible & _CONTAINER
        fits = self.require(node.args[0], owner, _CONTAINER, "a list or a map")
        if kinds == {"list"}:
            fits = self.require(node.args[1], key, NUMERIC, "a position in a list")
        elif kinds == _MAP and not owner.type.key.possible & NUMERIC:
            fits = self.require(node.args[1], key, owner.type.key.possible, f"a {owner.type.key} key")
        found = join(owner.type.item if kind == "list" else owner.type.value for kind in sorted(kinds))
        typed = Typed(node, "index", None, (owner, key), found, owner.sure)
        if owner.path and (key.path or (key.kind == "const" and key.surely(INT.kinds))):
            typed.path = (*owner.path, key.path or key.value)
        typed.about = owner.about
        return self.fold(node, typed, quietly=not fits)

    def call(self, node: Node) -> Typed:
        args = tuple([self.visit(arg) for arg in node.args])
        if node.value == "dyn" and len(args) == 1:
            typed = copy(args[0])
            typed.type = Type(typed.type.kinds | DYN.kinds)
            return typed
        if node.value not in FUNCTIONS:
            self.report(problem := advice.unknown_function(node))
            return _failing(node, problem.message)
        call = typed_call(node, args)
        if call is None:
            self.report(advice.no_overload(node, FUNCTIONS[node.value], args), *args)
            return Typed(node, "call", node.value, args, DYN)
        if node.value != "type":
            for written, arg in zip(node.args, args, strict=True):
                self.require_value(written, arg)
        problems = list(advice.on_call(node, args)) if node.value[-1].isalpha() else []
        self.notes += map(Note, problems)
        return self.fold(node, call, quietly=bool(problems))

    def equality(self, node: Node) -> Typed:
        left, right = self.visit(node.args[0]), self.visit(node.args[1])
        self.notes += advice.on_equality(node, left, right)
        typed = Typed(node, "==", None, (left, right), BOOL)
        for one, other in ((left, right), (right, left)):
            if_true, if_false = _learned(one, other)
            typed.if_true, typed.if_false = typed.if_true | if_true, typed.if_false | if_false
        return self.fold(node, typed)

    def membership(self, node: Node) -> Typed:
        item, container = self.visit(node.args[0]), self.visit(node.args[1], whole=False)
        fits = self.require(node.args[1], container, _CONTAINER, "a list or a map")
        typed = Typed(node, "in", None, (item, container), BOOL)
        names_a_field = item.kind == "const" and type(item.value) is str and "list" not in container.type.kinds
        if names_a_field and container.kind != "const":
            return self.presence(node.args[0], node.args[1], container, item.value, typed)
        self.read(container, "*")
        self.notes += advice.on_membership(node, item, container)
        if item.path and "null" in item.type.kinds and "null" not in container.type.item.possible:
            typed.if_true = frozenset({("not null", item.path)})
        return self.fold(node, typed, quietly=not fits)

    def condition(self, node: Node) -> Typed:
        typed = self.visit(node)
        if typed.type is not BOOL:
            self.require(node, typed, BOOL.kinds, "bool")
        return typed

    def negation(self, node: Node) -> Typed:
        operand = self.condition(node.args[0])
        typed = _constant(node, not operand.value) if _is_known(operand) else Typed(node, "!", None, (operand,), BOOL)
        typed.if_true, typed.if_false = operand.if_false, operand.if_true
        return typed

    def logic(self, node: Node) -> Typed:
        """An operand matters only when no other decides the result, so each one guards all the others."""
        decisive = node.kind == "||"
        branches = [self.apart(self.condition, arg) for arg in node.args]
        operands = [operand for operand, _ in branches]
        guards = NOTHING.union(*[each.if_false if decisive else each.if_true for each in operands])
        decided = any(_is_known(each) and each.value is decisive for each in operands)
        for operand, notes in branches:
            reached = not decided or (_is_known(operand) and operand.value is decisive)
            self.notes += guarded(notes, guards) if reached else unreached(guarded(notes, guards))
        live = tuple([each for each in operands if not _is_known(each)])
        if decided or not live:
            typed = _constant(node, decisive if decided else not decisive)
        else:
            typed = Typed(node, node.kind, None, live, BOOL)
        shared = frozenset.intersection(*[each.if_true if decisive else each.if_false for each in live or operands])
        typed.if_true, typed.if_false = (shared, guards) if decisive else (guards, shared)
        return typed

    def choice(self, node: Node) -> Typed:
        test = self.condition(node.args[0])
        branches = []
        for arg, taken, guards in ((node.args[1], True, test.if_true), (node.args[2], False, test.if_false)):
            branch, notes = self.apart(self.visit, arg)
            reached = not _is_known(test) or test.value is taken
            self.notes += guarded(notes, guards) if reached else unreached(guarded(notes, guards))
            branches.append(branch)
        yes, no = branches
        if _is_known(test):
            return yes if test.value else no
        typed = Typed(node, "?:", None, (test, yes, no), join([yes.type, no.type]), yes.sure and no.sure)
        ways = [(test.if_true, yes), (test.if_false, no)]
        typed.if_true = _common(guards | each.if_true for guards, each in ways if not _is(each, False))
        typed.if_false = _common(guards | each.if_false for guards, each in ways if not _is(each, True))
        return typed

    def collection(self, node: Node) -> Typed:
        args = tuple([self.visit(arg) for arg in node.args])
        if node.kind == "list":
            found = list_of(join(arg.type for arg in args))
        else:
            found = map_of(join(arg.type for arg in args[::2]), join(arg.type for arg in args[1::2]))
        typed = self.fold(node, Typed(node, node.kind, None, args, found, all(arg.sure for arg in args)))
        return _constant(node, typed.value) if typed.kind == "const" and node.kind == "map" else typed

    def loop(self, node: Node) -> Typed:
        macro, names = node.value
        container = self.visit(node.args[0])
        fits = self.require(node.args[0], container, _CONTAINER, "a list or a map")
        variables = _variables(node, container, len(self.scope))
        numbers = tuple(variable.value for variable in variables)
        self.scope += zip(names, variables, strict=True)
        guards = frozenset((what, (numbers[-1], *path)) for what, path in container.each)
        parts = []
        for position, arg in enumerate(node.args[1:], 2):
            is_result = position == len(node.args) and macro.startswith(("map", "transform"))
            part, notes = self.apart(self.visit if is_result else self.condition, arg)
            self.notes += out_of_scope(guarded(notes, guards), numbers)
            guards |= part.if_true
            parts.append(part)
        del self.scope[-len(names) :]
        found = _loop_type(macro, variables[0].type, parts[-1].type)
        sure = found is BOOL or (container.sure and parts[-1].sure)
        typed = Typed(node, "loop", (macro, numbers), (container, *parts), found, sure)
        typed.free = container.free | typed.free.difference(numbers)
        if macro == "filter":
            typed.about = container.about
            typed.each = frozenset((what, path[1:]) for what, path in guards if path[0] == numbers[0])
        return self.fold(node, typed, quietly=not fits)


def _learned(one: Typed, other: Typed) -> tuple[frozenset[Guard], frozenset[Guard]]:
    """What `one == other` shows of `one` when it is true, and when it is false."""
    if one.kind == "call" and one.value == "type" and len(one.args) == 1 and (path := one.args[0].path):
        if other.value is not TypeValue.null:
            return frozenset({("not null", path), ("type tested", path)}), NOTHING
        return NOTHING, frozenset({("not null", path)})
    if one.path and "null" in one.type.kinds:
        if other.type.kinds == {"null"}:
            return NOTHING, frozenset({("not null", one.path)})
        if "null" not in other.type.possible:
            return frozenset({("not null", one.path)}), NOTHING
    return NOTHING, NOTHING


def _is_known(typed: Typed) -> bool:
    return typed.kind == "const" and type(typed.value) is bool


def _is(typed: Typed, value: bool) -> bool:
    return typed.kind == "const" and typed.value is value


def _common(ways: Iterable[frozenset[Guard]]) -> frozenset[Guard]:
    return frozenset.intersection(*list(ways) or [NOTHING])


def _variables(node: Node, container: Typed, first: int) -> list[Typed]:
    """A list gives its items, or positions and items; a map gives its keys, or keys and values."""
    of, count = container.type, len(node.value[1])
    options = []
    if "list" in of.possible:
        options.append([INT, of.item][-count:])
    if "map" in of.possible:
        options.append([of.key, of.value] if count == 2 else [of.key])
    variables = []
    for position in range(count):
        variable = Typed(node, "local", first + position, (), join(each[position] for each in options), container.sure)
        variable.path, variable.free = (variable.value,), frozenset({variable.value})
        variable.about = container.about
        variables.append(variable)
    return variables


def _loop_type(macro: str, first: Type, body: Type) -> Type:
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


_VISITORS: dict[str, Callable[[_Checker, Node], Typed]] = {
    "const": _Checker.const,
    "name": _Checker.name,
    "select": _Checker.select,
    "has": _Checker.has,
    "index": _Checker.index,
    "call": _Checker.call,
    "==": _Checker.equality,
    "in": _Checker.membership,
    "!": _Checker.negation,
    "&&": _Checker.logic,
    "||": _Checker.logic,
    "?:": _Checker.choice,
    "list": _Checker.collection,
    "map": _Checker.collection,
    "loop": _Checker.loop,
}
