"""Resolves the categories, names and globs in a rule's `tools` to tool names."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Collection, Mapping
from dataclasses import replace
from fnmatch import translate
from functools import lru_cache

from policyengine._text import listing, suggest
from policyengine.catalog import SEARCH
from policyengine.errors import Finding
from policyengine.policy.link import Document
from policyengine.policy.parse import ParsedRule
from policyengine.policy.source import Node
from policyengine.policy.tools import Tools

# More than the skills and sub-agents of any host. Past it, the least recently used selection is computed again.
_CACHED_SELECTIONS = 256
# Names compared for suggestions, about a second's work. Past it, an unknown tool is reported without one.
_SUGGESTION_WORK = 30_000

_WILDCARD = re.compile(r"[*?[]")
is_glob = _WILDCARD.search


class Selector:
    """Selects among a fixed set of names. `select` is `resolve` with a cache."""

    def __init__(self, names: Collection[str], categories: Mapping[str, Collection[str]] = {}) -> None:
        self._names = names
        self._sorted = sorted(names)
        self._categories = categories
        self.select = lru_cache(_CACHED_SELECTIONS)(self.resolve)
        self._cached_match = lru_cache(_CACHED_SELECTIONS)(self._match)

    def resolve(self, items: tuple[str, ...]) -> frozenset[str]:
        """Return the names that any of these categories, names and globs selects."""
        return frozenset().union(*map(self._cached_match, items))

    def _match(self, item: str) -> Collection[str]:
        """An exact name is one lookup, and a glob scans only the names that share its literal prefix."""
        if item in self._categories:
            return self._categories[item]
        exact = [item] if item in self._names else []
        if not (wildcard := is_glob(item)):
            return exact
        prefix = item[: wildcard.start()]
        names = self._sorted[bisect_left(self._sorted, prefix) : bisect_left(self._sorted, prefix + "\U0010ffff")]
        if item == prefix + "*":
            return names
        return [*exact, *filter(re.compile(translate(item)).match, names)]


class ToolNames:
    """Checks the items of `tools` fields, and suggests what a wrong one may have meant."""

    def __init__(self, document: Document, tools: Tools) -> None:
        self._tools = tools
        self._selector = Selector(tools.definitions)
        self._categories: dict[str, list[Node]] = {
            rule.id: rule["tools"] or [] for rule in document.rules["categories"]
        }
        self._compared = 0

    def problem(self, rule: ParsedRule, item: Node) -> Finding | None:
        """Return the error in one item of a rule's `tools`, if it has one."""
        name = item.value
        if name in self._tools.definitions or name in self._tools.known or self._tools.already_loaded:
            return None
        if is_glob(name) and ("," not in name or self._selector.select((name,))):  # or else it is a list in quotes
            return None
        in_category = rule.section == "categories"
        if name in self._categories and not (in_category and name == rule.id):
            if in_category:
                return item.finding("bad-value", "a category may not list another", "list its tools here")
            return None
        if name == SEARCH:
            if rule.section != "audit":
                return item.finding("unknown-tool", f"only `audit` rules can name `{SEARCH}`", "remove it")
            return None
        if not self._tools.complete or self._may_be_unavailable(name):
            return None
        finding = item.finding("unknown-tool", f"there is no tool or category `{name}`", self.hint(name))
        return replace(finding, subject=name)

    def covers_unavailable(self, rule: ParsedRule) -> bool:
        """Return whether the rule may cover tools of a server that is down, whose arguments are unknown."""
        if not self._tools.unavailable:
            return False
        items = (member for item in rule["tools"] or () for member in self._categories.get(item.value, [item]))
        return any(self._may_be_unavailable(item.value) for item in items)

    def hint(self, name: str) -> str:
        """Return a hint for a name or glob that selects nothing."""
        tools = self._tools.definitions
        self._compared += len(tools)
        if self._compared > _SUGGESTION_WORK + len(tools):
            return ""
        if "," in name:
            return "write several as a list, each in its own quotes: ['get_*', 'list_*']"
        if name.startswith("!"):
            return "to leave a tool out, write `when: tool.name != '...'`"
        for glob in _respellings(name):
            if self._selector.select((glob,)):
                return f"did you mean `{glob}`?"
        if served := [other for other, tool in tools.items() if name in (tool.local_name, tool.wire_name)]:
            return f"did you mean {listing(served)}?"
        return suggest(name, [*tools, *self._categories], "check it against the catalog")

    def _may_be_unavailable(self, item: str) -> bool:
        return any(_could_start(item, f"{server}__") for server in self._tools.unavailable)


def _could_start(item: str, start: str) -> bool:
    """Return whether a name or glob might select a name that begins with `start`."""
    wildcard = is_glob(item)
    return item.startswith(start) or bool(wildcard and start.startswith(item[: wildcard.start()]))


def _respellings(item: str) -> list[str]:
    """Return the globs meant by a server's bare name, another host's separator, a regular expression or capitals."""
    return [f"{item}__*", re.sub("[./:]", "__", item), item.replace(".*", "*").strip("^$"), item.lower()]
