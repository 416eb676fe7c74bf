"""Reads what a `results` rule drops and masks."""

from __future__ import annotations

from typing import NamedTuple

import re2

from policyengine import cel
from policyengine._text import listing, suggest
from policyengine.errors import Finding
from policyengine.filtering.detectors import DETECTORS
from policyengine.filtering.masking import Masker
from policyengine.policy.kinds import NAMES, TEXT, Kind, expected
from policyengine.policy.reader import BROKEN
from policyengine.policy.source import Node, ReadError
from policyengine.policy.yaml_hints import quoted_form

# Fewer tokens than this would not hold the note that says how much was cut.
MIN_TOKENS = 50


class Mask(NamedTuple):
    """The value of `mask`."""

    detectors: tuple[str, ...]
    patterns: tuple[str, ...]


def _read_paths(node: Node, findings: list[Finding]) -> list[Node]:
    items: list[Node] = NAMES.read(node, findings)
    for item in items:
        if not all(item.value.split(".")) or any(mark in item.value for mark in "*[],"):
            hint = "write fields joined by dots, such as `cards.number`; a path passes through lists"
            raise expected(item, "a path", hint)
    return items


def _read_mask(node: Node, findings: list[Finding]) -> Mask:
    detectors = []
    patterns = []
    for item in node.value if isinstance(node.value, list) else [node]:
        if item.contains(BROKEN):
            continue
        if isinstance(item.value, dict) and list(item.value) == ["pattern"]:
            patterns.append(_read_pattern(item.value["pattern"], findings))
        elif isinstance(item.value, str) and item.value in DETECTORS:
            detectors.append(item.value)
        else:
            hint = suggest(item.value, DETECTORS) if isinstance(item.value, str) else ""
            raise expected(item, f"{listing(DETECTORS)} or `{{pattern: REGEX}}`", hint)
    return Mask(tuple(detectors), tuple(patterns))


def _read_pattern(node: Node, findings: list[Finding]) -> str:
    pattern: str = TEXT.read(node, findings)
    if "\b" in pattern:
        message = r"inside double quotes, YAML turns `\b` into a backspace"
        raise ReadError(node.finding("yaml-escape", message, quoted_form(node.source, node.start)))
    try:
        Masker((), [pattern])
    except re2.error as error:
        hint = "a pattern is RE2, not a glob, and has no lookaround or backreferences"
        raise ReadError(
            node.finding("bad-regex", f"invalid pattern: {cel.to_text(error.args[0])[:120]}", hint)
        ) from None
    return pattern


def _read_max_tokens(node: Node, findings: list[Finding]) -> int:
    if type(node.value) is not int or node.value < MIN_TOKENS:
        raise expected(node, f"a whole number from {MIN_TOKENS} up")
    return node.value


_PATTERN = {"type": "object", "properties": {"pattern": TEXT.schema}, "required": ["pattern"]}
_MASK_ITEMS = [{"enum": list(DETECTORS)}, {**_PATTERN, "additionalProperties": False}]

PATHS = Kind(NAMES.schema, _read_paths)
MASK = Kind({"anyOf": [*_MASK_ITEMS, {"type": "array", "items": {"anyOf": _MASK_ITEMS}}]}, _read_mask)
MAX_TOKENS = Kind({"type": "integer", "minimum": MIN_TOKENS}, _read_max_tokens)
