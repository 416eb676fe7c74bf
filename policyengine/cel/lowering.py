"""A checked tree to a Python function, by way of `ast`.

Policy text only ever becomes a constant in that tree: no source is written, and every Python name is made up here.

The function is optimistic. It uses Python's own operators wherever they either agree with CEL or raise. If anything
raises, the same tree is lowered carefully, once, and run again: that version absorbs errors as `&&`, `||`, `all` and
`exists` must, and says what went wrong.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from policyengine.cel import runtime
from policyengine.cel.cost import Meter
from policyengine.cel.errors import CelError, CostError
from policyengine.cel.functions.registry import FUNCTIONS
from policyengine.cel.functions.standard import matches_given
from policyengine.cel.tree import Node, Typed, walk

Program = Callable[[Mapping[str, Any]], Any]

_AT: dict[str, Any] = {"lineno": 1, "col_offset": 0}
_LOAD, _STORE = ast.Load(), ast.Store()
_ORDERINGS = {"<": ast.Lt(), "<=": ast.LtE(), ">": ast.Gt(), ">=": ast.GtE()}

_BOOL, _STRING, _MAP = frozenset({"bool"}), frozenset({"string"}), frozenset({"map"})
_TEXT = frozenset({"string", "null"})
_NUMBERS = frozenset({"int", "uint", "double", "number", "null"})  # ordering a null raises
_HASHED = frozenset({"string", "int", "double", "number"})
_FIXED_SIZE = _NUMBERS | {"bool", "timestamp", "duration", "type"}

# These can build something larger than their input, so they are always metered; most others are only in a loop.
_GROWING = {"+", ".replace", ".join"}
_INSTANT = {"size", ".size", "type", ".startsWith", ".endsWith", ".charAt", "dyn", "-", "*", "/", "%", *_ORDERINGS}

_RUNNERS: dict[str, Callable[..., Any]] = {
    "==": runtime.equal,
    "in": runtime.contains,
    "index": runtime.index,
    "list": lambda *items: list(items),
    "map": runtime.make_map,
}


def runner(node: Typed) -> Callable[..., Any]:
    """The function that works a node out from the values of its arguments."""
    if node.kind == "call":
        return FUNCTIONS[node.value].call
    return node.value if node.kind == "apply" else _RUNNERS[node.kind]


def build(tree: Typed, boolean: bool = False, meter: Meter | None = None) -> Program:
    """`meter` is for a program that is run once, to fold it; any other gets a new meter for each evaluation."""
    if tree.kind == "const" and (not boolean or type(tree.value) is bool):
        value = tree.value
        return lambda names: value
    if meter:
        return _Lowering(careful=True).program(tree, boolean, meter.again, _explain)
    careful: Program | None = None

    def recover(names: Mapping[str, Any], error: Exception) -> Any:
        nonlocal careful
        if isinstance(error, CostError):
            raise error
        if careful is None:
            careful = _Lowering(careful=True).program(tree, boolean, Meter, _explain)
        return careful(names)

    return _Lowering(careful=False).program(tree, boolean, Meter, recover)


def _explain(names: Mapping[str, Any], error: Exception) -> Any:
    if isinstance(error, (RecursionError, OverflowError)):
        raise CelError("a value is too large or too deeply nested") from None
    error.__suppress_context__ = True  # the optimistic attempt's own failure is noise
    raise error


def _name(name: str, context: ast.expr_context = _LOAD) -> ast.Name:
    return ast.Name(name, context, **_AT)


def _parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name, **_AT) for name in names], None, [], [], None, [])


def _thunk(body: ast.expr) -> ast.expr:
    return ast.Lambda(_parameters(), body, **_AT)


def _compare(left: ast.expr, operator: ast.cmpop, right: ast.expr) -> ast.expr:
    return ast.Compare(left, [operator], [right], **_AT)


_PARAMETERS, _NAMES, _METER = _parameters("names"), _name("names"), _name("meter")
_RECOVER = ast.Return(ast.Call(_name("recover"), [_NAMES, _name("error")], [], **_AT), **_AT)
_HANDLER = ast.ExceptHandler(_name("Exception"), "error", [_RECOVER], **_AT)


class _Lowering:
    def __init__(self, careful: bool) -> None:
        self.careful = careful
        self.globals: dict[str, Any] = {"__builtins__": {}, "Exception": Exception}
        self.loops = 0
        self.slots: dict[Any, int] = {}
        self.shared: set[Node] = set()  # comprehensions in variables that are used more than once
        self.written: frozenset[int] = frozenset()  # comprehensions' variables that run over constants
        self.metered = False

    def program(self, tree: Typed, boolean: bool, new_meter: Callable[[], Meter], recover: Any) -> Program:
        uses = Counter(node for node in walk(tree) if node.kind == "loop")
        self.shared = {node for node, count in uses.items() if count > 1}
        result = ast.Return(self.condition(tree) if boolean else self.visit(tree), **_AT)
        body: list[ast.stmt] = [ast.Try([result], [_HANDLER], [], [], **_AT)]
        if self.metered:
            body.insert(0, ast.Assign([_name("meter", _STORE)], self.call(new_meter), **_AT))
        function = ast.FunctionDef("program", _PARAMETERS, body, [], **_AT)
        self.globals["recover"] = recover
        exec(compile(ast.Module([function], []), "<cel>", "exec"), self.globals)
        return self.globals.pop("program")  # type: ignore[no-any-return]

    def constant(self, value: Any) -> ast.expr:
        if value is None or type(value) in (str, int, float, bool):
            return ast.Constant(value, **_AT)
        name = f"g{len(self.globals)}"
        self.globals[name] = value
        return _name(name)

    def call(self, function: Callable[..., Any], *args: ast.expr) -> ast.expr:
        return ast.Call(self.constant(function), list(args), [], **_AT)

    def meter(self) -> ast.expr:
        self.metered = True
        return _METER

    def visit(self, node: Typed) -> ast.expr:
        repeats = node in self.shared or (self.loops and node.kind in ("call", "loop", "in", "=="))
        return self.once(node, lambda: self.lower(node)) if repeats and _is_invariant(node) else self.lower(node)

    def lower(self, node: Typed) -> ast.expr:
        match node.kind:
            case "const":
                return self.constant(node.value)
            case "local":
                return _name(f"v{node.value}")
            case "name":
                key = self.constant(node.value)
                return (
                    self.call(runtime.lookup, _NAMES, key) if self.careful else ast.Subscript(_NAMES, key, _LOAD, **_AT)
                )
            case "select":
                return self.select(node.args[0], self.constant(node.value))
            case "has":
                return self.has(node)
            case "!":
                return ast.UnaryOp(ast.Not(), self.condition(node.args[0]), **_AT)
            case "&&" | "||":
                return self.logic(node)
            case "?:":
                test, yes, no = node.args
                return ast.IfExp(self.condition(test), self.visit(yes), self.visit(no), **_AT)
            case "loop":
                return self.loop(node)
            case "in":
                return self.membership(node)
        return self.operation(node)

    def once(self, key: Any, lower: Callable[[], ast.expr]) -> ast.expr:
        """Do work at most once in an evaluation, however many turns of a loop or uses of a variable need it."""
        loops, self.loops = self.loops, 0
        body = lower()
        self.loops = loops
        slot = self.slots.setdefault(key, len(self.slots))
        return self.call(Meter.once, self.meter(), self.constant(slot), _thunk(body))

    def condition(self, node: Typed) -> ast.expr:
        return self.visit(node) if node.surely(_BOOL) else self.call(runtime.as_bool, self.visit(node))

    def select(self, owner: Typed, key: ast.expr) -> ast.expr:
        """With a string for a key, Python raises for anything but a map."""
        if self.careful or owner.kind not in ("name", "local", "select", "index"):
            return self.call(runtime.index, self.visit(owner), key)
        return ast.Subscript(self.visit(owner), key, _LOAD, **_AT)

    def has(self, node: Typed) -> ast.expr:
        owner, field = self.visit(node.args[0]), self.constant(node.value)
        return _compare(field, ast.In(), owner) if node.args[0].surely(_MAP) else self.call(runtime.has, owner, field)

    def logic(self, node: Typed) -> ast.expr:
        operands = [self.condition(arg) for arg in node.args]
        if len(operands) == 1:
            return operands[0]
        if self.careful:
            thunks = ast.Tuple([_thunk(operand) for operand in operands], _LOAD, **_AT)
            return self.call(runtime.settle, self.constant(node.kind == "||"), thunks)
        return ast.BoolOp(ast.Or() if node.kind == "||" else ast.And(), operands, **_AT)

    def membership(self, node: Typed) -> ast.expr:
        item, container = node.args
        if container.kind == "const" and isinstance(container.value, list):
            members = runtime.Members(container.value)
            only_text = all(type(each) is str for each in container.value)
            if members.hashed and not self.careful and (only_text or item.surely(_HASHED)):
                return _compare(self.visit(item), ast.In(), self.constant(members.hashed))
            return self.call(members.has, self.visit(item), *([self.meter()] if self.loops else []))
        if self.loops and _is_invariant(container):
            hashed = self.once(("in", container), lambda: self.call(runtime.Members, self.visit(container)))
            return self.call(runtime.Members.has, hashed, self.visit(item), self.meter())
        if self.loops:
            return self.call(runtime.contains_metered, self.visit(item), self.visit(container), self.meter())
        if item.surely(_STRING) and container.surely(_MAP | {"list"}):
            return _compare(self.visit(item), ast.In(), self.visit(container))
        return self.operation(node)

    def operation(self, node: Typed) -> ast.expr:
        if node.kind == "index" and node.args[1].surely(_STRING):
            return self.select(node.args[0], self.visit(node.args[1]))
        args = [self.visit(arg) for arg in node.args]
        if node.kind == "==" and _equal_as_in_python(*node.args):
            return _compare(args[0], ast.Eq(), args[1])
        if node.value in ("matches", ".matches") and len(args) == 2 and not node.args[1].free <= self.written:
            return self.call(matches_given, self.meter(), *args)
        function = runner(node)
        if node.kind == "call" and not self.careful:
            if node.value in _ORDERINGS and _ordered_as_in_python(*node.args):
                return _compare(args[0], _ORDERINGS[node.value], args[1])
            if node.value == "+" and any(arg.surely(_STRING) for arg in node.args):
                return self.call(Meter.built, self.meter(), ast.BinOp(args[0], ast.Add(), args[1], **_AT))
            function = _only_overload(node) or function
        if self.is_costly(node):
            return self.call(Meter.run, self.meter(), self.constant(function), *args)
        return self.call(function, *args)

    def is_costly(self, node: Typed) -> bool:
        if node.kind not in ("call", "==") or node.value in _INSTANT:
            return False
        if not self.loops and node.value not in _GROWING:
            return False
        # Adding or comparing to a number takes no time, whatever the other side is.
        test = any if node.kind == "==" or node.value == "+" else all
        return not test(arg.surely(_FIXED_SIZE) for arg in node.args)

    def loop(self, node: Typed) -> ast.expr:
        (macro, numbers), (container, *parts) = node.value, node.args
        steps, pairs = self.constant(sum(part.size for part in parts)), self.constant(len(numbers) == 2)
        turns = self.call(runtime.turns, self.meter(), self.visit(container), steps, pairs)
        names: list[ast.expr] = [_name(f"v{number}", _STORE) for number in numbers]
        target = ast.Tuple(names, _STORE, **_AT) if len(names) == 2 else names[0]
        builds = macro.startswith(("map", "transform"))
        written = self.written
        self.written = written.union(numbers) if container.free <= written else written.difference(numbers)
        self.loops += 1
        tests = [self.condition(part) for part in (parts[:-1] if builds else parts)]
        result = self.visit(parts[-1]) if builds else _name(f"v{numbers[0]}")
        self.loops -= 1
        self.written = written
        every, passing = [ast.comprehension(target, turns, [], 0)], [ast.comprehension(target, turns, tests, 0)]

        match macro:
            case "all" | "exists" if self.careful:
                thunks = ast.GeneratorExp(_thunk(tests[0]), every, **_AT)
                return self.call(runtime.settle, self.constant(macro == "exists"), thunks)
            case "all" | "exists":
                return self.call(all if macro == "all" else any, ast.GeneratorExp(tests[0], every, **_AT))
            case "exists_one" | "existsOne":
                return _compare(self.call(len, ast.ListComp(result, passing, **_AT)), ast.Eq(), self.constant(1))
            case "transformMap":
                built: ast.expr = ast.DictComp(_name(f"v{numbers[0]}"), result, passing, **_AT)
            case _:
                built = ast.ListComp(result, passing, **_AT)
        if builds and not parts[-1].surely(_FIXED_SIZE):
            built = self.call(Meter.weigh, _METER, built)
        return self.call(runtime.merge_maps, built) if macro == "transformMapEntry" else built


def _is_invariant(node: Typed) -> bool:
    return all(isinstance(name, str) for name in node.free)


def _equal_as_in_python(left: Typed, right: Typed) -> bool:
    if left.surely(_TEXT) or right.surely(_TEXT):
        return True
    return any(left.surely(kinds) and right.surely(kinds) for kinds in (_NUMBERS | _TEXT, _BOOL | _TEXT))


def _ordered_as_in_python(left: Typed, right: Typed) -> bool:
    return (left.surely(_NUMBERS) and right.surely(_NUMBERS)) or left.surely(_STRING) or right.surely(_STRING)


def _only_overload(node: Typed) -> Callable[..., Any] | None:
    if not all(arg.type_is_exact and len(arg.type.possible) == 1 for arg in node.args):
        return None
    overload = FUNCTIONS[node.value].overloads.get(tuple(min(arg.type.possible) for arg in node.args))
    return overload.run if overload else None
