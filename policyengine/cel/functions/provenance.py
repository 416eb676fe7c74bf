"""`cameFrom` and `links`: whether a value was supplied by a trusted source, and the destinations in a text."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from policyengine._words import CLOSERS, OPENERS
from policyengine.cel.cost import Cost
from policyengine.cel.errors import CelError, Diagnostic
from policyengine.cel.functions.registry import Call, define
from policyengine.cel.spans import error_at, quoted
from policyengine.cel.types import Type

# Lists of lists in a schema are followed this far. A schema may refer to itself.
_MAX_NESTING = 10

# What browsers accept as the dot in a host name.
_DOT = "[.\u3002\uff0e\uff61]"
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
            found |= dict.fromkeys(_trimmed(word) for word in item.split() if _LINK.search(word))
        elif isinstance(item, list):
            pending += item
        elif isinstance(item, Mapping):
            pending += [*item, *item.values()]
    return list(found)


def _trimmed(word: str) -> str:
    return word.lstrip(OPENERS).rstrip(CLOSERS)


define(
    "cameFrom",
    {"any list -> bool": _came_from},
    context="sources",
    cost=Cost(per_call=1000),  # a query to the store
    inspects_type=True,
    check=_check,
)
define("links", {"any -> strings": _links}, inspects_type=True)
