"""Parses, copies and hashes JSON values."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

import jiter

# Models write arguments of a few levels and kilobytes. Past either limit a call is refused before any rule runs.
MAX_DEPTH = 100
MAX_SIZE = 16 * 2**20  # bytes of text, plus 8 for each value
TOO_LARGE = f"the limit on size is {MAX_SIZE // 2**20} MiB"

# MCP's structured content was at first always an object, so its SDKs put any other result under this key.
WRAPPER = "result"


class NotJson(ValueError):
    """A value that JSON cannot hold, or one past the limits. The text never quotes the value."""


def loads(text: str | bytes) -> Any:
    """Read JSON strictly: parsers disagree on repeated keys and NaN, so both are refused."""
    try:
        data = text.encode() if isinstance(text, str) else text
        return jiter.from_json(data, allow_inf_nan=False, catch_duplicate_keys=True)
    except ValueError as error:
        raise NotJson(f"invalid JSON: {error}") from None


def dumps(value: Any) -> str:
    """Write compact JSON."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def plain(value: Any) -> Any:
    """Return a checked copy in which `5.0` is `5`: the form that rules see."""
    return copies([value])[1][0]


def copies(container: Any, depth: int = 1, size: int = 0) -> tuple[Any, Any, int]:
    """Copy and check a dict or list. Returns it as sent, the same with whole floats as ints, and the size so far.

    Usually the two copies are one object. Every call's arguments pass through here, so the common cases are inline.
    """
    sent, differences = container.copy(), None
    keyed = type(sent) is dict
    size += 8 * len(sent)
    for key, item in sent.items() if keyed else enumerate(sent):
        if keyed:
            size += len(key) if type(key) is str and key.isascii() else _size(key)
        kind = type(item)
        if kind is str:
            size += len(item) if item.isascii() else _size(item)
        elif kind is not int and kind is not bool and item is not None:
            if kind is float and math.isfinite(item):
                seen = int(item) if item.is_integer() else item
            else:
                item, seen, size = _inner(item, depth, size)
                sent[key] = item
            if seen is not item:
                differences = differences or {}
                differences[key] = seen
    if size > MAX_SIZE:
        raise NotJson(TOO_LARGE)
    if differences is None:
        return sent, sent, size
    return sent, sent | differences if keyed else [differences.get(at, item) for at, item in enumerate(sent)], size


def _inner(item: Any, depth: int, size: int) -> tuple[Any, Any, int]:
    if depth == MAX_DEPTH:
        raise NotJson(f"values may be nested {MAX_DEPTH} levels deep at most")
    if type(item) is dict or type(item) is list:
        return copies(item, depth + 1, size)
    [sent], [seen], size = copies([_builtin(item)], depth, size)
    return sent, seen, size


def _size(text: Any) -> int:
    if not isinstance(text, str):
        raise NotJson("an object has a key that is not a string")
    try:
        return len(text.encode())
    except UnicodeEncodeError:
        raise NotJson("a string holds half of a surrogate pair") from None


def _builtin(item: Any) -> Any:
    """Convert a tuple, an enum, an ordered dict or the like to its one obvious JSON form."""
    if isinstance(item, Mapping):
        return dict(item)
    if isinstance(item, list | tuple):
        return list(item)
    if isinstance(item, float) and not math.isfinite(item):
        raise NotJson("numbers must be finite")
    if isinstance(item, str | int | float):
        return json.loads(json.dumps(item))
    raise NotJson(f"a {type(item).__name__} is not a JSON value")


def leaves(value: Any, with_keys: bool = False) -> Iterator[Any]:
    """Yield the strings, numbers, booleans and nulls in a JSON value, at any depth."""
    if isinstance(value, dict):
        value = [*value, *value.values()] if with_keys else list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from leaves(item, with_keys)
    else:
        yield value


def integral(value: Any) -> Any:
    """Convert whole numbers to ints and other decimals to floats. A rule or a hash must not tell `5.0` from `5`."""
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    if isinstance(value, dict):
        return {key: integral(item) for key, item in value.items()}
    if isinstance(value, list):
        return [integral(item) for item in value]
    if isinstance(value, Decimal):
        number = math.nan if value.is_nan() else float(value)
        return int(value) if number.is_integer() and value == int(value) else number
    return value


_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


def digest(value: Any) -> str:
    """Hash a value, ignoring key order and the spelling of numbers. Stores hold these, so it must never change."""
    return digest_plain(integral(value))


def digest_plain(value: Any) -> str:
    """Compute `digest` for a value that holds no whole float."""
    return hashlib.sha256(_canonical(value).encode()).hexdigest()


def as_object(arguments: object) -> dict[str, object]:
    """Read a call's arguments, given as a mapping or as JSON text."""
    if isinstance(arguments, str | bytes):
        if len(arguments) > MAX_SIZE:
            raise NotJson(TOO_LARGE)
        arguments = loads(arguments) if arguments.strip() else {}  # providers send no text for no arguments
    if not isinstance(arguments, Mapping):
        raise NotJson("they must be a JSON object")
    return dict(arguments)
