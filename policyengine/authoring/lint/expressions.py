"""Warnings about rules that pass the type check and still do less than they seem to say."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from itertools import combinations, permutations
from typing import Any

from policyengine import cel
from policyengine._text import listing, suggest
from policyengine.errors import Finding
from policyengine.policy.check import Checker
from policyengine.policy.document import Entry
from policyengine.policy.expression import Expression

_COMPARISONS = {"==": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
# A host may pass scopes that the policy does not declare, so only a name this like a declared one is a slip.
_NEAR = 0.85


def in_rules(checker: Checker) -> Iterator[Finding]:
    for rule in checker.document.entries():
        if slip := _idle(checker, rule):
            yield rule.key.warning("suspect-rule", f"`{rule.name}` {slip[0]}", slip[1])


def _idle(checker: Checker, rule: Entry) -> tuple[str, str] | None:
    given = rule.node.keys.keys()
    if not given or given - rule.fields.keys():  # a key is misspelled, and has been reported
        return None
    if rule.section == "defer" and given.isdisjoint({"mode", "priority"}):
        return "changes nothing, since `auto` is the default", "add `mode: always`, `mode: never` or a `priority`"
    if rule.section == "failures" and "when" not in given:
        return "takes every result for a failure, so a repeat runs again", "add a `when` that reads `result`"
    if (by := checker.reads_of(rule["by"])) and "approver" not in by:
        return "does not look at who answers", "write `by` over `approver.id` or `approver.groups`"
    if rule["per"] and rule["per"].text.strip() in ("now", "call.seq"):
        return "starts a new sum with every call", "use `window` for a time span"
    return None


class Strings:
    """Finds slips in names that stand in strings, where no type covers them."""

    def __init__(self, checker: Checker) -> None:
        self.checker = checker
        self.scopes = [rule.id for rule in checker.document.rules["scopes"]]
        servers = {"", *(tool.server for tool in checker.tools.values())}
        self.values = {"tool.name": {*checker.tools, *checker.subject.known}, "tool.server": servers}

    def in_expression(self, expression: Expression) -> Iterator[Finding]:
        for node in cel.walk(expression.tree):
            compares = node.kind in ("==", "in") or (node.kind, node.value) == ("call", ".startsWith")
            judge = self._prefix if node.kind == "call" else self._equal
            for side, other in permutations(node.args, 2) if compares else ():
                if (path := _path(side)) in (*self.values, "session.scopes"):
                    slips = ((place, judge(path, text)) for place, text in self._texts(other))
                    yield from (_warning(place, *slip) for place, slip in slips if slip)

    def _equal(self, path: str, text: str) -> tuple[str, str, str] | None:
        if path == "session.scopes" and text not in self.scopes and (hint := suggest(text, self.scopes, cutoff=_NEAR)):
            return "no-match", f"the policy has no scope `{text}`", hint
        if self.checker.tools and path in self.values and text not in self.values[path]:
            hint = self.checker.nearest(text) if path == "tool.name" else suggest(text, self.values[path])
            return "no-match", f"`{path}` is never `{text}`", hint
        return None

    def _prefix(self, path: str, text: str) -> tuple[str, str, str] | None:
        tools = self.checker.tools.values() if path == "tool.name" else ()
        if missed := [it.name for it in tools if it.local_name.startswith(text) and not it.name.startswith(text)]:
            message = f"`{text}` does not start {listing(missed)}: the server's name comes first"
            return "missed-server", message, f"if it should, use the glob '*__{text}*'"
        return None

    def _texts(self, node: cel.Node) -> list[tuple[cel.Node, str]]:
        """The strings in a literal, a constant or a list of them, each with its place."""
        if node.kind == "list":
            return [pair for item in node.args for pair in self._texts(item)]
        value = node.value if node.kind == "const" else self.checker.names.constants.get(_path(node))
        return [(node, it) for it in (value if isinstance(value, list | dict) else [value]) if isinstance(it, str)]


def in_state(checker: Checker, expression: Expression) -> Iterator[Finding]:
    for node in cel.walk(expression.tree):
        if node.kind == "has" and _path(node.args[0]) == "state" and checker.names.state.get(node.value):
            message = f"`state.{node.value}` has a `key`, so it is always there, and starts as an empty map"
            yield _warning(node, "suspect-rule", message, f"write `KEY in state.{node.value}`")


def _path(node: cel.Node) -> str:
    """As `args.sku`, or nothing if the node is not a name and its fields."""
    if node.kind == "select" and (owner := _path(node.args[0])):
        return f"{owner}.{node.value}"
    return str(node.value) if node.kind == "name" else ""


def _warning(node: cel.Node, code: str, message: str, hint: str) -> Finding:
    finding: Finding = node.origin.finding(
        cel.Diagnostic(node.origin, node.start, node.end, code, message, hint, "warning")
    )
    return finding


def contradiction(tree: cel.Node) -> str:
    """What a checked condition asks two impossible things of, as in `a == 'x' && a == 'y'` or `a > 9 && a < 1`."""
    tests = [
        (path, compare, part.args[1].value)
        for part in (tree.args if tree.kind == "&&" else ())
        if (compare := _COMPARISONS.get(part.value if part.kind == "call" else part.kind))
        and part.args[1].kind == "const"
        and (path := _path(part.args[0]))
    ]
    for (path, first, a), (other, second, b) in combinations(tests, 2):
        tries = _tries(a, b, first is second is operator.eq) if path == other else []
        if tries and not any(first(value, a) and second(value, b) for value in tries):
            return path
    return ""


def _tries(a: Any, b: Any, equalities: bool) -> list[Any]:
    """If any value passes both comparisons, one of these does."""
    if {type(a), type(b)} <= {int, float}:
        return [a, b, a / 2 + b / 2, float("inf"), -float("inf")]
    return [a] if equalities and type(a) is type(b) is str else []
