"""Text for messages: escaping, lists of names and spelling suggestions."""

from __future__ import annotations

import json
from collections.abc import Iterable


def printable(text: str) -> str:
    """Spell out whatever a reader could not see: line breaks, terminal escapes, bidirectional controls."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1].replace("\x7f", r"\u007f") for char in text)


def listing(words: Iterable[str], most: int = 8) -> str:
    quoted = [f"`{word}`" for word in words]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")


def closest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the choice that `word` most resembles, or None if none is similar enough."""
    from difflib import get_close_matches  # only input with mistakes pays for the import

    return next(iter(get_close_matches(word[:100], choices, n=1, cutoff=cutoff)), None)


def suggest(word: str, choices: Iterable[str], otherwise: str = "", cutoff: float = 0.6) -> str:
    """Return a "did you mean" hint, or `otherwise` if no choice is similar enough."""
    meant = closest(word, choices, cutoff)
    return otherwise if meant is None else f"did you mean `{meant}`?"
