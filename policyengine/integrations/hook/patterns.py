"""Decides whether a search's patterns could match in a file, whichever dialect of regular expressions they are in.

It looks for the plain text that every match must hold. Where dialects disagree, it asks for less text, never more.
"""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Sequence

# Bytes. A larger file is assumed to hold whatever is searched for.
_MAX_READ = 1 << 20
_QUANTIFIER = r"\\?(?:[?*+]|\{[\d, ]*\\?\}|\{)"
_TOKEN = re.compile(
    r"(?P<bar>\\?[|\n])"
    r"|(?P<group>\\?\((?:\?:)?(?![?*])|\\?\))"
    rf"|(?P<wildcard>{_QUANTIFIER}|[.^$]|\\[bBdDsSwWnrt\W]|\[\^?+(?:\[:\w+:\]|\\[^\[\]]|[^\[\]\\\n])++\])"
    rf"|(?P<letter>[^\\\[(])(?!{_QUANTIFIER})"
    r"|(?P<repeated>[^\\\[(])"
    r"|(?P<unknown>.)"
)
_OPTIONAL_GROUP = re.compile(rf"\){_QUANTIFIER}")


def may_match(patterns: Sequence[str], file: str, ignores_case: bool) -> bool:
    """Return False only if none of the patterns can match in the file."""
    if not os.path.isfile(file):
        return True
    try:
        with open(file, "rb") as stream:
            data = stream.read(_MAX_READ)
    except OSError:
        return True
    if len(data) == _MAX_READ or data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # ripgrep decodes these
        return True
    return may_match_text(patterns, os.fsdecode(data), ignores_case)


def may_match_text(patterns: Sequence[str], text: str, ignores_case: bool) -> bool:
    """Return False only if none of the patterns can match in the text."""
    fold = str.casefold if ignores_case else str
    text = fold(text)
    if ignores_case:
        patterns = [pattern.removeprefix("(?i)") for pattern in patterns]
    alternatives = (pieces for pattern in patterns for pieces in _required_text(pattern))
    return any(all(fold(piece) in text for piece in pieces) for pieces in alternatives)


def _required_text(pattern: str) -> list[list[str]]:
    """Return the pieces of plain text between each `|` and the next. Every match holds all of one such list."""
    has_optional_group = _OPTIONAL_GROUP.search(pattern) is not None
    alternatives = [[""]]
    is_required = True
    for token in _TOKEN.finditer(pattern):
        if token.lastgroup == "unknown":
            return [[]]
        if token.lastgroup == "bar":
            alternatives.append([""])
            is_required = True
        elif token.lastgroup == "group" and has_optional_group:
            is_required = False
        elif token.lastgroup == "letter" and is_required:
            alternatives[-1][-1] += token[0]
        else:
            alternatives[-1].append("")
    return alternatives
