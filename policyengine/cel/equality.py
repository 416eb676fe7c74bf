"""Find tests with `==` and `in` that can never be true."""

from __future__ import annotations

import re
from typing import Any

from policyengine._text import listing
from policyengine.cel.diagnostics import described
from policyengine.cel.errors import Diagnostic, Severity, did_you_mean
from policyengine.cel.functions.registry import function_of
from policyengine.cel.literals import compared_text
from policyengine.cel.pending import Pending, PendingDiagnostic
from policyengine.cel.runtime import NUMERIC, equal, to_text
from policyengine.cel.spans import error_at, quoted, warning_at
from policyengine.cel.tree import Node, Typed
from policyengine.cel.types import Type, type_of


def on_equality(node: Node, left: Typed, right: Typed) -> Pending:
    """Check `left == right`."""
    if left.kind == "const" and right.kind != "const":
        return _check_text(right, node.args[0], left.value) + _compared(node.args[1], right.type, node.args[0], left)
    pending = _check_text(left, node.args[1], right.value) if right.kind == "const" else []
    return pending + _compared(node.args[0], left.type, node.args[1], right)


def on_membership(node: Node, item: Typed, container: Typed) -> Pending:
    """Check `item in container`."""
    subject, written = node.args
    kinds = container.type.containers
    pending: Pending = []
    if container.kind == "const" and kinds == {"list"}:
        places = written.args if written.kind == "list" else [written] * len(container.value)
        pairs = list(zip(places, container.value, strict=True))
        pending = [each for at, value in pairs for each in _check_text(item, at, value)]
        if not container.value:
            severity: Severity = "error" if written.kind == "list" else "warning"
            diagnostic = error_at(written, "empty-list", "nothing is in an empty list", "list the values", severity)
            return _tentative(written, diagnostic)
        if written.kind == "list" or item.type.enum:
            # A named list may serve several rules, so one value that fits is enough.
            for at, value in pairs:
                pending += _tentative(at, _mismatch(subject, item.type, at, type_of(value), [value]))
            return pending
    if len(kinds) != 1:
        return []
    return pending + _compared(None, container.type.item if kinds == {"list"} else container.type.key, subject, item)


def _check_text(subject: Typed, place: Node, text: Any) -> Pending:
    """Check constant text that `subject` is compared with."""
    if not isinstance(text, str) or subject.kind == "const" or subject.type.enum:
        return []
    function = function_of(subject)
    if function and function.never_equals and (advice := function.never_equals(text)):
        return [PendingDiagnostic(warning_at(place, "never-equal", *advice))]
    if "*" not in text and "$" not in text:
        return []
    return [PendingDiagnostic(each) for each in compared_text(subject, place, text)]


def _compared(subject: Node | None, type: Type, place: Node, other: Typed) -> Pending:
    known = [other.value] if other.kind == "const" else []
    return _tentative(place, _mismatch(subject, type, place, other.type, known))


def _tentative(place: Node, diagnostic: Diagnostic | None) -> Pending:
    site = (place.origin, place.start, "equality")
    return [PendingDiagnostic(diagnostic, site=site, tentative=True) if diagnostic else site]


def _mismatch(subject: Node | None, type: Type, place: Node, other: Type, known: list[Any]) -> Diagnostic | None:
    """Report why a value of `type` never equals what is at `place`. `known` holds that value, if it is constant."""
    if type is not other and not _may_equal(type, other, known):
        name = quoted(subject) if subject else "each member"
        message = f"{name} is {described(type)}, so it never equals {described(other)}"
        if "null" in (str(type), str(other)):
            return warning_at(place, "never-equal", message, "to test for absence, use `has(...)`")
        hint = _quoting_hint(type, known[0]) if known else ""
        return error_at(place, "never-equal", message, "use `in` for a list" if str(other) == "list" else hint)
    if type.enum and known and known[0] is not None and not any(equal(known[0], each) for each in type.enum):
        name = quoted(subject) if subject else "a member"
        allowed = [to_text(each) for each in type.enum]
        hint = did_you_mean(to_text(known[0]), allowed) or f"it is one of {listing(allowed)}"
        return error_at(place, "not-in-enum", f"{name} is never `{to_text(known[0])[:80]}`", hint)
    return None


def _quoting_hint(type: Type, value: Any) -> str:
    if isinstance(value, str) and re.fullmatch(r"true|false|-?[\d.]+|string|int|double|bool|list|map", value):
        return "remove the quotes"
    return "put it in quotes" if str(type) == "string" else ""


def _may_equal(type: Type, other: Type, known: list[Any]) -> bool:
    shared = type.possible & other.possible
    if shared == {"list"}:  # two lists of different things are equal only when empty, which nobody means
        mine, theirs = type.item.possible, other.item.possible
        return bool(mine & theirs or (mine & NUMERIC and theirs & NUMERIC))
    if known and isinstance(known[0], float) and not known[0].is_integer():
        return "double" in type.possible
    return bool(shared or (type.possible & NUMERIC and other.possible & NUMERIC))
