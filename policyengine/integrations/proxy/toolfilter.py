"""A server's `includeTools` and `excludeTools`."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase

from policyengine._text import closest, listing, suggest
from policyengine.catalog.tool import full_name


@dataclass(frozen=True)
class ToolFilter:
    """Selects tools by name or glob, with or without the server's prefix."""

    server: str
    include: list[str]
    exclude: list[str]

    def select(self, names: Collection[str]) -> tuple[set[str], list[str]]:
        """Return the names to offer, and a warning for each pattern that matches no tool.

        A misspelled exclusion fails closed: the tools that it nearly matches are left out. An inclusion written
        `!name` is an exclusion.
        """
        negated = [pattern[1:] for pattern in self.include if pattern.startswith("!")]
        included = [pattern for pattern in self.include if not pattern.startswith("!")]
        if negated and not included:
            included = ["*"]
        selected: set[str] = set()
        warnings = []
        for pattern in included:
            matched = self._matches(pattern, names)
            if not matched and pattern != "*":
                hint = suggest(pattern, names, "check its spelling")
                warnings.append(f"has no tool that matches `{pattern}` in `includeTools`; {hint}")
            selected |= matched
        for pattern in (*self.exclude, *negated):
            matched = self._matches(pattern, names)
            if not matched:
                matched = self._near_misses(pattern, names)
                effect = f"leaving out the similar {listing(sorted(matched))}" if matched else "check its spelling"
                entry = f"`{pattern}` in `excludeTools`" if pattern in self.exclude else f"`!{pattern}`"
                warnings.append(f"has no tool that matches {entry}; {effect}")
            selected -= matched
        return selected, warnings

    def _matches(self, pattern: str, names: Collection[str]) -> set[str]:
        # The prefix is removed, not matched: `git*` must not select every tool of a server named `github`.
        patterns = {pattern, pattern.removeprefix("mcp__").removeprefix(full_name(self.server, ""))}
        return {name for name in names if any(name == form or fnmatchcase(name, form) for form in patterns)}

    def _near_misses(self, pattern: str, names: Collection[str]) -> set[str]:
        """Return the names that match apart from case, punctuation, a prefix or a typing slip."""
        prefix = re.compile(rf"\A(.*__|(mcp_)?{re.escape(self.server)}[_./:-])", re.IGNORECASE)
        words = [word for word in re.split(r"[,\s]+", pattern) if word]
        missed: set[str] = set()
        for word in {pattern, *words, *(prefix.sub("", word) for word in words)}:
            folded = _folded(word)
            similar = {name for name in names if fnmatchcase(_folded(name), folded)}
            if not similar:
                similar = {name for name in names if sorted(_folded(name)) == sorted(folded)}  # swapped letters
            if not similar and (meant := closest(word, names, cutoff=0.8)):
                similar = {meant}
            missed |= similar
        return missed


def _folded(name: str) -> str:
    return re.sub(r"[\s_.^$-]", "", name.lower())
