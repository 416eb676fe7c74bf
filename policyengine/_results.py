"""A handler's result in its three forms: stored, seen by rules, and read by the model."""

from __future__ import annotations

from typing import Any

from pydantic_core import to_jsonable_python

from policyengine._json import NotJson, dumps, integral, loads

_MCP_FIELDS = {"content", "structuredContent", "isError", "resultType", "_meta"}


def jsonable(result: Any) -> Any:
    """The effect has happened by now, so any result at all must find a JSON form."""
    if isinstance(result, str):
        return result
    try:
        sparse = type(result).__name__ == "CallToolResult"
        return to_jsonable_python(
            result, exclude_none=sparse, bytes_mode="base64", inf_nan_mode="strings", serialize_unknown=True
        )
    except Exception:
        return f"A result of type {type(result).__name__}, which has no JSON form."


def errored(result: Any) -> bool:
    """MCP's `isError`, on a plain dict or on the SDK's class, where version 2 renamed it."""
    if isinstance(result, dict):
        return result.get("isError") is True
    fields = vars(result) if type(result).__dictoffset__ else {}  # not getattr, which may run the result's own code
    return fields.get("is_error") is True or fields.get("isError") is True


def for_rules(result: Any) -> Any:
    value = jsonable(result)
    if is_mcp(value):
        value = _mcp_text(value) if value.get("structuredContent") is None else value["structuredContent"]
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            value = loads(value)
        except NotJson:
            return value
    return integral(value)


def text_of(result: Any) -> str:
    value = jsonable(result)
    if is_mcp(value):
        value = _mcp_text(value) or value.get("structuredContent", "")
    text = value if isinstance(value, str) else dumps(value)
    return text.encode(errors="replace").decode()  # half a surrogate pair would make the next request invalid


def is_mcp(value: Any) -> bool:
    """Whether a JSON value is an MCP `CallToolResult`."""
    return (
        isinstance(value, dict)
        and value.keys() <= _MCP_FIELDS
        and isinstance(value.get("content"), list)
        and all(isinstance(block, dict) and "type" in block for block in value["content"])
    )


def _mcp_text(value: dict[str, Any]) -> str:
    """Text blocks and embedded resources by their text, and other resources by their address."""
    holders = (block["resource"] if isinstance(block.get("resource"), dict) else block for block in value["content"])
    return "\n".join(str(text) for holder in holders if (text := holder.get("text", holder.get("uri"))) is not None)
