"""Text as the terms that search compares."""

from __future__ import annotations

import re
import unicodedata
from functools import lru_cache
from itertools import pairwise

import Stemmer

# Chinese, Japanese and Korean: written without spaces, or with particles joined to the word.
_CJK = "\u1100-\u11ff\u3005\u3040-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0002ffff"
_RUN = re.compile(rf"[{_CJK}]+|[^\W_{_CJK}]{{1,64}}")
_IS_CJK = re.compile(f"[{_CJK}]").match
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=[a-zA-Z]{3})(?=\d)|(?<=\d)(?=[a-zA-Z]{3})")

# English's closed word classes: articles, pronouns, auxiliaries, conjunctions, prepositions, and what is left of
# contractions. They say nothing of a task, yet some are so rare in tool descriptions that they would rank as keywords.
_GRAMMAR = """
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
GRAMMAR = frozenset(_GRAMMAR.split())


def terms(text: str) -> list[str]:
    found: list[str] = []
    for run in _RUN.findall(unicodedata.normalize("NFKC", text)):
        if run.isascii() or not _IS_CJK(run):
            found += _stems(run)
        else:  # pairs find words with no dictionary; single characters find the one-character words
            found += [*map("".join, pairwise(run)), *run]
    return found


@lru_cache(maxsize=2**16)  # sized for the vocabulary of thousands of tools; a miss costs microseconds
def _stems(word: str) -> tuple[str, ...]:
    """`GitHub` is found by `github` and by `hub`, and `café` by `cafe`."""
    word = "".join(char for char in unicodedata.normalize("NFD", word) if not unicodedata.combining(char))
    parts = [part.casefold() for part in dict.fromkeys([word, *_HUMP.split(word)])]
    stemmer = Stemmer.Stemmer("english", 0)  # one cannot be shared between threads
    return tuple(part if part in GRAMMAR else stemmer.stemWord(part) for part in parts)
