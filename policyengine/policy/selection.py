"""From categories, names and globs to the tools that they select."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache

# More than the skills and sub-agents of any host. Past it, the least recently used selection is worked out again.
_REMEMBERED = 256

_WILDCARD = re.compile(r"[*?[]")
is_glob = _WILDCARD.search


def could_start(item: str, start: str) -> bool:
    """Whether a name or glob might select a name that begins with `start`."""
    wildcard = is_glob(item)
    return item.startswith(start) or bool(wildcard and start.startswith(item[: wildcard.start()]))


def respellings(item: str) -> list[str]:
    """What may be meant by a server's bare name, another host's separator, a regular expression or capitals."""
    return [f"{item}__*", re.sub("[./:]", "__", item), item.replace(".*", "*").strip("^$"), item.lower()]


class Selector:
    def __init__(self, names: Collection[str], categories: Mapping[str, Collection[str]] = {}) -> None:
        self.names = names
        self.sorted = sorted(names)
        self.categories = categories
        self.select = lru_cache(_REMEMBERED)(self._select)

    def _select(self, items: tuple[str, ...]) -> frozenset[str]:
        return frozenset().union(*map(self._match, items))

    def _match(self, item: str) -> Collection[str]:
        """An exact name is one lookup, and a glob looks only at the names that start as it does."""
        if item in self.categories:
            return self.categories[item]
        if not (wildcard := is_glob(item)):
            return [item] if item in self.names else []
        prefix = item[: wildcard.start()]
        names = self.sorted[bisect_left(self.sorted, prefix) : bisect_left(self.sorted, prefix + "\U0010ffff")]
        return names if item == prefix + "*" else [name for name in names if name == item or fnmatchcase(name, item)]
