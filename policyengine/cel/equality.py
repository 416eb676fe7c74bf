"""Finds tests that can never hold: `==`, `in` and searches of text."""

from __future__ import annotations

import re
from typing import Any

from policyengine._text import listing
from policyengine.cel.diagnostics import described, spelled
from policyengine.cel.errors import CelError, Diagnostic, Severity, did_you_mean
from policyengine.cel.functions.targets import url_host
from policyengine.cel.pending import Pending, PendingDiagnostic, problem_at
from policyengine.cel.runtime import NUMERIC, equal, to_text
from policyengine.cel.tree import Node, Typed
from policyengine.cel.types import Type, type_of

# A function -> the letters that its result never holds.
_LOST_LETTERS = {".lowerAscii": "[A-Z]", ".upperAscii": "[a-z]", "urlHost": "[A-Z]"}


def on_search(node: Node, args: tuple[Typed, ...]) -> Pending:
    if node.value not in (".contains", ".startsWith", ".endsWith") or args[1].kind != "const":
        return []
    problem = _wrong_case(args[0], node.args[1], args[1].value)
    return [PendingDiagnostic(problem)] if problem else []


def on_equality(node: Node, left: Typed, right: Typed) -> Pending:
    if left.kind == "const" and right.kind != "const":
        return _never_given(right, node.args[0], left.value) + _compared(node.args[1], right.type, node.args[0], left)
    notes = _never_given(left, node.args[1], right.value) if right.kind == "const" else []
    return notes + _compared(node.args[0], left.type, node.args[1], right)


def on_membership(node: Node, item: Typed, container: Typed) -> Pending:
    subject, written = node.args
    kinds = container.type.containers
    notes: Pending = []
    if container.kind == "const" and kinds == {"list"}:
        places = written.args if written.kind == "list" else [written] * len(container.value)
        pairs = list(zip(places, container.value, strict=True))
        if item.kind == "call":
            notes = [note for at, value in pairs for note in _never_given(item, at, value)]
        if not container.value:
            severity: Severity = "error" if written.kind == "list" else "warning"
            problem = problem_at(written, "empty-list", "nothing is in an empty list", "list the values", severity)
            return _verdict(written, problem)
        if written.kind == "list" or item.type.enum:
            # A named list may serve several rules, so one value that fits is enough.
            for at, value in pairs:
                notes += _verdict(at, _mismatch(subject, item.type, at, type_of(value), [value]))
            return notes
    if len(kinds) != 1:
        return []
    return notes + _compared(None, container.type.item if kinds == {"list"} else container.type.key, subject, item)


def _never_given(call: Typed, place: Node, text: Any) -> Pending:
    """Text that a function's result is compared with, and that the function cannot give."""
    if call.kind != "call" or not isinstance(text, str):
        return []
    problem = _wrong_case(call, place, text)
    if call.value == "urlHost" and text and not _is_host(text):
        hint = "write the host alone, in lower case; for subdomains, use `endsWith('.example.com')`"
        problem = problem_at(place, "never-equal", f"`urlHost` never gives `{text[:80]}`", hint, "warning")
    return [PendingDiagnostic(problem)] if problem else []


def _wrong_case(call: Typed, place: Node, text: Any) -> Diagnostic | None:
    lost = _LOST_LETTERS.get(call.value) if call.kind == "call" else None
    if not (lost and isinstance(text, str) and re.search(lost, text)):
        return None
    message = f"`{call.value.lstrip('.')}` changes the case of letters, so this never finds `{text[:80]}`"
    return problem_at(place, "never-equal", message, "write it in the same case", "warning")


def _is_host(text: str) -> bool:
    try:
        return url_host(f"x://[{text}]" if ":" in text else f"x://{text}") == text
    except (CelError, ValueError):
        return False


def _compared(subject: Node | None, type: Type, place: Node, other: Typed) -> Pending:
    return _verdict(place, _mismatch(subject, type, place, other.type, [other.value] * (other.kind == "const")))


def _verdict(place: Node, problem: Diagnostic | None) -> Pending:
    site = (place.origin, place.start, "equality")
    return [PendingDiagnostic(problem, site=site, doubt=True) if problem else site]


def _mismatch(subject: Node | None, type: Type, place: Node, other: Type, known: list[Any]) -> Diagnostic | None:
    """Why a value of `type` never equals what is written at `place`; `known` holds its value, if it is a constant."""
    if type is not other and not _may_equal(type, other, known):
        name = spelled(subject) if subject else "each member"
        message = f"{name} is {described(type)}, so it never equals {described(other)}"
        if "null" in (str(type), str(other)):
            return problem_at(place, "never-equal", message, "to test for absence, use `has(...)`", "warning")
        quoted = (
            known
            and isinstance(known[0], str)
            and re.fullmatch(r"true|false|-?[\d.]+|string|int|double|bool|list|map", known[0])
        )
        hint = "remove the quotes" if quoted else "put it in quotes" if known and str(type) == "string" else ""
        return problem_at(place, "never-equal", message, "use `in` for a list" if str(other) == "list" else hint)
    if type.enum and known and known[0] is not None and not any(equal(known[0], each) for each in type.enum):
        name = spelled(subject) if subject else "a member"
        allowed = [to_text(each) for each in type.enum]
        hint = did_you_mean(to_text(known[0]), allowed) or f"it is one of {listing(allowed)}"
        return problem_at(place, "not-in-enum", f"{name} is never `{to_text(known[0])[:80]}`", hint)
    return None


def _may_equal(type: Type, other: Type, known: list[Any]) -> bool:
    shared = type.possible & other.possible
    if shared == {"list"}:  # two lists of different things are equal only when empty, which nobody means
        mine, theirs = type.item.possible, other.item.possible
        return bool(mine & theirs or (mine & NUMERIC and theirs & NUMERIC))
    if known and isinstance(known[0], float) and not known[0].is_integer():
        return "double" in type.possible
    return bool(shared or (type.possible & NUMERIC and other.possible & NUMERIC))
