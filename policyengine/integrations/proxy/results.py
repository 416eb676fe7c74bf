"""Builds MCP results that carry a notice from the engine, such as a denial or a duplicate.

Some hosts show the model only `structuredContent` if there is any, and clients refuse a success that does not fit the
tool's output schema. So the notice is added to the structured content too, or else that content is sent as text.
"""

from __future__ import annotations

from policyengine import Outcome
from policyengine._json import dumps
from policyengine._results import is_mcp
from policyengine.integrations.proxy.compat import Json

OUTCOME_KEY = "policyengine/outcome"  # in the `_meta` of a result that is not simply the upstream's
NOTICE_KEY = "policyengine_notice"  # in its structured content

# Keywords of an object's schema that let it have one more property, once that is declared.
_PLAIN = {"type", "properties", "required", "additionalProperties", "title", "description"}
_PLAIN |= {"$schema", "$defs", "definitions"}


def with_room_for_notice(schema: Json) -> Json:
    """Return the output schema to list for a tool whose results may carry a notice."""
    if not _is_plain(schema) or _is_open(schema):
        return schema
    return schema | {"properties": schema.get("properties", {}) | {NOTICE_KEY: {"type": "string"}}}


def with_notice(notice: str, outcome: Outcome, schema: Json | None) -> Json:
    """Return an outcome's result with `notice` first. `schema` is the output schema that the client was given."""
    result = dict(outcome.result) if is_mcp(outcome.result) else {}
    content = result.get("content", [])
    structure = result.pop("structuredContent", None)
    if isinstance(structure, dict) and (schema is None or _has_room(schema)):
        # The notice comes first, and the server cannot overwrite it.
        result["structuredContent"] = {NOTICE_KEY: notice} | structure | {NOTICE_KEY: notice}
    elif structure is not None and not content:
        content = [{"type": "text", "text": dumps(structure)}]
    summary = {"status": outcome.status, "rule": outcome.rule, "approval": outcome.approval}
    return result | {
        "content": [{"type": "text", "text": notice}, *content],
        "isError": outcome.is_error or (schema is not None and "structuredContent" not in result),
        "_meta": result.get("_meta", {}) | {OUTCOME_KEY: {key: value for key, value in summary.items() if value}},
    }


def _has_room(schema: Json) -> bool:
    return _is_plain(schema) and (_is_open(schema) or NOTICE_KEY in schema.get("properties", {}))


def _is_open(schema: Json) -> bool:
    return schema.get("additionalProperties", True) is True


def _is_plain(schema: Json) -> bool:
    keywords = {key for key in schema if not key.startswith("x-")}
    return keywords <= _PLAIN and schema.get("type") == "object" and isinstance(schema.get("properties", {}), dict)
