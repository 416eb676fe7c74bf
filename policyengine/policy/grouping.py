"""Sets of tools that an expression cannot tell apart, so that one check and one program serve each set.

Equal sets and partitions are one object, and each is computed once. A rule's time and memory therefore depend on how
many kinds of tool it covers, not on how many tools.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping

from msgspec import Struct

from policyengine._process import cached_property
from policyengine.policy.symbols import ToolSymbols


class Group(Struct, frozen=True, eq=False):
    """A set of tools. Get one from a `Grouper`: groups compare by identity."""

    names: frozenset[str]
    first: str  # the first name in sorted order, which stands for the group; empty if there is none


class Partition(Struct, frozen=True, eq=False, dict=True):
    """Groups that have no tool in common, in order of their first names."""

    groups: tuple[Group, ...]

    @cached_property
    def index(self) -> dict[str, int]:
        """The position of each tool's group."""
        return {name: position for position, group in enumerate(self.groups) for name in group.names}


class Grouper:
    """Makes and remembers the groups of one check."""

    def __init__(self, symbols: Mapping[str, ToolSymbols]) -> None:
        self._symbols = symbols
        self._groups: dict[frozenset[str], Group] = {}
        self._unions: dict[tuple[Group, ...], Group] = {}
        self._partitions: dict[tuple[Group, ...], Partition] = {}
        self._splits: dict[tuple[Group, tuple[str, ...]], list[Group]] = {}
        self._by_schemas: dict[Group, list[Group]] = {}

    def group(self, names: Iterable[str]) -> Group:
        """Return the group of these tools."""
        members = frozenset(names)
        if members not in self._groups:
            self._groups[members] = Group(members, min(members, default=""))
        return self._groups[members]

    def union(self, groups: Iterable[Group]) -> Group:
        """Return the group of every tool in these groups."""
        parts = tuple(groups)
        if len(parts) == 1:
            return parts[0]
        if parts not in self._unions:
            self._unions[parts] = self.group(name for part in parts for name in part.names)
        return self._unions[parts]

    def partition(self, groups: Iterable[Group]) -> Partition:
        """Return the partition that consists of these groups."""
        parts = tuple(groups)
        if parts not in self._partitions:
            self._partitions[parts] = Partition(parts)
        return self._partitions[parts]

    def singles(self, group: Group) -> list[Group]:
        """Return a group for each tool, in order of name."""
        return [self.group([name]) for name in sorted(group.names)]

    def split(self, group: Group, reads: Iterable[str]) -> list[Group]:
        """Divide a group by what an expression reads. The first part holds `group.first`."""
        paths = tuple(sorted(path for path in reads if path.startswith(("args.", "tool.", "result"))))
        if not paths:
            return [group]
        if (group, paths) not in self._splits:
            reads_tool = any(path.startswith("tool.") for path in paths)
            parts = self.singles(group) if reads_tool else self._split_by_schemas(group)
            self._splits[group, paths] = self._merge(parts, lambda symbols: symbols.shape(paths))
        return self._splits[group, paths]

    def _split_by_schemas(self, group: Group) -> list[Group]:
        if group not in self._by_schemas:
            self._by_schemas[group] = self._merge(self.singles(group), lambda symbols: symbols.schemas)
        return self._by_schemas[group]

    def _merge(self, parts: list[Group], key: Callable[[ToolSymbols], Hashable]) -> list[Group]:
        """Join the parts whose first tools have equal keys."""
        by_key: dict[Hashable, list[Group]] = {}
        for part in parts:
            by_key.setdefault(key(self._symbols[part.first]), []).append(part)
        return [self.union(equal) for equal in by_key.values()]
