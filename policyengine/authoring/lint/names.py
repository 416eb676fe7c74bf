"""Warnings about globs and strings that miss the tool, server or scope that they seem to name."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from itertools import permutations

from policyengine import cel
from policyengine._text import listing, suggest
from policyengine.authoring.lint.queries import path_of
from policyengine.errors import Finding
from policyengine.policy.checked import CheckedDocument
from policyengine.policy.expression import Expression, finding_at
from policyengine.policy.selection import Selector, ToolNames, is_glob

# A host may pass scopes that the policy does not declare, so only a name this similar to a declared one is a typo.
_NEAR = 0.85
# Shorter names are often codes, such as `es` and `se`, that differ only in their order.
_SHORTEST_WORD = 4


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
                path = path_of(side)
                if path not in self.values and path != "session.scopes":
                    continue
                for place, text in self._texts(other):
                    if problem := find_problem(path, text):
                        yield finding_at(place, *problem, "warning")

    def _equal(self, path: str, text: str) -> tuple[str, str, str] | None:
        if path == "session.scopes" and text not in self.scopes and (hint := self._similar_scope(text)):
            return "no-match", f"the policy has no scope `{text}`", hint
        if self.checked.tools.definitions and path in self.values and text not in self.values[path]:
            hint = self.names.hint(text) if path == "tool.name" else suggest(text, self.values[path])
            return "no-match", f"`{path}` is never `{text}`", hint
        return None

    def _similar_scope(self, text: str) -> str:
        """Return a hint if the text is nearly a declared scope. In a short name, swapped letters fall below `_NEAR`."""
        swapped = [scope for scope in self.scopes if _swaps_two_letters(text, scope)]
        return suggest(text, swapped, cutoff=0) or suggest(text, self.scopes, cutoff=_NEAR)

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
        value = node.value if node.kind == "const" else self.checked.document.symbols.constants.get(path_of(node))
        items = value if isinstance(value, list | dict) else [value]
        return [(node, item) for item in items if isinstance(item, str)]


def _swaps_two_letters(text: str, name: str) -> bool:
    """Return whether the text is the name with two adjacent letters, not digits, swapped."""
    if len(text) != len(name) or len(name) < _SHORTEST_WORD:
        return False
    pairs = ((at, name[at : at + 2]) for at in range(len(name) - 1))
    return any(pair.isalpha() and text == name[:at] + pair[::-1] + name[at + 2 :] for at, pair in pairs)


def in_globs(checked: CheckedDocument, names: ToolNames) -> Iterator[Finding]:
    """Warn of globs that match no tool, or that miss one because of its server's prefix."""
    served: dict[str, list[str]] = {}
    for tool in checked.tools.definitions.values():
        if tool.server:
            served.setdefault(tool.local_name, []).append(tool.name)
    by_local_name = Selector(served)
    by_full_name = Selector({*checked.tools.definitions, *checked.tools.known})

    @cache
    def missed_by(glob: str, selected: frozenset[str]) -> list[str]:
        return sorted({name for local in by_local_name.select((glob,)) for name in served[local]} - selected)

    for rule, coverage in checked.coverage.items():
        for item in rule["tools"] or ():
            glob = item.value
            if not is_glob(glob) or glob == "*" or "," in glob:
                continue
            missed = missed_by(glob, coverage.selected) if rule.section != "exceptions" else []
            matched = by_full_name.select((glob,))
            if missed and (rule.section != "scopes" or not matched):
                message = f"`{glob}` does not match {listing(missed)}: a glob covers the whole name"
                yield item.warning("missed-server", message, f"if it should, add '*__{glob}'")
            elif not matched:
                yield item.warning("no-match", f"`{glob}` matches no tool", names.hint(glob))
