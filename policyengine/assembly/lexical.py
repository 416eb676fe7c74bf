"""BM25F over a tool's name, description and parameters, with each word also matched by its first letters."""

from __future__ import annotations

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import Stemmer

from policyengine.catalog import Tool

# Chosen on the tuning half of `benchmarks/search.py`, where nearby values do about as well.
_WEIGHTS = (3.0, 1.0, 0.5, 1.0)  # name, description, parameters' names and descriptions, enum values
_K1, _B = 1.5, 0.5
_PREFIX = 4  # `repo` finds `repository`, and `analysis` finds `analyze`, which stemming keeps apart

# Chinese, Japanese and Korean: written without spaces, or with particles joined to the word.
_CJK = "\u1100-\u11ff\u3005\u3040-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0002ffff"
_RUN = re.compile(rf"([{_CJK}]+)|([^\W_{_CJK}]{{1,64}})")
HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=[a-zA-Z]{3})(?=\d)|(?<=\d)(?=[a-zA-Z]{3})")

# English's closed word classes: articles, pronouns, auxiliaries, conjunctions, prepositions, and what is left of
# contractions. They say nothing of a task, yet some are so rare in tool descriptions that they would rank as keywords.
_STOP_WORDS = """
    a an the this that these those some any each every all both either neither no not other another such same own
    i me my mine myself we us our ours ourselves you your yours yourself he him his she her hers it its itself
    they them their theirs themselves who whom whose which what when where why how there here
    something anything everything someone anyone
    am is are was were be been being do does did doing have has had having
    can could may might must shall should will would
    and or but nor so yet if then than because as while although though whether unless until also too very just
    about above across after against along among around at before behind below between by down during for from in
    into of off on onto out over per since through to toward towards under up upon via with within without
    much many more most few less please s t d m ll re ve don doesn didn isn aren
"""
_MINOR = frozenset(_STOP_WORDS.split())

# The garbage collector stops tracking a tuple of strings. It would scan lists again and again as an index is built.
_Terms = tuple[str, ...]


class Lexical:
    """A BM25F index of tools."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        self._size = len(tools)
        self._stems: dict[str, dict[int, float]] = defaultdict(dict)
        self._prefixes: dict[str, dict[int, float]] = defaultdict(dict)
        self._family: dict[str, set[str]] = defaultdict(set)  # the stems that share a prefix
        self._minor: dict[str, list[int]] = defaultdict(list)  # the tools with this minor word in their name
        fields = [tuple(map(_terms, _fields(tool))) for tool in tools]
        means = [sum(len(major) for major, _ in column) / len(tools) for column in zip(*fields, strict=True)]
        for at, row in enumerate(fields):
            for word in set(row[0][1]):
                self._minor[word].append(at)
            for (major, _), weight, mean in zip(row, _WEIGHTS, means, strict=True):
                if major:
                    self._add(at, major, weight / (1 - _B + _B * len(major) / mean))
        for postings in (*self._stems.values(), *self._prefixes.values()):
            rarity = self._rarity(len(postings))
            for at, frequency in postings.items():
                postings[at] = rarity * frequency / (frequency + _K1)

    def scores(self, query: str) -> dict[int, float]:
        """Return the score of each matching tool, by its position."""
        major, minor = _terms(query)
        scores: dict[int, float] = {}
        if any(map(self._is_known, major)):
            stems, prefixes = [self._completed(stem) for stem in major], [stem[:_PREFIX] for stem in major]
            for table, terms in ((self._stems, stems), (self._prefixes, prefixes)):
                for term, count in Counter(terms).items():
                    emphasis, so_far = math.sqrt(count), scores.get
                    for at, score in table.get(term, {}).items():
                        scores[at] = so_far(at, 0.0) + emphasis * score
        # Minor words tell `turn_on` from `turn_off`, but find nothing by themselves unless they are all there is.
        for word in dict.fromkeys(minor):
            for at in self._minor.get(word, ()):
                if at in scores or not major:
                    scores[at] = scores.get(at, 0.0) + 0.25
        return scores

    def _add(self, at: int, stems: _Terms, weight: float) -> None:
        for stem, count in Counter(stems).items():
            self._family[stem[:_PREFIX]].add(stem)
            for postings in (self._stems[stem], self._prefixes[stem[:_PREFIX]]):
                postings[at] = postings.get(at, 0.0) + weight * count

    def _rarity(self, tools: int) -> float:
        return math.log(1 + (self._size - tools + 0.5) / (tools + 0.5))

    def _completed(self, stem: str) -> str:
        """Expand an abbreviation such as `config` to the shortest indexed stem that starts with it."""
        longer = (other for other in self._family.get(stem[:_PREFIX], ()) if other.startswith(stem))
        return min(longer, key=lambda other: (len(other), other), default=stem)

    def _is_known(self, stem: str) -> bool:
        """Whether a stem really matches. A shared prefix is not enough: `translate` must not find `transaction`."""
        return any(stem.startswith(other) or other.startswith(stem) for other in self._family.get(stem[:_PREFIX], ()))


def _fields(tool: Tool) -> tuple[str, str, str, str]:
    found = list(_schema_text(tool.normal))
    parameters, values = (" ".join(text for is_value, text in found if is_value == kind) for kind in (False, True))
    return tool.name, f"{tool.definition.get('title', '')} {tool.description}", parameters, values


def _schema_text(schema: Any) -> Iterator[tuple[bool, str]]:
    """Yield each piece of text at any depth, and whether it is an enum value."""
    if isinstance(schema, list):
        for item in schema:
            yield from _schema_text(item)
    elif isinstance(schema, dict):
        for key, value in schema.items():
            if key == "description" and isinstance(value, str):
                yield False, value
            elif key == "enum" and isinstance(value, list):
                yield from ((True, item) for item in value if isinstance(item, str))
            elif key == "properties" and isinstance(value, dict):
                yield False, " ".join(value)
                yield from _schema_text(list(value.values()))
            elif isinstance(value, dict | list):
                yield from _schema_text(value)


def _terms(text: str) -> tuple[_Terms, _Terms]:
    """Split text into major terms and minor ones, which are stop words and numbers."""
    major: list[str] = []
    minor: list[str] = []
    for cjk, word in _RUN.findall(unicodedata.normalize("NFKC", text)):
        if cjk:  # pairs find words with no dictionary; single characters find the one-character words
            major += [*map("".join, pairwise(cjk)), *cjk]
        else:
            stems, others = _split(word)
            major += stems
            minor += others
    return tuple(major), tuple(minor)


@lru_cache(maxsize=2**16)  # sized for the vocabulary of thousands of tools; a miss costs microseconds
def _split(word: str) -> tuple[_Terms, _Terms]:
    """Split and stem a word, so that `github` and `hub` find `GitHub`, and `cafe` finds `café`."""
    word = "".join(char for char in unicodedata.normalize("NFD", word) if not unicodedata.combining(char))
    parts = [part.casefold() for part in dict.fromkeys([word, *HUMP.split(word)])]
    minor = tuple(part for part in parts if part in _MINOR or part.isdigit())
    stemmer = Stemmer.Stemmer("english", 0)  # one cannot be shared between threads
    return tuple(stemmer.stemWords([part for part in parts if part not in minor])), minor
