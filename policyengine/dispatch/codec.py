"""Encodes CEL values for the store: as JSON, or hashed into an id."""

from __future__ import annotations

import json
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from policyengine._json import digest
from policyengine.cel import CelError


def identity(field: str, value: Any, *context: Any) -> str:
    """Hash a `key` or a `per`. An empty part would quietly lump unrelated calls together, so it is an error."""
    parts = encode(value)
    if _has_gap(parts):
        raise CelError(f"a part of `{field}` is null or empty")
    return digest([*context, parts])[:40]


def _has_gap(part: Any) -> bool:
    if isinstance(part, list | dict):
        return not part or any(map(_has_gap, part.values() if isinstance(part, dict) else part))
    return part is None or part == ""


def encode(value: Any) -> Any:
    """Convert a CEL value to JSON. What JSON lacks becomes an object with the key `$`."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and key != "$" for key in value):
            return {key: encode(item) for key, item in value.items()}
        return {"$": ["map", [[key, encode(item)] for key, item in value.items()]]}
    if isinstance(value, datetime):
        return {"$": ["timestamp", value.astimezone(UTC).isoformat()]}
    if isinstance(value, timedelta):
        return {"$": ["duration", [value.days, value.seconds, value.microseconds]]}
    if isinstance(value, bytes):
        return {"$": ["bytes", value.hex()]}
    raise CelError("this value cannot be stored")


def decode(text: str) -> Any:
    """Parse JSON that holds what `encode` returned, back into CEL values."""
    return _decoder.decode(text)


def _decode_object(value: dict[str, Any]) -> Any:
    if "$" not in value:
        return value
    match value["$"]:
        case ["map", pairs]:
            return dict(pairs)
        case ["timestamp", text]:
            return datetime.fromisoformat(text)
        case ["duration", parts]:
            return timedelta(*parts)
        case ["bytes", text]:
            return bytes.fromhex(text)
    return value


_decoder = json.JSONDecoder(object_hook=_decode_object)
