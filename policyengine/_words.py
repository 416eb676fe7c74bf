"""Finds whole words and phrases in what a user wrote.

Words are separated by white space. ASCII case is ignored, and so are the quotes, brackets and closing punctuation
around a match in the user's text. Nothing is removed from the value that is looked for.
"""

from __future__ import annotations

_QUOTES = "\"'`\u2018\u2019\u201c\u201d\u00ab\u00bb"
OPENERS = _QUOTES + "([{<\u300c\uff08"
CLOSERS = _QUOTES + ")]}>\u300d\uff09.,;:!?\u2026\u3001\u3002\uff0c"


def fold_case(text: str) -> str:
    """Lower the case of ASCII letters only, since Unicode's rules turn some lookalikes into them."""
    return text.encode(errors="surrogatepass").lower().decode(errors="surrogatepass")


def words_in(text: str) -> set[str]:
    """Return a text's words without the punctuation around them. A match's words are among those of the text."""
    return {word.lstrip(OPENERS).rstrip(CLOSERS) for word in text.split()} - {""}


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
