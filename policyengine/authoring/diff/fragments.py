"""Pieces of text from which `fuzzing` builds arguments: the rules' literals, and samples of their patterns."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from random import Random
from typing import Any

from policyengine.authoring.diff import regex
from policyengine.authoring.diff.rules import unique_nodes
from policyengine.authoring.diff.schemas import is_pattern
from policyengine.authoring.diff.tracing import Difference, is_same_operation
from policyengine.cel.functions import FUNCTIONS
from policyengine.cel.tree import Typed

# How often a fragment is one that the change added or removed, and how often it comes from near the change.
_CHANGED_SHARE = 0.2
_NEAR_SHARE = 0.6
_FOCUS_SHARE = 0.7
# Of each step away from the change, the chance of stopping there.
_STOP_CHANCE = 0.3
_LARGE_LIST = 100  # nodes of a comprehension whose literals say little about a test of its result

_Literal = tuple[Typed, bool]  # a constant, and whether it is a pattern


class Fragments:
    """Draws fragments at random, and favours those near a change."""

    def __init__(self, random: Random, trees: Sequence[Typed], changes: Sequence[Difference]) -> None:
        self.focus: Typed | None = None  # how far up the call that is being edited has carried the change
        self._random = random
        self._literals = cache(self._find_literals)
        self._added = cache(self._find_added)
        self._texts = cache(_texts)
        self._parents: dict[Typed, list[Typed]] = defaultdict(list)
        for node in unique_nodes(trees):
            for arg in node.args:
                self._parents[arg].append(node)
        self._everywhere = list(dict.fromkeys(literal for node in self._parents for literal in self._beside(node)))
        edits = [change for change in changes if not is_same_operation(*change)]
        self._edited = [node for edit in edits for node in edit]
        self._changed = [text for edit in edits for text in self._told_apart(*edit)]

    @property
    def folders(self) -> list[str]:
        """The rules' top-level folders. The first of a list stands for the rest."""
        firsts = (next(_strings(node.value)) for node, is_pattern in self._everywhere if not is_pattern)
        return list(dict.fromkeys(text for text in firsts if re.fullmatch(r"/\w+", text)))

    def draw(self) -> str:
        """Return a fragment."""
        random = self._random
        chance = random.random()
        if chance < _CHANGED_SHARE and self._changed:
            return random.choice(self._changed)
        literals = self._near() if chance < _CHANGED_SHARE + _NEAR_SHARE and self._edited else self._everywhere
        if not literals:
            return "x"
        texts = self._texts(*random.choice(literals))
        return texts[int(len(texts) * random.random() ** 2)]  # the first samples of a pattern are the plainest

    def _near(self) -> list[_Literal]:
        """Return the literals in a node, or those that one of the nodes above it adds, which may stand in its way."""
        random = self._random
        node = self.focus if self.focus and random.random() < _FOCUS_SHARE else random.choice(self._edited)
        found = self._literals(node)
        while self._parents[node] and not (found and random.random() < _STOP_CHANCE):
            parent = random.choice(self._parents[node])
            found = self._added(parent, node) or found
            node = parent
        return found

    def _find_added(self, parent: Typed, child: Typed) -> list[_Literal]:
        below = set(self._literals(child))
        return [literal for literal in self._literals(parent) if literal not in below]

    def _find_literals(self, node: Typed) -> list[_Literal]:
        """Return the literals in a tree, but not those that only compute the list which a test goes through."""
        args = node.args
        if (
            node.kind == "loop"
            and args[0].kind == "loop"
            and args[0].value[0] != "filter"
            and args[0].size > _LARGE_LIST
        ):
            args = args[1:]
        return list(dict.fromkeys([*self._beside(node), *(each for arg in args for each in self._literals(arg))]))

    def _beside(self, node: Typed) -> list[_Literal]:
        """Return the literal that a node is, if it is one."""
        if node.kind != "const" or not any(_strings(node.value)):
            return []
        return [(node, self._is_pattern(node))]

    def _is_pattern(self, node: Typed) -> bool:
        is_matched = any(parent.value in ("matches", ".matches") for parent in self._parents[node])
        return is_matched and type(node.value) is str and is_pattern(node.value)

    def _told_apart(self, old: Typed, new: Typed) -> list[str]:
        """Return the fragments that only one of two literals holds or matches."""
        literals = self._beside(old) + self._beside(new)
        if len(literals) < 2:
            return []
        if not all(is_pattern for _, is_pattern in literals):
            return sorted(set(self._texts(old, False)) ^ set(self._texts(new, False)))
        matches = FUNCTIONS["matches"].call
        samples = dict.fromkeys(text for node in (old, new) for text in self._texts(node, True))
        varied = [each for text in samples for each in (text, f"x{text}", f"x {text}", f"{text}x", text.swapcase())]
        return [text for text in varied if matches(text, old.value) != matches(text, new.value)]


def _texts(node: Typed, is_pattern: bool) -> list[str]:
    if is_pattern:
        return regex.samples(node.value) or ["x"]
    return [re.sub(r"\*\*|(?<=\w|\.)\*$", "x", text) for text in _strings(node.value)]  # a glob matches the result


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, list | dict):
        for item in value:
            yield from _strings(item)
    elif type(value) is str:
        yield value
