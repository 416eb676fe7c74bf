"""The kinds of value that a policy holds. Each can be read from YAML and described in JSON Schema."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec import Struct

from policyengine._text import suggest
from policyengine.errors import Finding
from policyengine.policy.expression import Expression, read_expression, read_message
from policyengine.policy.reader import BROKEN
from policyengine.policy.source import Node, ReadError
from policyengine.policy.yaml_hints import quoted_form

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_DURATION = r"(?:[0-9]{1,10}(?:\.[0-9]{1,6})?[dhms]){1,4}"
_DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
# Long enough to mean "forever", and short enough to add to any date. A longer duration is refused.
MAX_DAYS = 36500


def parse_duration(text: str) -> timedelta:
    """Read `30s`, `15m`, `24h`, `7d` or `1h30m`. Raises ValueError for anything else."""
    if not re.fullmatch(_DURATION, text):
        raise ValueError(f"`{text}` is not a duration such as 30s, 15m, 24h or 7d")
    seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(r"([0-9.]+)(.)", text))
    if not 0 < seconds <= MAX_DAYS * _UNITS["d"]:
        raise ValueError(f"a duration must be more than 0s and at most {MAX_DAYS}d")
    return timedelta(seconds=seconds)


def parse_time(value: object) -> datetime:
    """Read an ISO 8601 time that states its zone. Raises ValueError for anything else."""
    with suppress(ValueError, OverflowError):
        if (time := datetime.fromisoformat(str(value))).tzinfo:
            return time.astimezone(UTC)
    raise ValueError("write a time with its zone, such as 2026-01-05T12:00:00Z")


class Kind(Struct, frozen=True):
    """A type of YAML value: its schema for editors, and the function that reads it."""

    schema: dict[str, Any]
    read: Callable[[Node, list[Finding]], Any]  # raises ReadError; the list takes warnings


def expected(node: Node, what: str, hint: str = "") -> ReadError:
    """Return the error for a value that is not `what` it should be."""
    shapes: dict[type, str] = {dict: "a mapping", list: "a list"}
    found = shapes.get(type(node.value)) or f"`{node.written.strip()[:60]}`"
    return ReadError(node.finding("bad-value", f"expected {what}, not {found}", hint))


def _scalar(schema: dict[str, Any], what: str, fits: Callable[[Any], bool], hint: str = "") -> Kind:
    def read(node: Node, findings: list[Finding]) -> Any:
        if not fits(node.value):
            raise expected(node, what, hint or suggest(str(node.value), map(str, schema.get("enum", ()))))
        return node.value

    return Kind(schema, read)


def choice(*words: str) -> Kind:
    """Return the kind whose values are these words."""
    what = " or ".join(f"`{word}`" for word in words)
    return _scalar({"enum": list(words)}, what, lambda value: value in words)


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _duration(node: Node, findings: list[Finding]) -> timedelta:
    if not isinstance(node.value, str):
        raise expected(node, "a duration", "add a unit: 30s, 15m, 24h or 7d")
    try:
        return parse_duration(node.value)
    except ValueError as error:
        raise ReadError(node.finding("bad-value", str(error))) from None


def _date(node: Node, findings: list[Finding]) -> datetime:
    with suppress(ValueError):
        if isinstance(node.value, str) and re.fullmatch(_DATE, node.value):
            return datetime.fromisoformat(node.value).replace(tzinfo=UTC)
    raise expected(node, "a date", "write the year, month and day, such as 2030-01-31")


def _names(node: Node, findings: list[Finding]) -> list[Node]:
    items = node.value if isinstance(node.value, list) else [node]
    for item in items:
        if item.value is not BROKEN and not _is_text(item.value):
            raise expected(item, "a name or a list of names")
    return [item for item in items if item.value is not BROKEN]


def _names_by_key(node: Node, findings: list[Finding]) -> dict[str, list[Node]]:
    return {key: _names(items, findings) for key, items in MAPPING.read(node, findings).items()}


def _message(node: Node, findings: list[Finding]) -> Any:
    if not _is_text(node.value):
        raise expected(node, "text", quoted_form(node.source, node.start))
    return read_message(node, findings)


def _count(node: Node, findings: list[Finding]) -> Expression:
    if not isinstance(node.value, str) and type(node.value) is not int:
        raise expected(node, "a whole number or CEL")
    return read_expression(node)


def _catalog(node: Node, findings: list[Finding]) -> dict[str, Node]:
    files = node.value if isinstance(node.value, dict) else {"": node}
    return {server: file for server, file in files.items() if file.value is not BROKEN and TEXT.read(file, findings)}


_STRING = {"type": "string", "minLength": 1}
TEXT = _scalar(_STRING, "text", _is_text, "put it in quotes")
VERSION = _scalar({"const": 1}, "`1`", lambda value: value == 1 and type(value) is int, "this release reads version 1")
FLAG = _scalar({"type": "boolean"}, "`true` or `false`", lambda value: isinstance(value, bool))
INTEGER = _scalar({"type": "integer"}, "a whole number", lambda value: type(value) is int)
POSITIVE = _scalar(
    {"type": "integer", "minimum": 1}, "a whole number from 1 up", lambda value: type(value) is int and value >= 1
)
MAPPING = _scalar({"type": "object"}, "a mapping", lambda value: isinstance(value, dict), "write `key: value` lines")
RATIO = _scalar(
    {"type": "number", "minimum": 0.1},
    "a number from 0.1 up",
    lambda value: type(value) in (int, float) and value >= 0.1,
)
DURATION = Kind({"type": "string", "pattern": f"^{_DURATION}$"}, _duration)
NAMES = Kind({"anyOf": [_STRING, {"type": "array", "items": _STRING}]}, _names)
NAMES_BY_KEY = Kind({"type": "object", "additionalProperties": NAMES.schema}, _names_by_key)
DATE = Kind({"type": "string", "pattern": f"^{_DATE}$"}, _date)
CATALOG = Kind({"anyOf": [_STRING, {"type": "object", "additionalProperties": _STRING}]}, _catalog)
CEL = Kind({"type": ["string", "number", "boolean", "null"]}, lambda node, findings: read_expression(node))
COUNT = Kind({"anyOf": [_STRING, {"type": "integer", "minimum": 1}]}, _count)
MESSAGE = Kind(_STRING, _message)
DATA = Kind({}, lambda node, findings: node)
