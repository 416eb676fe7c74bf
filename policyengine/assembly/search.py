"""Rank tools for a query: names first, then BM25, fused with embeddings when there is a model."""

from __future__ import annotations

import heapq
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from policyengine.assembly.embedding import Embedder
from policyengine.assembly.words import GRAMMAR, terms
from policyengine.catalog import Tool

# A query is a few words, or at worst a user's whole message. The rest is ignored.
MAX_QUERY = 2000

_K1, _B = 1.2, 0.75


class Index:
    def __init__(self, tools: Sequence[Tool], embedder: Embedder | None) -> None:
        self._tools = tools
        self._postings: dict[str, list[tuple[int, float]]] = defaultdict(list)
        self._named: dict[str, list[int]] = defaultdict(list)
        counts = [Counter(terms(f"{t.name} {t.name} {t.description} {' '.join(t.arguments)}")) for t in tools]
        mean = sum(count.total() for count in counts) / max(len(tools), 1) or 1
        for at, (tool, count) in enumerate(zip(tools, counts, strict=True)):
            for name in {tool.name, tool.wire_name, tool.local_name}:
                self._named[name.casefold()].append(at)
            norm = _K1 * (1 - _B + _B * count.total() / mean)
            for term, n in count.items():
                self._postings[term].append((at, n / (n + norm)))

    def search(self, query: str, limit: int, visible: frozenset[str] | None) -> list[Tool]:
        query = query[:MAX_QUERY].strip()
        scores: dict[int, float] = defaultdict(float)
        for term in dict.fromkeys(terms(query)):
            if term not in GRAMMAR and (postings := self._postings.get(term)):
                idf = math.log(1 + (len(self._tools) - len(postings) + 0.5) / (len(postings) + 0.5))
                for at, weight in postings:
                    scores[at] += idf * weight
        selecting = query.startswith("select:")
        names = re.split(r"\s*,\s*", query.removeprefix("select:").strip().casefold())
        named = [at for name in names for at in self._named.get(name, ())]
        ranked = named if named and selecting else named + heapq.nlargest(len(scores), scores, key=scores.__getitem__)
        tools = [self._tools[at] for at in dict.fromkeys(ranked)]
        return [tool for tool in tools if visible is None or tool.name in visible][:limit]
