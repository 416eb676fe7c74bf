"""Text for messages: escaping, lists of names and spelling suggestions."""

from __future__ import annotations

import json
from collections.abc import Iterable

UNKNOWN_OUTCOME = "The call may or may not have taken effect. Do not assume either: tell the user."


def escape(char: str) -> str:
    """Return the JSON escape of a character, so that a quoted value still parses to the same text."""
    escaped = json.dumps(char)[1:-1]
    return escaped if escaped != char else f"\\u{ord(char):04x}"


def printable(text: str) -> str:
    """Escape what a reader could not see: line breaks, terminal escapes and bidirectional controls."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else escape(char) for char in text)


def listing(words: Iterable[str], most: int = 8) -> str:
    """Join words in backticks, and count those past the first `most`."""
    quoted = [f"`{word}`" for word in words]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")


def closest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the choice that `word` most resembles, ignoring case, or None if none reaches the `cutoff` ratio."""
    from difflib import get_close_matches  # only input with mistakes pays for the import

    by_lowercase = {choice.lower(): choice for choice in sorted(choices)}
    matches = get_close_matches(word.lower()[:100], by_lowercase, n=1, cutoff=cutoff)
    return by_lowercase[matches[0]] if matches else None


def suggest(word: str, choices: Iterable[str], otherwise: str = "", cutoff: float = 0.6) -> str:
    """Return a "did you mean" hint, or `otherwise` if no choice is similar enough."""
    meant = closest(word, choices, cutoff)
    return otherwise if meant is None else f"did you mean `{meant}`?"
