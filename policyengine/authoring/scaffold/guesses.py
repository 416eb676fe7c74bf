"""Guess which tools only read, which must not be repeated, and arguments for a first test."""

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
_PAYING = frozenset({"pay", "refund", "charge", "purchase", "buy", "withdraw", "payout"})
_MESSAGING = frozenset({"email", "mail", "reply", "tweet", "sms"})
_ISSUING = frozenset({"send", "post", "create", "add", "submit", "make", "issue", "place", "process", "transfer"})
_DELIVERED = _PAYING | _MESSAGING | {"payment", "money", "funds", "transfer", "order", "message", "comment", "invite"}
# Deep enough for the required part of any real schema. A tool that needs more is not picked for the tests.
_DEPTH = 4


def only_reads(tool: Tool) -> bool:
    """Whether a tool seems only to read. A wrong guess skips approval, so the name must confirm `readOnlyHint`."""
    words = _words(tool)
    claim = tool.definition.get("annotations", {}).get("readOnlyHint")
    verbs = _READING_IF_CLAIMED.intersection(words) if claim else _READING.intersection(words[:1])
    return bool(verbs) and claim is not False and _JOINING.isdisjoint(words) and not risks.action(tool)


def delivers(tool: Tool) -> bool:
    """Whether a tool seems to move money or send a message.

    An equal call to such a tool is almost always a retry. For other writes it is often meant: a file is written back
    to what it was, or a second commit has the same message.
    """
    words = _words(tool)
    if not words or only_reads(tool) or tool.annotations["idempotentHint"]:
        return False
    return words[0] in _PAYING | _MESSAGING or (words[-1] in _DELIVERED and not _ISSUING.isdisjoint(words[:-1]))


def _words(tool: Tool) -> list[str]:
    name = tool.local_name.split("__")[-1].removeprefix(f"{tool.server}_")  # as in slack_list_channels
    return re.findall("[a-z]+", re.sub("(?=[A-Z][a-z])", " ", name).lower())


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
