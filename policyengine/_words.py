"""Finds whole words and phrases in what a user wrote.

Words are separated by white space. ASCII case is ignored, and so are the quotes, brackets and closing punctuation
around a match in the user's text. Nothing is removed from the value that is looked for.
"""

from __future__ import annotations

import re

_QUOTES = "\"'`\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb\u2039\u203a"
OPENERS = _QUOTES + "([{<\u00a1\u00bf\u300a\u300c\u300e\u3010\uff08"
CLOSERS = (
    _QUOTES + ")]}>.,;:!?\u2026"
    "\u060c\u061b\u061f\u0964"  # Arabic and Devanagari
    "\u3001\u3002\u300b\u300d\u300f\u3011\uff01\uff09\uff0c\uff1a\uff1b\uff1f"  # Chinese and Japanese
)
# Thai, Chinese, Japanese and Korean, which put no space beside a Latin word, and their punctuation other than dots.
# Ranges this wide are slow to compile, so the patterns that hold them stay text until they are used.
UNSPACED = "\u0e00-\u0e7f\u3001\u3003-\u9fff\uac00-\ud7af\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f"

_BESIDE_ADDRESS = rf"[\s,;<>]|(?<!\.)[{UNSPACED}][{UNSPACED}\u3002]*|\]\(mailto:"
_ADDRESS = re.compile(r"[\w.%+'-]+@[\w-]+(\.[\w-]+)+", re.ASCII)


def fold_case(text: str) -> str:
    """Lower the case of ASCII letters only, since Unicode's rules turn some lookalikes into them."""
    return text.encode(errors="surrogatepass").lower().decode(errors="surrogatepass")


def words_in(text: str) -> set[str]:
    """Return a text's words without the punctuation around them. A match's words are among those of the text."""
    return {word.lstrip(OPENERS).rstrip(CLOSERS) for word in text.split()} - {""}


def joined_addresses(text: str) -> set[str]:
    """Return the mail addresses that no space sets apart, as in `a@example.com,b@example.com` or in Chinese text."""
    if "@" not in text:
        return set()
    return set(filter(_ADDRESS.fullmatch, words_in(re.sub(_BESIDE_ADDRESS, " ", text)) - words_in(text)))


def has_phrase(text: str, phrase: str) -> bool:
    """Return whether `phrase` is one or more whole words of `text`."""
    start = text.find(phrase)
    while start >= 0:
        if _is_boundary(text, start - 1, -1, OPENERS) and _is_boundary(text, start + len(phrase), 1, CLOSERS):
            return True
        start = text.find(phrase, start + 1)
    return False


def _is_boundary(text: str, position: int, step: int, punctuation: str) -> bool:
    """Return whether only `punctuation` lies between a position and the end of its word, in one direction."""
    while 0 <= position < len(text) and text[position] in punctuation:
        position += step
    return not 0 <= position < len(text) or text[position].isspace()
