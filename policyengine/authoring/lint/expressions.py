"""Warnings about rules that pass the type check and still do less than they seem to say."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from itertools import combinations, permutations
from typing import Any

from policyengine import cel
from policyengine._text import listing, suggest
from policyengine.errors import Finding
from policyengine.policy.checked import CheckedDocument
from policyengine.policy.expression import Expression, finding_at
from policyengine.policy.parse import ParsedRule
from policyengine.policy.selection import ToolNames

_COMPARISONS = {"==": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
# A host may pass scopes that the policy does not declare, so only a name this similar to a declared one is a typo.
_NEAR = 0.85


def in_rules(checked: CheckedDocument) -> Iterator[Finding]:
    """Warn of rules whose fields make them ineffective."""
    for rule in checked.document.all_rules():
        if suspicion := _suspicion(checked, rule):
            problem, hint = suspicion
            yield rule.key.warning("suspect-rule", f"`{rule.name}` {problem}", hint)


def _suspicion(checked: CheckedDocument, rule: ParsedRule) -> tuple[str, str] | None:
    given = rule.node.keys.keys()
    if not given or given - rule.fields.keys():  # a key is misspelled, and has been reported
        return None
    if rule.section == "defer" and given.isdisjoint({"mode", "priority"}):
        return "changes nothing, since `auto` is the default", "add `mode: always`, `mode: never` or a `priority`"
    if rule.section == "failures" and "when" not in given:
        return "treats every result as a failure, so a repeat runs again", "add a `when` that reads `result`"
    if (by := checked.reads_of(rule["by"])) and "approver" not in by:
        return "does not look at who answers", "write `by` over `approver.id` or `approver.groups`"
    if rule["per"] and rule["per"].text.strip() in ("now", "call.seq"):
        return "starts a new sum with every call", "use `window` for a time span"
    return None


class NameStrings:
    """Finds misspelled tool, server and scope names in string literals, which the type check cannot see."""

    def __init__(self, checked: CheckedDocument, names: ToolNames) -> None:
        self.checked = checked
        self.names = names
        self.scopes = [rule.id for rule in checked.document.rules["scopes"]]
        servers = {"", *(tool.server for tool in checked.tools.definitions.values())}
        self.values = {"tool.name": {*checked.tools.definitions, *checked.tools.known}, "tool.server": servers}

    def in_expression(self, expression: Expression) -> Iterator[Finding]:
        """Yield a warning for each string that is compared with a name and cannot match as intended."""
        for node in cel.walk(expression.tree):
            if node.kind in ("==", "in"):
                find_problem = self._equal
            elif node.kind == "call" and node.value == ".startsWith":
                find_problem = self._prefix
            else:
                continue
            for side, other in permutations(node.args, 2):
                path = _path(side)
                if path not in self.values and path != "session.scopes":
                    continue
                for place, text in self._texts(other):
                    if problem := find_problem(path, text):
                        yield _warning(place, *problem)

    def _equal(self, path: str, text: str) -> tuple[str, str, str] | None:
        if path == "session.scopes" and text not in self.scopes and (hint := suggest(text, self.scopes, cutoff=_NEAR)):
            return "no-match", f"the policy has no scope `{text}`", hint
        if self.checked.tools.definitions and path in self.values and text not in self.values[path]:
            hint = self.names.hint(text) if path == "tool.name" else suggest(text, self.values[path])
            return "no-match", f"`{path}` is never `{text}`", hint
        return None

    def _prefix(self, path: str, text: str) -> tuple[str, str, str] | None:
        tools = self.checked.tools.definitions.values() if path == "tool.name" else ()
        missed = [tool.name for tool in tools if tool.local_name.startswith(text) and not tool.name.startswith(text)]
        if missed:
            message = f"`{text}` does not start {listing(missed)}: the server's name comes first"
            return "missed-server", message, f"if it should, use the glob '*__{text}*'"
        return None

    def _texts(self, node: cel.Node) -> list[tuple[cel.Node, str]]:
        """Return the strings in a literal, a constant or a list of them, each with its node."""
        if node.kind == "list":
            return [pair for item in node.args for pair in self._texts(item)]
        value = node.value if node.kind == "const" else self.checked.document.symbols.constants.get(_path(node))
        items = value if isinstance(value, list | dict) else [value]
        return [(node, item) for item in items if isinstance(item, str)]


def in_state(checked: CheckedDocument, expression: Expression) -> Iterator[Finding]:
    """Warn of `has()` on keyed state, which is always true."""
    for node in cel.walk(expression.tree):
        if node.kind == "has" and _path(node.args[0]) == "state" and checked.document.symbols.state.get(node.value):
            message = f"`state.{node.value}` has a `key`, so it is always there, and starts as an empty map"
            yield _warning(node, "suspect-rule", message, f"write `KEY in state.{node.value}`")


def _path(node: cel.Node) -> str:
    """Return a path such as `args.sku`, or "" if the node is not a name and its fields."""
    if node.kind == "select" and (owner := _path(node.args[0])):
        return f"{owner}.{node.value}"
    return str(node.value) if node.kind == "name" else ""


def _warning(node: cel.Node, code: str, message: str, hint: str) -> Finding:
    return finding_at(node, code, message, hint, "warning")


def contradiction(tree: cel.Node) -> str:
    """Return the path that a condition tests in incompatible ways, as in `a > 9 && a < 1`, or "" if there is none."""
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
    """Return values to try: if any value satisfies both comparisons, one of these does."""
    if {type(a), type(b)} <= {int, float}:
        return [a, b, a / 2 + b / 2, float("inf"), -float("inf")]
    return [a] if equalities and type(a) is type(b) is str else []
