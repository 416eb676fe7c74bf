"""Parse text into a tree, with cel-python's grammar."""

from __future__ import annotations

from functools import cache
from operator import itemgetter
from typing import Any

from policyengine.cel.cost import MAX_DEPTH, MAX_LENGTH
from policyengine.cel.errors import CelSyntaxError, Diagnostic
from policyengine.cel.functions import FUNCTIONS
from policyengine.cel.grammar import Grammar, load_grammar
from policyengine.cel.lexer import Token, tokenize
from policyengine.cel.tree import Node

# Each macro's forms: the number of its arguments -> how many of them are variables.
MACROS = {
    "all": {2: 1, 3: 2},
    "exists": {2: 1, 3: 2},
    "exists_one": {2: 1, 3: 2},
    "existsOne": {2: 1, 3: 2},
    "filter": {2: 1},
    "map": {2: 1, 3: 1},
    "transformList": {3: 2, 4: 2},
    "transformMap": {3: 2, 4: 2},
    "transformMapEntry": {3: 2, 4: 2},
}
_FOREIGN = {
    "and": "write `&&`",
    "or": "write `||`",
    "not": "write `!(...)`, as in `!(x in list)`",
    "is": "compare with `==`",
    "if": "write `condition ? a : b`",
    "contains": "write `text.contains('x')`, or `x in list`",
    "matches": "write `text.matches('x')`",
}


def parse(text: str, origin: Any = None) -> Node:
    """Parse an expression. Every node keeps `origin`, which must be hashable, to trace a diagnostic to its file."""
    if len(text) > MAX_LENGTH:
        message = f"an expression may have {MAX_LENGTH:,} characters; this one has {len(text):,}"
        raise CelSyntaxError(Diagnostic(origin, 0, 1, "too-complex", message, "move long lists into constants"))
    grammar = _grammar()
    parser = grammar.lark.parse_interactive()
    tokens = tokenize(text, origin, grammar.terminals)
    for position, token in enumerate(tokens):
        try:
            tree: Node = parser.feed_token(token)
        except grammar.unexpected_token:
            raise _unexpected(text, tokens[:position], token) from None
    if tree.depth > MAX_DEPTH:
        message = f"an expression may be {MAX_DEPTH} levels deep; this one is {tree.depth:,}"
        raise CelSyntaxError(Diagnostic(origin, 0, 1, "too-complex", message, "split it into several rules"))
    return tree


@cache
def _grammar() -> Grammar:
    return load_grammar(_Builder())


def _syntax_error(place: Node | Token, message: str, hint: str = "") -> CelSyntaxError:
    return CelSyntaxError(Diagnostic(place.origin, place.start, place.end, "cel-syntax", message, hint))


def _unexpected(text: str, before: list[Token], token: Token) -> CelSyntaxError:
    if token.kind == "$END":
        opened: list[Token] = []
        for each in before:
            if each.kind in ("(", "[", "{"):
                opened.append(each)
            elif each.kind in (")", "]", "}"):
                opened.pop()
        if opened:
            return _syntax_error(opened[-1], f"this `{opened[-1].kind}` is never closed")
        return _syntax_error(token, "the expression ends too soon" if before else "the expression is empty")
    if token.kind == "?" and before and before[-1].kind in (".", "["):
        return _syntax_error(
            token, "optional fields (`.?` and `[?`) are not supported", "write `has(a.b) ? a.b : default`"
        )
    spelled = text[token.start : token.end][:40]
    if before and before[-1].kind == ".":
        return _syntax_error(
            token, f"`{spelled}` cannot follow a dot", f"write `['{spelled}']` for a field of that name"
        )
    hint = _FOREIGN.get(spelled.lower()) or (_FOREIGN["not"] if before and before[-1].value == "not" else "")
    return _syntax_error(token, f"unexpected `{spelled}`", hint)


def _node(kind: str, value: Any, args: tuple[Node, ...], parts: list[Any], own: Token) -> Node:
    return Node(kind, value, args, parts[0].start, parts[-1].end, own.start, own.origin)


def _inside(parts: list[Any]) -> tuple[Node, ...]:
    """The comma-separated expressions before the closing bracket, if there are any."""
    return tuple(parts[-2]) if isinstance(parts[-2], list) else ()


def _call(name: str, args: tuple[Node, ...], parts: list[Any], own: Token) -> Node:
    if name in FUNCTIONS and FUNCTIONS[name].variadic and len(args) > 1:
        args = (_node("list", None, args, parts, own),)
    if name != "has":
        return _node("call", name, args, parts, own)
    if len(args) != 1 or args[0].kind != "select":
        raise _syntax_error(
            own, "`has` takes one field, as in `has(args.name)`", "for a computed key, write `key in map`"
        )
    return Node("has", args[0].value, args[0].args, parts[0].start, parts[-1].end, args[0].at, own.origin)


def _loop(receiver: Node, args: tuple[Node, ...], parts: list[Any], own: Token) -> Node:
    forms = MACROS[own.value]
    count = forms.get(len(args), 0)
    names = tuple(arg.value for arg in args[:count] if arg.kind == "name" and arg.value[0] != ".")
    if not count or len(set(names)) != count:
        example = f"list.{own.value}({'x' if 2 in forms else 'i, x'}, x > 0)"
        raise _syntax_error(own, f"`{own.value}` takes new variable names and then an expression", f"as in `{example}`")
    return _node("loop", (own.value, names), (receiver, *args[count:]), parts, own)


class _Builder:
    """One method for each rule of the grammar; lark calls it with the rule's parts."""

    member = primary = unary_not = unary_neg = itemgetter(0)
    relation_lt = addition_add = addition_sub = multiplication_mul = tuple
    exprlist = mapinits = fieldinits = itemgetter(slice(None, None, 2))

    def expr(self, parts: list[Any]) -> Any:
        return parts[0] if len(parts) == 1 else _node("?:", None, tuple(parts[::2]), parts, parts[1])

    def conditionalor(self, parts: list[Any]) -> Any:
        if len(parts) == 1:
            return parts[0]
        left, mark, right = parts
        if left.kind != mark.kind:
            return _node(mark.kind, None, (left, right), parts, mark)
        left.args += (right,)  # a long chain stays one level deep
        left.end, left.depth = right.end, max(left.depth, right.depth + 1)
        return left

    conditionaland = conditionalor

    def relation(self, parts: list[Any]) -> Any:
        if len(parts) == 1:
            return parts[0]
        (left, mark), right = parts
        ends = [left, right]
        if mark.kind == "!=":
            return _node("!", None, (_node("==", None, (left, right), ends, mark),), ends, mark)
        if mark.kind in ("==", "in"):
            return _node(mark.kind, None, (left, right), ends, mark)
        return _node("call", mark.kind, (left, right), ends, mark)

    addition = multiplication = relation

    def unary(self, parts: list[Any]) -> Any:
        if len(parts) == 1:
            return parts[0]
        mark, operand = parts
        return _node("!" if mark.kind == "!" else "call", mark.kind, (operand,), parts, mark)

    def member_dot(self, parts: list[Any]) -> Node:
        target, _, field = parts
        if target.kind == "select" and target.value == "protobuf" and target.args[0].value == "google":
            return _node("name", f"google.protobuf.{field.value}", (), parts, target)
        return _node("select", field.value, (target,), parts, field)

    def member_dot_arg(self, parts: list[Any]) -> Node:
        receiver, _, name = parts[:3]
        if name.value in MACROS:
            return _loop(receiver, _inside(parts), parts, name)
        if receiver.kind == "name" and receiver.value == "math":
            return _call(f"math.{name.value}", _inside(parts), parts, receiver)
        return _call(f".{name.value}", (receiver, *_inside(parts)), parts, name)

    def member_index(self, parts: list[Any]) -> Node:
        return _node("index", None, (parts[0], parts[2]), parts, parts[1])

    def member_object(self, parts: list[Any]) -> Node:
        raise _syntax_error(parts[1], "protobuf messages are not supported", "write a map, as in `{'key': 1}`")

    def ident_arg(self, parts: list[Any]) -> Node:
        return _call(parts[0].value, _inside(parts), parts, parts[0])

    def dot_ident_arg(self, parts: list[Any]) -> Node:
        return _call(parts[1].value, _inside(parts), parts, parts[1])

    def ident(self, parts: list[Any]) -> Node:
        return _node("name", parts[0].value, (), parts, parts[0])

    def dot_ident(self, parts: list[Any]) -> Node:
        return _node("name", f".{parts[1].value}", (), parts, parts[1])

    def literal(self, parts: list[Any]) -> Node:
        return _node("const", parts[0].value, (), parts, parts[0])

    def paren_expr(self, parts: list[Any]) -> Any:
        opening, inner, closing = parts
        inner.start, inner.end = opening.start, closing.end
        return inner

    def list_lit(self, parts: list[Any]) -> Node:
        return _node("list", None, _inside(parts), parts, parts[0])

    def map_lit(self, parts: list[Any]) -> Node:
        return _node("map", None, _inside(parts), parts, parts[0])
