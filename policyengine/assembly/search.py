"""Rank tools for a query: exact names first, then by keywords, and by embeddings too if there is a model."""

from __future__ import annotations

import heapq
import re
from collections import defaultdict
from collections.abc import Sequence

from policyengine.assembly.embedding import Embedder
from policyengine.assembly.lexical import HUMP, Lexical
from policyengine.assembly.menu import MAX_RESULTS
from policyengine.catalog import Tool

# A query is a few words, or at worst a user's whole message. The rest is ignored.
MAX_QUERY = 2000

# A score is the cosine plus this much of BM25's, so that one rare word outweighs a weak similarity.
_LEXICAL_SHARE = 0.015
# Unrelated texts come this close. Below it a tool needs a word in common, so that a search can still miss.
_MIN_COSINE = 0.15

_SELECT = re.compile(r"select\s*:", re.IGNORECASE)
_QUOTES = " \t\n`'\""


class Index:
    """A search index over a fixed list of tools."""

    def __init__(self, tools: Sequence[Tool], embedder: Embedder | None) -> None:
        self._tools = tools
        self._lexical = Lexical(tools)
        self._cosines = embedder.index([_texts(tool) for tool in tools]) if embedder else None
        self._exact = {name: at for at, tool in enumerate(tools) for name in (tool.wire_name, tool.name)}
        self._loose: dict[str, list[int]] = defaultdict(list)
        for at, tool in enumerate(tools):
            for name in {_letters(name) for name in (tool.name, tool.local_name, tool.name.partition("__")[2])} - {""}:
                self._loose[name].append(at)

    def search(self, query: str, limit: int, visible: frozenset[str] | None) -> list[Tool]:
        """Return the best tools. `select:` returns the named ones whatever the limit, or else searches as usual."""
        query = query[:MAX_QUERY].encode(errors="replace").decode().strip(_QUOTES)
        if selecting := _SELECT.match(query):
            query = query[selecting.end() :]
            if named := self._named(query.split(","), visible, loosely=False):
                return [self._tools[at] for at in named[: max(limit, MAX_RESULTS)]]
        scores = self._scores(query)
        if visible is not None:
            scores = {at: score for at, score in scores.items() if self._tools[at].name in visible}
        identifiers = [word.rstrip(".") for word in re.findall(r"[\w.-]+", query) if "_" in word]
        named = self._named([query, *identifiers], visible, loosely=True)
        best = heapq.nlargest(limit, scores, key=scores.__getitem__)
        return [self._tools[at] for at in dict.fromkeys([*named, *best])][: max(limit, 0)]

    def _named(self, names: list[str], visible: frozenset[str] | None, loosely: bool) -> list[int]:
        """Find tools by name, also without the server prefix or in another case or punctuation."""
        found: list[int] = []
        for name in (name.strip(_QUOTES) for name in names):
            exact = [self._exact[name]] if name in self._exact else []
            found += exact if exact and not loosely else [*exact, *self._loose.get(_letters(name), ())]
        return [at for at in dict.fromkeys(found) if visible is None or self._tools[at].name in visible]

    def _scores(self, query: str) -> dict[int, float]:
        words = self._lexical.scores(query)
        if self._cosines is None or not query:
            return words
        near = ((at, cosine) for at, cosine in enumerate(self._cosines(query)) if cosine > _MIN_COSINE or at in words)
        return {at: cosine + _LEXICAL_SHARE * words.get(at, 0.0) for at, cosine in near}


def _letters(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).casefold()


def _texts(tool: Tool) -> list[str]:
    """Return the texts that are embedded separately and averaged, so that a description cannot outweigh the name."""
    name, arguments = (
        re.sub(r"[_.-]+", " ", HUMP.sub(" ", text)) for text in (tool.name, ", ".join(sorted(tool.arguments)))
    )
    return [name, tool.description or name, f"{name}: {tool.description} ({arguments})"]
