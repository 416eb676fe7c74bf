"""Lower a checked tree to a Python function, through `ast`.

Policy text only ever becomes a constant in that tree: no source is generated, and every Python name is made up here.

The function is the fast path. It uses Python's own operators wherever they either agree with CEL or raise. If anything
raises, the same tree is lowered once more as the strict path, and run again. That version absorbs errors as `&&`, `||`,
`all` and `exists` must, and says what went wrong.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

from policyengine.cel import runtime
from policyengine.cel.cost import CONSTANT, Meter
from policyengine.cel.errors import CelError, CostError
from policyengine.cel.functions import FUNCTIONS, Function
from policyengine.cel.spans import quoted
from policyengine.cel.tree import NOTHING, Path, Typed
from policyengine.cel.types import DYN
from policyengine.cel.verify import verify, verify_contents

Program = Callable[[runtime.Names], Any]
# The functions that compute comprehensions and other work that is done once in an evaluation, by their nodes.
Parts = dict[Hashable, Callable[[runtime.Names, Meter], Any]]

_AT: dict[str, Any] = {"lineno": 1, "col_offset": 0}
_LOAD, _STORE = ast.Load(), ast.Store()

_BOOL, _STRING, _MAP = frozenset({"bool"}), frozenset({"string"}), frozenset({"map"})
_TEXT = frozenset({"string", "null"})
_NUMBERS = frozenset({"int", "uint", "double", "number", "null"})  # ordering a null raises
_HASHED = frozenset({"string", "int", "double", "number"})
_READS = ("name", "local", "select", "index")
_WORK = ("call", "apply", "in", "==")  # worth lifting out of a comprehension
_FIXED_SIZE = _NUMBERS | {"bool", "timestamp", "duration", "type"}

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "==": runtime.equal,
    "in": runtime.contains,
    "index": runtime.index,
    "list": lambda *items: list(items),
    "map": runtime.make_map,
}


def implementation(node: Typed) -> Callable[..., Any]:
    """Return the function that computes a node from the values of its arguments."""
    if node.kind == "call":
        return FUNCTIONS[node.value].call
    return node.value if node.kind == "apply" else _OPERATIONS[node.kind]


def build(
    tree: Typed,
    boolean: bool = False,
    meter: Meter | None = None,
    type_tested: frozenset[Path] = NOTHING,
    renamed: Mapping[str, str] = {},
    parts: Parts | None = None,
) -> Program:
    """Lower a tree. The values at the paths `type_tested` are not verified against their types.

    `meter` is for a program that is run once, to fold it. Any other gets a new meter for each evaluation.
    """
    if tree.kind == "const" and (not boolean or type(tree.value) is bool):
        value = tree.value
        return lambda names: value
    lowering = partial(_Lowering, type_tested, renamed, {} if parts is None else parts)
    if meter:
        return lowering(strict=True).program(tree, boolean, meter.reuse, _explain)
    strict: Program | None = None

    def recover(names: runtime.Names, error: Exception) -> Any:
        nonlocal strict
        if isinstance(error, CostError):
            raise error
        if strict is None:
            strict = lowering(strict=True).program(tree, boolean, Meter, _explain)
        return strict(names)

    return lowering(strict=False).program(tree, boolean, Meter, recover)


def _explain(names: runtime.Names, error: Exception) -> Any:
    if isinstance(error, (RecursionError, OverflowError)):
        raise CelError("a value is too large or too deeply nested") from None
    error.__suppress_context__ = True  # the fast path's own failure is noise
    raise error


def _name(name: str, context: ast.expr_context = _LOAD) -> ast.Name:
    return ast.Name(name, context, **_AT)


def _parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name, **_AT) for name in names], None, [], [], None, [])


def _thunk(body: ast.expr) -> ast.expr:
    return ast.Lambda(_parameters(), body, **_AT)


def _compare(left: ast.expr, operator: ast.cmpop, right: ast.expr) -> ast.expr:
    return ast.Compare(left, [operator], [right], **_AT)


_NAMES, _METER = _name("names"), _name("meter")
_RECOVER = ast.Return(ast.Call(_name("recover"), [_NAMES, _name("error")], [], **_AT), **_AT)
_HANDLER = ast.ExceptHandler(_name("Exception"), "error", [_RECOVER], **_AT)


class _Lowering:
    """Builds one Python function: a program, or a part."""

    def __init__(self, type_tested: frozenset[Path], renamed: Mapping[str, str], parts: Parts, strict: bool) -> None:
        self.renamed = renamed
        self.type_tested = type_tested
        self.strict = strict
        self.globals: dict[str, Any] = {"__builtins__": {}, "Exception": Exception}
        self.loops = 0
        self.parts = parts
        self.root: Typed | None = None
        self.over_constants: frozenset[int] = frozenset()  # comprehensions' variables that range over constants
        self.metered = False

    def program(self, tree: Typed, boolean: bool, new_meter: Callable[[], Meter], recover: Any) -> Program:
        self.root = tree
        result = ast.Return(self.condition(tree) if boolean else self.whole(tree), **_AT)
        body: list[ast.stmt] = [ast.Try([result], [_HANDLER], [], [], **_AT)]
        if self.metered:
            body.insert(0, ast.Assign([_name("meter", _STORE)], self.call(new_meter), **_AT))
        self.globals["recover"] = recover
        return self.define(body, "names")

    def define(self, body: list[ast.stmt], *parameters: str) -> Callable[..., Any]:
        function = ast.FunctionDef("program", _parameters(*parameters), body, [], **_AT)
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
        """Lower a node. If it reads unverified data, check that the value is of the declared kind."""
        value = self.unchecked(node)
        if node.unverified and node.kind in _READS and node.type.is_definite and node.path not in self.type_tested:
            return self.call(verify, value, self.constant(node.type), self.constant(quoted(node)))
        return value

    def whole(self, node: Typed) -> ast.expr:
        """Lower a value that is compared or returned whole, so that its contents are checked too."""
        value = self.visit(node)
        if node.unverified and (node.type.shape or node.type.item is not DYN):
            return self.call(verify_contents, value, self.constant(node.type), self.constant(quoted(node)))
        return value

    def unchecked(self, node: Typed) -> ast.expr:
        """Lower a node. Any comprehension but the root may be a variable's, and so have other uses."""
        may_repeat = node is not self.root if node.kind == "loop" else self.loops and node.kind in _WORK
        if may_repeat and node.is_invariant:
            return self.once(node, lambda part: part.lower(node))
        return self.lower(node)

    def lower(self, node: Typed) -> ast.expr:
        match node.kind:
            case "const":
                return self.constant(node.value)
            case "local":
                return _name(f"v{node.value}")
            case "name":
                key = self.constant(self.renamed.get(node.value, node.value))
                return (
                    self.call(runtime.lookup, _NAMES, key) if self.strict else ast.Subscript(_NAMES, key, _LOAD, **_AT)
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
            case "==":
                return self.equality(*node.args)
            case "call":
                return self.function_call(node, FUNCTIONS[node.value])
            case "index" if node.args[1].has_kind(_STRING) or node.args[0].type.null_defaults:
                return self.select(node.args[0], self.visit(node.args[1]))
        return self.call(implementation(node), *map(self.visit, node.args))

    def once(self, work: Hashable, lower: Callable[[_Lowering], ast.expr]) -> ast.expr:
        """Do work at most once in an evaluation, however many iterations of a loop or uses of a variable need it."""
        key = work, self.strict, self.type_tested, *self.renamed.items()
        if key not in self.parts:
            part = _Lowering(self.type_tested, self.renamed, self.parts, self.strict)
            function = part.define([ast.Return(lower(part), **_AT)], "names", "meter")
            self.parts.setdefault(key, function)  # another thread's may be in use, and the meter knows it by identity
        compute = self.constant(self.parts[key])
        return self.call(Meter.once, self.meter(), compute, compute, _NAMES, _METER)

    def condition(self, node: Typed) -> ast.expr:
        return self.visit(node) if node.has_kind(_BOOL) else self.call(runtime.as_bool, self.visit(node))

    def select(self, owner: Typed, key: ast.expr) -> ast.expr:
        """Lower a read of a field. With a string for a key, Python raises for anything but a map."""
        value = self.unchecked(owner)
        null_defaults = owner.type.null_defaults
        name = key.value if isinstance(key, ast.Constant) and isinstance(key.value, str) else None
        if name in null_defaults and not self.strict:
            return ast.Call(ast.Attribute(value, "get", _LOAD, **_AT), [key], [], **_AT)
        if name in null_defaults or (null_defaults and name is None):
            return self.call(runtime.index_or_null, value, key, self.constant(null_defaults))
        if self.strict or owner.kind not in _READS:
            return self.call(runtime.index, value, key)
        return ast.Subscript(value, key, _LOAD, **_AT)

    def has(self, node: Typed) -> ast.expr:
        owner = self.unchecked(node.args[0])
        field = self.constant(node.value)
        if node.args[0].has_kind(_MAP):
            return _compare(field, ast.In(), owner)
        return self.call(runtime.has, owner, field)

    def logic(self, node: Typed) -> ast.expr:
        operands = [self.condition(arg) for arg in node.args]
        if len(operands) == 1:
            return operands[0]
        if self.strict:
            thunks = ast.Tuple([_thunk(operand) for operand in operands], _LOAD, **_AT)
            return self.call(runtime.combine, self.constant(node.kind == "||"), thunks)
        return ast.BoolOp(ast.Or() if node.kind == "||" else ast.And(), operands, **_AT)

    def membership(self, node: Typed) -> ast.expr:
        item, container = node.args
        sought = self.whole(item)
        if container.kind == "const" and isinstance(container.value, list):
            members = runtime.Members(container.value)
            only_text = all(type(each) is str for each in container.value)
            if members.hashed and not self.strict and (only_text or item.has_kind(_HASHED)):
                return _compare(sought, ast.In(), self.constant(members.hashed))
            return self.call(members.has, sought, *([self.meter()] if self.loops else []))
        if self.loops and container.is_invariant:
            hashed = self.once(("in", container), lambda part: part.call(runtime.Members, part.searched(container)))
            return self.call(runtime.Members.has, hashed, sought, self.meter())
        if self.loops:
            return self.call(runtime.contains_metered, sought, self.searched(container), self.meter())
        if item.has_kind(_STRING) and container.has_kind(_MAP | {"list"}):
            return _compare(sought, ast.In(), self.searched(container))
        return self.call(runtime.contains, sought, self.searched(container))

    def searched(self, container: Typed) -> ast.expr:
        """Lower the right side of `in`. A map's values are not read, so they are not checked."""
        return self.whole(container) if "list" in container.type.containers else self.visit(container)

    def equality(self, left: Typed, right: Typed) -> ast.expr:
        tests_for_null = any(side.kind == "const" and side.value is None for side in (left, right))
        operand = self.unchecked if tests_for_null else self.whole
        args = [operand(left), operand(right)]
        if _equal_as_in_python(left, right):
            return _compare(args[0], ast.Eq(), args[1])
        if self.loops and not (left.has_kind(_FIXED_SIZE) or right.has_kind(_FIXED_SIZE)):
            return self.call(Meter.run, self.meter(), self.constant(runtime.equal), *args)
        return self.call(runtime.equal, *args)

    def function_call(self, node: Typed, function: Function) -> ast.expr:
        args = [self.unchecked(arg) if function.inspects_type else self.visit(arg) for arg in node.args]
        if all(len(kinds) != len(args) for kinds in function.overloads):  # the checker has reported it
            return self.call(function.call, *args)
        if function.run_on_data and not node.args[-1].free <= self.over_constants:
            return self.call(function.run_on_data, self.meter(), *args)
        run: Callable[..., Any] = function.call
        if not self.strict:
            if function.comparison and _ordered_as_in_python(*node.args):
                left, right = map(self.orderable, node.args, args)
                return _compare(left, function.comparison, right)
            if function.concatenates and any(arg.has_kind(_STRING) for arg in node.args):
                return self.call(Meter.charge_text, self.meter(), ast.BinOp(args[0], ast.Add(), args[1], **_AT))
            run = _only_overload(node) or (function.call_pair if len(args) == 2 else run)
        if not self.is_charged(node, function):
            return self.call(run, *args)
        if function.cost.per_call or function.cost.per_character:
            return self.call(function.cost.metered(run), self.meter(), *args)
        return self.call(Meter.run, self.meter(), self.constant(run), *args)

    def orderable(self, node: Typed, value: ast.expr) -> ast.expr:
        return self.call(runtime.orderable, value) if _may_be_nan(node) else value

    def is_charged(self, node: Typed, function: Function) -> bool:
        if function.cost is CONSTANT or not (self.loops or function.cost.always):
            return False
        # Adding to a number takes no time, whatever the other side is.
        test = any if function.concatenates else all
        return not test(arg.has_kind(_FIXED_SIZE) for arg in node.args)

    def loop(self, node: Typed) -> ast.expr:
        (macro, numbers), (container, *parts) = node.value, node.args
        steps, pairs = self.constant(sum(part.size for part in parts)), self.constant(len(numbers) == 2)
        items = self.call(runtime.iterate, self.meter(), self.visit(container), steps, pairs)
        names: list[ast.expr] = [_name(f"v{number}", _STORE) for number in numbers]
        target = ast.Tuple(names, _STORE, **_AT) if len(names) == 2 else names[0]
        builds = macro.startswith(("map", "transform"))
        outer = self.over_constants
        self.over_constants = outer.union(numbers) if container.free <= outer else outer.difference(numbers)
        self.loops += 1
        tests = [self.condition(part) for part in (parts[:-1] if builds else parts)]
        result = self.visit(parts[-1]) if builds else _name(f"v{numbers[0]}")
        self.loops -= 1
        self.over_constants = outer
        unfiltered, filtered = [ast.comprehension(target, items, [], 0)], [ast.comprehension(target, items, tests, 0)]

        match macro:
            case "all" | "exists" if self.strict:
                thunks = ast.GeneratorExp(_thunk(tests[0]), unfiltered, **_AT)
                return self.call(runtime.combine, self.constant(macro == "exists"), thunks)
            case "all" | "exists":
                return self.call(all if macro == "all" else any, ast.GeneratorExp(tests[0], unfiltered, **_AT))
            case "exists_one" | "existsOne":
                return _compare(self.call(len, ast.ListComp(result, filtered, **_AT)), ast.Eq(), self.constant(1))
            case "transformMap":
                built: ast.expr = ast.DictComp(_name(f"v{numbers[0]}"), result, filtered, **_AT)
            case _:
                built = ast.ListComp(result, filtered, **_AT)
        if builds and not parts[-1].has_kind(_FIXED_SIZE):
            built = self.call(Meter.charge_size, _METER, built)
        return self.call(runtime.merge_maps, built) if macro == "transformMapEntry" else built


def _may_be_nan(node: Typed) -> bool:
    if node.kind == "const":
        return bool(node.value != node.value)
    is_argument = node.kind in _READS and bool(node.argument)  # JSON has no NaN
    return "double" in node.type.possible and not is_argument


def _equal_as_in_python(left: Typed, right: Typed) -> bool:
    if left.has_kind(_TEXT) or right.has_kind(_TEXT):
        return True
    return any(left.has_kind(kinds) and right.has_kind(kinds) for kinds in (_NUMBERS | _TEXT, _BOOL | _TEXT))


def _ordered_as_in_python(left: Typed, right: Typed) -> bool:
    return (left.has_kind(_NUMBERS) and right.has_kind(_NUMBERS)) or left.has_kind(_STRING) or right.has_kind(_STRING)


def _only_overload(node: Typed) -> Callable[..., Any] | None:
    if not all(arg.type_is_exact and len(arg.type.possible) == 1 for arg in node.args):
        return None
    overload = FUNCTIONS[node.value].overloads.get(tuple(min(arg.type.possible) for arg in node.args))
    return overload.run if overload else None
