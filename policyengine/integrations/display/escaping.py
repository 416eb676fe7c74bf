"""Escapes control, bidirectional and invisible characters, so that text cannot hide or imitate anything."""

from __future__ import annotations

import json
import re
from datetime import datetime, timedelta
from typing import Any

from policyengine._text import escape

# Letters and marks that Python calls printable and that fonts draw as nothing.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0e\uffa0\U000e0100-\U000e01ef]")
# Persian, the Indic scripts and emoji are spelled with joiners and a selector. Anywhere else these only hide.
_SYMBOL = "\u2190-\u2bff\U0001f000-\U0001faff"
_JOINS = f"\u0620-\u0dff{_SYMBOL}"
_STRAY = re.compile(f"(?<![{_JOINS}\ufe0f])[\u200c\u200d]|[\u200c\u200d](?![{_JOINS}])|(?<![{_SYMBOL}])\ufe0f")
_ORDINARY = frozenset("\u200c\u200d\u3000")
# Characters of a name, a message or a comment: enough for any that a person wrote. The rest is counted.
MAX_LABEL = 120
MAX_PROSE = 1000


def inert(text: str) -> str:
    """Escape control and invisible characters, giving one line. Text in any script stays as it is."""
    if text.isascii() and text.isprintable():
        return text
    visible = text.translate({ord(char): escape(char) for char in _hidden(text)})
    return _STRAY.sub(lambda match: escape(match[0]), visible)


def split_hidden(text: str) -> list[str]:
    """Split text into alternating visible and hidden runs, visible first. Line feeds and tabs count as visible."""
    characters = re.escape("".join(sorted(_hidden(text) - {"\n", "\t"})))
    hidden = f"[{characters}]|{_STRAY.pattern}" if characters else _STRAY.pattern
    return [text] if text.isascii() and not characters else re.split(f"((?:{hidden})+)", text)


def label(text: str, room: int = MAX_LABEL) -> str:
    """Format a name or a comment on one line."""
    return inert(text[:room]) + _rest(text, room)


def prose(text: str, room: int = MAX_PROSE) -> str:
    """Format a rule's message, which may quote arguments. Line breaks are kept, and blank lines are dropped."""
    return "\n".join(inert(line) for line in text[:room].split("\n") if line.strip(" ")) + _rest(text, room)


def as_json(value: Any) -> str:
    """Serialize records or arguments as JSON. It is ASCII, so it is safe on a terminal too."""
    return json.dumps(value, default=_serializable)


def _hidden(text: str) -> set[str]:
    return {char for char in set(text) - _ORDINARY if not char.isprintable() or _BLANK.match(char)}


def _rest(text: str, room: int) -> str:
    return f"… [{len(text) - room:,} more characters]" if len(text) > room else ""


def _serializable(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat()
    return value.total_seconds() if isinstance(value, timedelta) else vars(value)
