"""The type checker: infer the type of each node for one tool, and collect diagnostics.

The rules for operators, calls and comprehensions are here, and those for reading a value are in `access`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from copy import copy

from policyengine.cel import access, diagnostics, equality, narrowing
from policyengine.cel.cost import MAX_DEPTH, MAX_NODES
from policyengine.cel.env import Checked, Env
from policyengine.cel.folding import constant, failing
from policyengine.cel.functions import FUNCTIONS, Call
from policyengine.cel.inference import either_type, loop_type, loop_variables, typed_call
from policyengine.cel.pending import Pending, PendingDiagnostic, drop_guarded, leave_scope, with_code
from policyengine.cel.spans import error_at
from policyengine.cel.tree import NOTHING, Node, Typed
from policyengine.cel.types import BOOL, DYN, EMPTY_LIST, NUMBER, STRING, Type, join, list_of, map_of
from policyengine.cel.visitor import TooComplexError, Visitor


def check(tree: Node, env: Env, expect: Type | None = None, given: Node | None = None) -> Checked:
    """Type-check an expression, whose value must be of the type `expect` if that is given.

    `given` is a condition that holds wherever the expression is evaluated: what it guards needs no other guard.
    """
    visitor = Visitor(env, _RULES)
    try:
        premise = visitor.isolated(visitor.visit, given)[0] if given else None
        typed = visitor.visit(tree)
    except (TooComplexError, RecursionError):  # the second comes from a schema with thousands of layers
        message = f"with its variables expanded, this exceeds {MAX_NODES:,} operations or {MAX_DEPTH} levels"
        diagnostic = error_at(tree, "too-complex", message, "use fewer layers of variables")
        return Checked(failing(tree, message), frozenset(visitor.reads), [PendingDiagnostic(diagnostic)])
    if expect:
        visitor.require(tree, typed, expect.possible, str(expect))
    pending = _drop_null_aware(visitor.pending, [typed])
    type_tested = narrowing.type_tested(typed) if typed.unverified else NOTHING
    if premise:
        pending = drop_guarded(pending, premise.if_true, premise.truth is not False)
        if premise.unverified:
            type_tested |= narrowing.type_tested(premise)
    return Checked(typed, frozenset(visitor.reads), pending, type_tested)


def _drop_null_aware(pending: Pending, trees: Iterable[Typed]) -> Pending:
    """Drop `has-nullable` for each value that `trees` test for null, or that `unguarded-null` already reports."""
    suspects = with_code(pending, "has-nullable")
    if not suspects:
        return pending
    reported = [each.unless for each in with_code(pending, "unguarded-null")]
    handled = NOTHING.union(*reported, *map(narrowing.null_tested, trees))
    dropped = {each for each in suspects if each.unless & handled}
    return [each for each in pending if each not in dropped]


def _call(visitor: Visitor, node: Node) -> Typed:
    args = tuple([visitor.visit(arg) for arg in node.args])
    function = FUNCTIONS.get(node.value)
    if function is None:
        diagnostic = diagnostics.unknown_function(node)
        visitor.report(diagnostic)
        return failing(node, diagnostic.message)
    call = typed_call(node, function, args)
    if call is None:
        visitor.report(diagnostics.no_overload(node, function, args), *args)
        if function.context:  # the arguments must not stand in for it
            return failing(node, f"`{node.value}` does not take these arguments")
        return Typed(node, "call", node.value, args, DYN)
    if not function.inspects_type:
        for written, arg in zip(node.args, args, strict=True):
            visitor.require_value(written, arg)
    found = list(function.check(Call(node, args))) if function.check else []
    visitor.pending += map(PendingDiagnostic, found)
    if function.context:
        return _with_context(visitor, call, function.context)
    return visitor.fold(node, call, quietly=bool(found))


def _with_context(visitor: Visitor, call: Typed, name: str) -> Typed:
    """Add a name that the host supplies as a call's last argument. No constant or variable can shadow it.

    The last argument that is written lists the fields of it that are read.
    """
    context = Typed(call, "name", name, (), map_of(STRING, DYN))
    context.free = frozenset({name})
    fields = call.args[-1].value if call.args[-1].kind == "const" else None
    visitor.reads.update([name, *(f"{name}.{field}" for field in (fields if isinstance(fields, list) else "*"))])
    return Typed(call, "call", call.value, (*call.args, context), call.type)


def _equals(visitor: Visitor, node: Node) -> Typed:
    left, right = visitor.visit(node.args[0]), visitor.visit(node.args[1])
    visitor.pending += equality.on_equality(node, left, right)
    typed = Typed(node, "==", None, (left, right), BOOL)
    typed.if_true, typed.if_false = narrowing.of_equality(left, right)
    return visitor.fold(node, typed)


def _membership(visitor: Visitor, node: Node) -> Typed:
    item, container = visitor.visit(node.args[0]), visitor.visit(node.args[1], whole=False)
    fits = visitor.require(node.args[1], container, access.CONTAINER, "a list or a map", "in text, use `contains`")
    typed = Typed(node, "in", None, (item, container), BOOL)
    if item.kind == "const" and type(item.value) is str and "list" not in container.type.kinds:
        typed = access.presence(visitor, node.args[0], node.args[1], container, item.value, typed)
        return visitor.fold(node, typed, quietly=not fits) if typed.kind == "in" else typed
    visitor.read(container, "*")
    visitor.pending += equality.on_membership(node, item, container)
    typed.if_true, typed.if_false = narrowing.of_membership(item, container)
    return visitor.fold(node, typed, quietly=not fits)


def _negation(visitor: Visitor, node: Node) -> Typed:
    operand = visitor.condition(node.args[0], "`!` binds tightly: write `!(a in b)`, or `!has(a.b)` for absence")
    truth = operand.truth
    typed = Typed(node, "!", None, (operand,), BOOL) if truth is None else constant(node, not truth)
    typed.if_true, typed.if_false = operand.if_false, operand.if_true
    return typed


def _logic(visitor: Visitor, node: Node) -> Typed:
    """Type `&&` or `||`. An operand matters only when no other decides the result, so each guards the others."""
    decisive = node.kind == "||"
    operands, held = zip(*[visitor.isolated(visitor.condition, arg) for arg in node.args], strict=True)
    if_true, if_false = narrowing.of_logic(decisive, operands)
    decided = any(each.truth is decisive for each in operands)
    for operand, pending in zip(operands, held, strict=True):
        visitor.pending += drop_guarded(
            pending, if_false if decisive else if_true, not decided or operand.truth is decisive
        )
    live = tuple([each for each in operands if each.truth is None])
    if decided or not live:
        typed = constant(node, decisive if decided else not decisive)
    else:
        typed = Typed(node, node.kind, None, live, BOOL)
    typed.if_true, typed.if_false = if_true, if_false
    return typed


def _choice(visitor: Visitor, node: Node) -> Typed:
    test = visitor.condition(node.args[0])
    (yes, yes_pending), (no, no_pending) = (
        visitor.isolated(visitor.visit, node.args[1]),
        visitor.isolated(visitor.visit, node.args[2]),
    )
    visitor.pending += drop_guarded(yes_pending, test.if_true, reached=test.truth is not False)
    visitor.pending += drop_guarded(no_pending, test.if_false, reached=test.truth is not True)
    either = either_type(yes, no)
    if test.truth is None:
        typed = Typed(node, "?:", None, (test, yes, no), either, yes.type_is_exact and no.type_is_exact)
    else:
        typed = copy(yes if test.truth else no)
        if (yes.may_be_json_number or no.may_be_json_number) and "int" in typed.type.possible:
            typed.type = join([typed.type, NUMBER])  # it divides as it would have unfolded
    typed.if_true, typed.if_false = narrowing.of_choice(test, yes, no)
    return typed


def _collection(visitor: Visitor, node: Node) -> Typed:
    args = tuple([visitor.visit(arg) for arg in node.args])
    if node.kind == "list":
        found = list_of(join(arg.type for arg in args)) if args else EMPTY_LIST
    else:
        found = map_of(join(arg.type for arg in args[::2]), join(arg.type for arg in args[1::2]))
    return visitor.fold(node, Typed(node, node.kind, None, args, found, all(arg.type_is_exact for arg in args)))


def _loop(visitor: Visitor, node: Node) -> Typed:
    macro, names = node.value
    container = visitor.visit(node.args[0])
    fits = visitor.require(node.args[0], container, access.CONTAINER, "a list or a map")
    variables = loop_variables(node, container, len(visitor.scope))
    numbers = tuple(variable.value for variable in variables)
    visitor.scope += zip(names, variables, strict=True)
    known = frozenset((what, (numbers[-1], *path)) for what, path in container.item_guards)
    parts = []
    body: Pending = []
    for position, arg in enumerate(node.args[1:], 2):
        is_result = position == len(node.args) and macro.startswith(("map", "transform"))
        part, pending = visitor.isolated(visitor.visit if is_result else visitor.condition, arg)
        body += drop_guarded(pending, known)
        known |= part.if_true
        parts.append(part)
    visitor.pending += leave_scope(_drop_null_aware(body, parts), numbers)
    del visitor.scope[-len(names) :]
    found = loop_type(macro, variables[0].type, parts[-1].type)
    type_is_exact = found is BOOL or (variables[0].type_is_exact and parts[-1].type_is_exact)
    typed = Typed(node, "loop", (macro, numbers), (container, *parts), found, type_is_exact)
    typed.free = container.free | typed.free.difference(numbers)
    if macro == "filter":
        typed.argument = container.argument
        typed.item_guards = frozenset((what, path[1:]) for what, path in known if path[0] == numbers[0])
    return visitor.fold(node, typed, quietly=not fits)


_RULES: dict[str, Callable[[Visitor, Node], Typed]] = {
    "const": access.visit_const,
    "name": access.visit_name,
    "select": access.visit_select,
    "has": access.visit_has,
    "index": access.visit_index,
    "call": _call,
    "==": _equals,
    "in": _membership,
    "!": _negation,
    "&&": _logic,
    "||": _logic,
    "?:": _choice,
    "list": _collection,
    "map": _collection,
    "loop": _loop,
}
