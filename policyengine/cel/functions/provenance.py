"""`cameFrom` and `links`: whether a value was supplied by a trusted source, and the destinations in a text."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any

from policyengine._words import CLOSERS, OPENERS, UNSPACED
from policyengine.cel.cost import Cost
from policyengine.cel.errors import CelError, Diagnostic
from policyengine.cel.functions.registry import Call, define
from policyengine.cel.spans import error_at, quoted
from policyengine.cel.types import Type

# Lists of lists in a schema are followed this far. A schema may refer to itself.
_MAX_NESTING = 10

# What browsers accept as the dot in a host name, once it is normalized.
_DOT = "[.\u3002]"
# The same character ends a Chinese or Japanese sentence.
_SENTENCE_END = f"(?<=[{UNSPACED}])\u3002(?=[{UNSPACED}])"
# Invisible characters, which browsers remove from a host name, and combining marks, which belong to a letter.
_SKIPPED_CATEGORIES = ("Cf", "Mn", "Mc")
_LINK = re.compile(
    r"[/\\]{2}[^\s/\\]"  # a URL, with or without its scheme
    r"|(?i:\b(?:https?|ftp|wss?|mailto|tel|sms|data|javascript):\S)"
    r"|\S@[\w\[]"  # a mail address
    rf"|[^\s.,;:!?]{_DOT}[^\W\d_]{{2}}"  # a host: its last label begins with letters
    rf"|\d{_DOT}\d{{1,3}}{_DOT}\d{{1,3}}{_DOT}\d"  # IPv4
    r"|(?i:[0-9a-f]::[0-9a-f]|(?::[0-9a-f]{1,4}){7})"  # IPv6
)


def strings_in(value: Any) -> list[str] | None:
    """Return the strings in a value whose lists may nest. Nulls are skipped; anything else gives None."""
    strings = []
    pending = [value]
    for item in pending:  # the list grows as the loop runs
        if isinstance(item, str):
            strings.append(item)
        elif isinstance(item, list):
            pending += item
        elif item is not None:
            return None
    return strings


def _came_from(value: Any, names: list[Any], sources: Mapping[str, Any]) -> bool:
    """`sources` holds a function for each source, which returns those of some strings that the source supplied."""
    strings = strings_in(value)
    if strings is None:
        return False
    missing = set(strings) - {""}
    for name in names:
        if not missing:
            break
        if not isinstance(name, str):
            raise CelError("`cameFrom` takes a list of the names of sources")
        missing -= sources[name](missing)
    return not missing


def may_hold_text(type: Type, nesting: int = 0) -> bool:
    """Return whether a value of this type can be a string, or lists that hold strings."""
    if "string" in type.possible or type.possible == {"null"}:
        return True
    return "list" in type.possible and (nesting == _MAX_NESTING or may_hold_text(type.item, nesting + 1))


def _check(call: Call) -> Iterator[Diagnostic]:
    written = call.node.args[0]
    if not may_hold_text(call.args[0].type):
        message = f"`cameFrom` takes a string or a list of strings, and {quoted(written)} holds none"
        yield error_at(written, "wrong-type", message, "pass the fields that hold text, or convert with `string()`")


def _links(value: Any) -> list[str]:
    found: dict[str, None] = {}
    pending = [value]
    for item in pending:  # the list grows as the loop runs
        if isinstance(item, str):
            found |= dict.fromkeys(_trimmed(_target(word)) for word in item.split() if _is_link(word))
        elif isinstance(item, list):
            pending += item
        elif isinstance(item, Mapping):
            pending += [*item, *item.values()]
    return list(found)


def _is_link(word: str) -> bool:
    """Test a word as it is written, and as a client would read it."""
    word = re.sub(_SENTENCE_END, " ", word) if "\u3002" in word else word
    if _LINK.search(word):
        return True
    if word.isascii() and "&" not in word:
        return False
    import html  # its table of entities is slow to import, and few policies need it

    # An ellipsis would become dots.
    normalized = unicodedata.normalize("NFKC", html.unescape(word).replace("\u2026", " "))
    visible = "".join(char for char in normalized if unicodedata.category(char) not in _SKIPPED_CATEGORIES)
    return _LINK.search(visible) is not None


def _target(word: str) -> str:
    """Return the address of a Markdown link, unless its label is another link. Any other word is returned whole."""
    label, _, target = word.partition("](")
    if _is_link(target) and (not _is_link(label) or _trimmed(label) == _trimmed(target)):
        return target
    return word


def _trimmed(word: str) -> str:
    return word.lstrip(OPENERS + "*").rstrip(CLOSERS + "*")


define(
    "cameFrom",
    {"any list -> bool": _came_from},
    context="sources",
    cost=Cost(per_call=1000),  # a query to the store
    inspects_type=True,
    check=_check,
)
define("links", {"any -> strings": _links}, inspects_type=True)
