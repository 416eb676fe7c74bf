"""What `init` has to guess about a catalog: which tools only read, and arguments for a first test."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from typing import Any

from policyengine.authoring.lint import risks
from policyengine.catalog import Tool

_READING = frozenset({"get", "list", "search", "read", "find", "show", "describe", "retrieve", "lookup"})
_READING_IF_CLAIMED = _READING | {"status", "diff", "log", "view", "query"}
_JOINING = frozenset({"and", "or", "then"})  # get_or_create
# Deep enough for the required part of any real schema. A tool that needs more is not picked for the tests.
_DEPTH = 4


def only_reads(tool: Tool) -> bool:
    """A wrong guess would let a write run unasked, so `readOnlyHint` counts only if the name bears it out."""
    name = tool.local_name.split("__")[-1].removeprefix(f"{tool.server}_")  # as in slack_list_channels
    words = re.findall("[a-z]+", re.sub("(?=[A-Z][a-z])", " ", name).lower())
    claim = tool.definition.get("annotations", {}).get("readOnlyHint")
    verbs = _READING_IF_CLAIMED.intersection(words) if claim else _READING.intersection(words[:1])
    return bool(verbs) and claim is not False and _JOINING.isdisjoint(words) and not risks.action(tool)


def sample_call(tools: Iterable[Tool]) -> tuple[Tool, dict[str, Any]] | None:
    """The simplest tool for which valid arguments can be made up."""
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
