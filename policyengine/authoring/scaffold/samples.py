"""Generates valid arguments for a starter policy's tests."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from policyengine.catalog import Tool

# Deep enough for the required part of any real schema. A tool that needs more is not picked for the tests.
_DEPTH = 4


def sample_call(tools: Iterable[Tool]) -> tuple[Tool, dict[str, Any]] | None:
    """Return the simplest tool for which valid arguments can be generated, with those arguments."""
    for tool in sorted(tools, key=lambda tool: len(tool.normal.get("required", ()))):
        if tool.is_valid(args := _sample({**tool.normal, "type": "object"}, _DEPTH)):
            return tool, args
    return None


def _sample(schema: Any, depth: int) -> Any:
    if not isinstance(schema, dict) or depth < 0:
        return "example"
    if offered := [schema[key] for key in ("const", "default") if key in schema] or schema.get("enum"):
        return offered[0]
    if isinstance(schema.get("examples"), list) and schema["examples"]:
        return schema["examples"][0]
    if "type" not in schema and (options := schema.get("anyOf") or schema.get("oneOf")):
        return _sample(options[0], depth - 1)
    kind = schema.get("type")
    match kind[0] if isinstance(kind, list) else kind:
        case "object":
            return {
                name: _sample(schema.get("properties", {}).get(name), depth - 1) for name in schema.get("required", ())
            }
        case "array":
            return [_sample(schema.get("items"), depth - 1)]
        case "integer" | "number":
            return max(1, math.ceil(schema.get("minimum", 1)))
        case "boolean":
            return False
    return "example"
